//! `pki check`: the warden's own checks, offline. It writes nothing.

use jiff::Timestamp;
use serde::Serialize;

use super::{Contents, Store};
use crate::pki::certificate::Certificate;
use crate::pki::role::Usage;
use crate::pki::terms::parse_hosts;
use crate::pki::{Authority, Result, TlsSet};
use crate::plan::tls::Demands;

/// What `pki check` reports when the secrets are usable.
#[derive(Debug, Default, Serialize)]
pub struct Findings {
    pub certificates: Vec<Summary>,
    /// Problems that do not stop a warden: a certificate that is due for renewal, or a client's that fails.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub not_after: Timestamp,
    pub hosts: Vec<String>,
}

impl Store {
    /// Checks the folder, and fails if the warden of any of `hosts` would refuse the secrets.
    pub fn check(&self, hosts: &[String], now: Timestamp) -> Result<Findings> {
        self.require_finished()?;
        let (mut findings, demands) = (Findings::default(), Demands::default());
        let set = match &self.contents {
            Contents::Ca(name) => Authority::load(&self.root, name)?.issue_set(None, &demands, hosts, now)?,
            Contents::Secrets(names) => TlsSet::load(&self.root, names)?,
        };
        set.check_trust(now)?;
        // A wildcard is no node's name.
        parse_hosts(hosts)?.iter().filter(|it| !it.starts_with('*')).try_for_each(|it| set.check(it, now))?;

        let identities = set.identities();
        if matches!(self.contents, Contents::Secrets(_)) {
            identities.iter().for_each(|it| findings.add(it.cert_file.clone(), &it.leaf, now));
        }
        let clients = self.clients(&[]).inspect_err(|error| findings.warnings.push(error.to_string()));
        for client in clients.unwrap_or_default() {
            match client.identity.and_then(|it| it.check_use(Usage::Client, &set.server, now).map(|()| it)) {
                Ok(it) => findings.add(format!("{}/tls.crt", client.folder.display()), &it.leaf, now),
                Err(error) => {
                    let command = format!("`etcd-warden pki issue --client {}`", client.name);
                    let advice = format!("once the members trust this CA, run {command} on these secrets");
                    findings.warnings.push(error.advise(&advice).to_string());
                }
            }
        }
        let mut cas = Vec::new();
        for ca in identities.iter().flat_map(|it| it.intermediates.iter().chain(&it.cas)) {
            if !cas.contains(&ca) {
                cas.push(ca);
                findings.add(format!("CA {}", ca.subject), ca, now);
            }
        }
        Ok(findings)
    }
}

impl Findings {
    fn add(&mut self, name: String, certificate: &Certificate, now: Timestamp) {
        let not_after = certificate.not_after;
        if let Some(fault) = certificate.date_fault(now) {
            self.warnings.push(format!("{name} {fault}"));
        } else if now >= certificate.renew_at() {
            self.warnings.push(format!("{name} is due for renewal: it expires at {not_after}"));
        }
        self.certificates.push(Summary { name, not_after, hosts: certificate.hosts.clone() });
    }
}
