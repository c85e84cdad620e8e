//! How Google Cloud Storage is reached: Google's variables, and etcd-operator's secret.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::super::access::{Access, Layer, Vocabulary, read};
use crate::problem::Problem;
use crate::spec::{Provider, check_endpoint};

const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const TOKEN: [&str; 2] = ["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"];
const ENDPOINT: &str = "GOOGLE_BASE_URL";
const EMULATOR: &str = "STORAGE_EMULATOR_HOST";
const METADATA_HOST: &str = "GCE_METADATA_HOST";

pub const VOCABULARY: Vocabulary = Vocabulary {
    provider: Provider::Gcs,
    secret_keys: &["credentials.json", "access-token"],
    translate,
    credentials: &[KEY_FILE, TOKEN[0], TOKEN[1]],
    endpoint: &[ENDPOINT],
    ca_file: None,
    usual_variables: KEY_FILE,
    usual_keys: "the key credentials.json or access-token",
};

/// It has no `Debug`, because it holds a key.
pub struct Settings {
    pub credentials: Credentials,
    pub endpoint: String,
    pub authorities: Option<String>,
}

pub enum Credentials {
    /// An access token, which is empty for an emulator.
    Token(String),
    /// The JSON of a service account's key.
    ServiceAccount(String),
    /// The path of the file that `gcloud auth application-default login` writes.
    User(String),
    /// The URL of the metadata server.
    Metadata(String),
}

impl Settings {
    pub fn resolve(access: &Access) -> Result<Self> {
        let emulator =
            |layer: &Layer| Layer::of(layer.first(&[EMULATOR]).map(|it| (ENDPOINT, with_scheme(it))));
        let layers = access.layers(&VOCABULARY, None)?.expand(emulator);
        let is_emulator =
            layers.first(&[EMULATOR]).is_some_and(|it| layers.first(&[ENDPOINT]) == Some(&with_scheme(it)));
        let credentials = match layers.credentials() {
            // The token comes first, as it did for etcd-operator.
            Some(layer) => match layer.token(&TOKEN)? {
                Some(token) => Credentials::Token(token.into()),
                None => read_key_file(layer.first(&[KEY_FILE]).unwrap_or_default())?,
            },
            None if is_emulator => Credentials::Token(String::new()),
            None => {
                layers.require_workload_identity()?;
                let host = layers.first(&[METADATA_HOST]).unwrap_or("metadata.google.internal");
                Credentials::Metadata(check_endpoint(&with_scheme(host)).context(METADATA_HOST)?)
            }
        };
        let endpoint = layers.endpoint()?.unwrap_or("https://storage.googleapis.com".into());
        Ok(Self { credentials, endpoint, authorities: layers.authorities()? })
    }
}

fn with_scheme(host: &str) -> String {
    if host.contains("://") { host.into() } else { format!("http://{host}") }
}

/// Tells the kinds of file apart. The parser's own errors would quote from the file.
fn read_key_file(path: &str) -> Result<Credentials> {
    let text = read(Path::new(path))?;
    let json: Value = serde_json::from_str(&text).unwrap_or_default();
    let has = |fields: [&str; 3]| fields.iter().all(|field| json[field].is_string());
    let cause = match json["type"].as_str() {
        Some("service_account") if has(["private_key", "private_key_id", "client_email"]) => {
            return Ok(Credentials::ServiceAccount(text));
        }
        Some("authorized_user") if has(["client_id", "client_secret", "refresh_token"]) => {
            return Ok(Credentials::User(path.into()));
        }
        Some("external_account" | "impersonated_service_account") => {
            "stands for another account, which is not supported"
        }
        _ => "is not the whole key of a service account",
    };
    bail!(Problem::new(
        format!("{path} {cause}"),
        "use the file that `gcloud iam service-accounts keys create` writes"
    ))
}

fn translate(key: &str, file: &Path, text: &str) -> Vec<(String, String)> {
    match key {
        "access-token" => vec![(TOKEN[0].into(), text.into())],
        _ => vec![(KEY_FILE.into(), file.display().to_string())],
    }
}
