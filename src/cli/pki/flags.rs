//! The flags that the `pki` commands share.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::report;
use crate::paint::warn;
use crate::pki::{Changes, Contents, ManifestFile, Order, PkiError, Store};
use crate::problem::BadInput;
use crate::spec::{self, SecretNames, Tls};

#[derive(clap::Args)]
pub struct Place {
    /// Holds a folder for each secret, and the CA in etcd-ca
    #[arg(long, value_name = "DIR", default_value = "/etc/etcd-warden/secrets")]
    secrets_dir: PathBuf,
    /// Take the secrets' names from this spec
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// The wardens get this CA, as TLS.caSecret, instead of three secrets
    #[arg(long, value_name = "NAME")]
    ca_secret: Option<String>,
}

#[derive(clap::Args)]
pub struct Writing {
    #[command(flatten)]
    place: Place,
    /// A node's address or name, beside those already named. Repeat it for every node
    #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
    host: Vec<String>,
    /// How long new certificates last, such as 90d or 30s, but never past their CA [default: 365d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    validity: Option<Duration>,
    /// Also write the secrets as Kubernetes manifests, to standard output if FILE is -
    #[arg(long, value_name = "FILE")]
    manifests: Option<PathBuf>,
    /// Of the manifests
    #[arg(long, default_value = "kube-system", value_parser = spec::parse_namespace)]
    namespace: String,
}

impl Place {
    pub fn store(&self) -> Result<Store> {
        let contents = match (&self.ca_secret, &self.spec) {
            (Some(name), _) => Contents::Ca(name.clone()),
            (None, None) => Contents::Secrets(SecretNames::conventional()),
            (None, Some(path)) => match spec::read_form_of_file(path)?.cluster.spec.tls {
                Some(Tls::Static(secrets)) => Contents::Secrets(secrets.names()),
                Some(Tls::CaSecret(name)) => Contents::Ca(name),
                None => bail!(BadInput(format!("{} names no secrets; add TLS to it", path.display()))),
            },
        };
        Store::new(self.secrets_dir.clone(), contents).map_err(bad_input)
    }
}

impl Writing {
    /// Applies `change` to the secrets, reports what it did, and writes the manifests if they were asked for.
    pub fn run(self, change: impl FnOnce(&Store, Order) -> Result<Changes, PkiError>) -> Result<()> {
        let store = self.place.store()?;
        let to_stdout = self.manifests.as_deref() == Some(Path::new("-"));
        let path = self.manifests.filter(|_| !to_stdout);
        let file = path.clone().map(ManifestFile::new).transpose().map_err(bad_input)?;

        let order = Order { hosts: self.host, validity: self.validity, ..Order::default() };
        let changes = change(&store, order).map_err(bad_input)?;
        for line in report::changes(&changes, &self.place.secrets_dir, to_stdout || file.is_some()) {
            if to_stdout {
                eprintln!("{line}");
            } else {
                say!("{line}");
            }
        }
        warn(report::warnings(&changes));

        let manifests = || store.manifests(&self.namespace).map_err(bad_input);
        if let Some((file, path)) = file.zip(path) {
            file.write(&manifests()?).map_err(bad_input)?;
            say!("wrote {}, for `kubectl apply --server-side -f`", path.display());
        } else if to_stdout {
            let written = std::io::stdout().write_all(manifests()?.as_bytes());
            written.context(
                "cannot write the manifests; `etcd-warden pki issue --manifests` writes them again",
            )?;
        }
        Ok(())
    }
}

pub fn bad_input(error: PkiError) -> anyhow::Error {
    BadInput(error.to_string()).into()
}
