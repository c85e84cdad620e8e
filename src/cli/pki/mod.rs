//! The `pki` commands.

mod report;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::outcome::Changing;
use super::output::Output;
use super::warden::Warden;
use crate::api::Request;
use crate::model::{ClientGate, Stage};
use crate::paint::{self, warn};
use crate::pki::{Changes, Contents, ManifestFile, NewCa, Order, PkiError, Store};
use crate::problem::BadInput;
use crate::spec::{self, SecretNames, Tls};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a CA, the three secrets and a client certificate for kube-apiserver
    Init {
        #[command(flatten)]
        writing: Writing,
        /// How long a new CA lasts [default: 3650d]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        ca_validity: Option<Duration>,
    },
    /// Add a host or a client, and renew what is past two thirds of its life
    Issue {
        #[command(flatten)]
        writing: Writing,
        /// Make clients/NAME, or move it to the present CA
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        client: Vec<String>,
    },
    /// Check the secrets as a warden would, and show when they expire
    Check {
        #[command(flatten)]
        place: Place,
        /// A node's address or name that the certificates must hold
        #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
        host: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Replace every certificate and its key, under the same CA
    Rotate {
        #[command(flatten)]
        writing: Writing,
        /// A host that the certificates are no longer to name. Only a new CA ends its access, so this makes one
        #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
        drop_host: Vec<String>,
        /// Only take the name out. Whoever has the old keys keeps their access
        #[arg(long, requires = "drop_host")]
        keep_ca: bool,
        /// Only if a certificate is older than this, so that a second run changes nothing
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        if_older_than: Option<Duration>,
    },
    /// Replace the CA and the three secrets. The wardens bring them in by stages
    RotateCa {
        #[command(flatten)]
        writing: Writing,
        /// How long the new CA lasts [default: 3650d]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        ca_validity: Option<Duration>,
        /// Take the CA in this folder instead of making one
        #[arg(long, value_name = "DIR", conflicts_with = "ca_validity")]
        new_ca: Option<PathBuf>,
        /// A host that the certificates are no longer to name
        #[arg(long, value_name = "IP|HOST", value_delimiter = ',')]
        drop_host: Vec<String>,
        /// Go on although the old CA's key is not here
        #[arg(long)]
        old_ca_lost: bool,
        /// Only if the CA is older than this. 0s replaces any [default: 1d for a CA that this command made]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, conflicts_with = "new_ca")]
        if_older_than: Option<Duration>,
        /// Instead, tell the wardens that the clients are ready for the next stage
        #[arg(long, value_name = "GATE", conflicts_with_all = ["ca_validity", "new_ca", "drop_host", "old_ca_lost", "manifests"])]
        confirm: Option<Gate>,
    },
    /// Tell the wardens that the clients are ready for the next stage of a move to mutual TLS
    Confirm {
        gate: MoveGate,
        #[command(flatten)]
        how: Changing,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum MoveGate {
    /// No client trusts only a self-signed certificate, so the members may serve the CA's
    ClientsKnowCa,
    /// Every client uses https and a certificate, so the members may refuse the others
    ClientsMoved,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Gate {
    /// Every client trusts the new CA, so the members may serve its certificates
    ClientsTrust,
    /// Every client has a certificate from the new CA, so the members may drop the old one
    ClientsReissued,
}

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
    #[command(flatten)]
    how: Changing,
}

pub fn run(command: Command, warden: Warden) -> Result<()> {
    let now = Timestamp::now();
    match command {
        Command::Init { writing, ca_validity } => {
            writing.run(warden, |store, order| store.init(&order, ca_validity, now))
        }
        Command::Issue { writing, client } => {
            writing.run(warden, |store, order| store.issue(&Order { clients: client, ..order }, now))
        }
        Command::Check { place, host, output } => {
            let findings = place.store()?.check(&host, now).map_err(bad_input)?;
            output.print(&findings, |findings| report::findings(findings, &host))?;
            warn(&findings.warnings);
            Ok(())
        }
        Command::Rotate { writing, drop_host, keep_ca, if_older_than } => {
            writing.run(warden, |store, order| {
                let order = Order { drop_hosts: drop_host, if_older_than, ..order };
                if keep_ca || order.drop_hosts.is_empty() {
                    store.rotate(&order, now)
                } else {
                    store.retire_hosts(&order, now)
                }
            })
        }
        Command::Confirm { gate, how } => {
            let gate = match gate {
                MoveGate::ClientsKnowCa => ClientGate::ClientsKnowCa,
                MoveGate::ClientsMoved => ClientGate::ClientsMoved,
            };
            let message = format!("confirmed {gate}; `etcd-warden status` shows how it goes on");
            how.run(warden, |it| it.tell(Request::ConfirmClients(gate), &message))
        }
        Command::RotateCa { confirm: Some(gate), writing, .. } => {
            let stage = match gate {
                Gate::ClientsTrust => Stage::ClientsTrust,
                Gate::ClientsReissued => Stage::ClientsReissued,
            };
            let message = format!("confirmed {stage}; `etcd-warden status` shows how it goes on");
            writing.how.run(warden, |it| it.tell(Request::Confirm(stage), &message))
        }
        Command::RotateCa { writing, ca_validity, new_ca, drop_host, old_ca_lost, if_older_than, .. } => {
            let new = NewCa { from: new_ca, validity: ca_validity, old_is_lost: old_ca_lost };
            writing.run(warden, |store, order| {
                store.rotate_ca(&Order { drop_hosts: drop_host, if_older_than, ..order }, &new, now)
            })
        }
    }
}

impl Place {
    fn store(&self) -> Result<Store> {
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
    fn run(
        self,
        warden: Warden,
        change: impl FnOnce(&Store, Order) -> Result<Changes, PkiError>,
    ) -> Result<()> {
        let store = self.place.store()?;
        let to_stdout = self.manifests.as_deref() == Some(Path::new("-"));
        if to_stdout {
            let clash = BadInput::new("--manifests - and --output both take standard output", "name a file");
            ensure!(self.how.output.is_text(), clash);
            paint::reserve_stdout();
        }
        let path = self.manifests.filter(|_| !to_stdout);
        let file = path.clone().map(ManifestFile::new).transpose().map_err(bad_input)?;
        self.how.run(warden, |outcome| {
            let dry_run = outcome.dry_run;
            let order = Order { hosts: self.host, validity: self.validity, dry_run, ..Order::default() };
            let changes = change(&store, order).map_err(bad_input)?;
            outcome.changed_if(!changes.is_empty());
            let lines = report::changes(&changes, &self.place.secrets_dir, to_stdout || file.is_some());
            lines.iter().for_each(|line| say!("{line}{}", if dry_run { " (dry run)" } else { "" }));
            outcome.warn(report::warnings(&changes));

            let manifests = || store.manifests(&self.namespace).map_err(bad_input);
            if let Some((file, path)) = file.zip(path).filter(|_| !dry_run) {
                file.write(&manifests()?).map_err(bad_input)?;
                say!("wrote {}, for `kubectl apply --server-side -f`", path.display());
            } else if to_stdout && !dry_run {
                let failure =
                    "cannot write the manifests; `etcd-warden pki issue --manifests` writes them again";
                std::io::stdout().write_all(manifests()?.as_bytes()).context(failure)?;
            }
            outcome.add(&changes)
        })
    }
}

fn bad_input(error: PkiError) -> anyhow::Error {
    BadInput(error.to_string()).into()
}
