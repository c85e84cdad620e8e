//! The API client. It uses neither cluster DNS nor a service IP, since both need the etcd in question.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::Uri;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

/// The wardens' name as a field manager and as the source of Events.
pub const MANAGER: &str = "etcd-warden";
const OWN_SERVER: &str = "https://127.0.0.1:6443";
/// The TLS name to verify. Every API server's certificate has it, unlike 127.0.0.1. It is never looked up.
const SERVER_NAME: &str = "kubernetes.default.svc";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
pub const CALL_LIMIT: Duration = Duration::from_secs(15);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

pub fn parse_server(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_url =
        text.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https") && url.host().is_some());
    if is_url { Ok(text.into()) } else { Err("write a URL such as https://127.0.0.1:6443") }
}

/// Builds a client from the kubeconfig or the pod's service account. It opens no connection yet.
pub async fn connect(kubeconfig: Option<&Path>, server: Option<&str>) -> Result<Client> {
    let mut config = match kubeconfig {
        Some(path) => from_file(path).await.with_context(|| format!("cannot use {}", path.display()))?,
        None => from_service_account(server.is_none())?,
    };
    if let Some(server) = server {
        config.cluster_url = server.parse()?;
    }
    config.connect_timeout = Some(CONNECT_LIMIT);
    // Each caller tries again by itself, with what is true by then.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

async fn from_file(path: &Path) -> Result<Config> {
    // The parser's own message quotes the file, which may hold a token.
    std::fs::File::open(path)?;
    let file = Kubeconfig::read_from(path).ok().context("it is not a kubeconfig")?;
    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
}

fn from_service_account(is_own_server: bool) -> Result<Config> {
    let authorities = std::fs::read(format!("{SERVICE_ACCOUNT}/ca.crt"))
        .context("there is no --kubeconfig, and no service account as in a pod")?;
    let mut config = Config::new(OWN_SERVER.parse()?);
    config.root_cert = Some(pem::parse_many(authorities)?.into_iter().map(pem::Pem::into_contents).collect());
    config.auth_info.token_file = Some(format!("{SERVICE_ACCOUNT}/token"));
    config.tls_server_name = is_own_server.then(|| SERVER_NAME.into());
    Ok(config)
}

/// Describes an error: the API server's own message if it answered, and otherwise the deepest cause.
pub fn explain(error: impl Into<anyhow::Error>) -> String {
    let error = error.into();
    let answer = error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.message.clone()),
        _ => None,
    });
    answer.unwrap_or_else(|| error.root_cause().to_string())
}

/// An answer that asking again will not change, unless somebody mends the CRD or the Role.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denied(String);

pub fn is_denial(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 404 | 422))
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(CALL_LIMIT, request).await.context("the API server does not answer")?;
    answer.map_err(|error| match is_denial(&error) {
        true => Denied(explain(error)).into(),
        false => anyhow::Error::msg(explain(error)),
    })
}
