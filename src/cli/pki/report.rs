//! The output of the `pki` commands.

use std::path::Path;

use crate::cli::table::table;
use crate::pki::{Changes, Findings};
use crate::problem::Problem;

pub fn changes(changes: &Changes, secrets_dir: &Path, has_manifests: bool) -> Vec<String> {
    if changes.is_empty() {
        let when = changes
            .done_at
            .map(|time| format!(": that was done at {time:.0}; --if-older-than 0s does it again"));
        return vec![format!("unchanged{}", when.unwrap_or_default())];
    }
    let mut lines = Vec::new();
    if changes.finished_earlier_run {
        lines.push("finished a run that was interrupted".into());
    }
    if !changes.dropped.is_empty() && changes.ca.is_some() {
        lines.push(format!(
            "whoever has the disk of {} holds keys that the members trust, and only a new CA ends that; \
             it does so at the last stage of the change that begins here",
            listed(&changes.dropped)
        ));
    }
    lines.extend(changes.retired.iter().map(|it| format!("kept what was replaced in {}", it.display())));
    lines.extend(changes.ca.iter().map(|it| format!("wrote the CA in {}; keep it safe", it.display())));
    if !changes.secrets.is_empty() {
        let (secrets, hosts) = (listed(&changes.secrets), listed(&changes.hosts));
        lines.push(format!("wrote {secrets} in {}, for {hosts}", secrets_dir.display()));
    }
    lines.extend(changes.clients.iter().map(|it| format!("wrote a client certificate in {}", it.display())));
    if !changes.secrets.is_empty() && !has_manifests {
        lines.push("next: copy the secrets' folders to every node".into());
    }
    if changes.retired.is_some() {
        lines.push("then: follow `etcd-warden status`, which says when the clients must act".into());
    }
    lines
}

pub fn warnings(changes: &Changes) -> Vec<Problem> {
    let behind = changes.clients_behind.iter().map(|name| {
        Problem::new(
            format!("clients/{name} keeps its certificate from the old CA"),
            format!("once the members trust the new one, run `etcd-warden pki issue --client {name}` on these secrets"),
        )
    });
    let cut_short =
        changes.cut_short.map(|end| format!("the certificates end early, with their CA, at {end}"));
    let still_trusted = (!changes.dropped.is_empty() && changes.ca.is_none())
        .then(|| format!("any keys that {} had still give access to all data", listed(&changes.dropped)));
    let of_the_ca = cut_short.into_iter().chain(still_trusted);
    behind.chain(of_the_ca.map(|message| Problem::new(message, "etcd-warden pki rotate-ca"))).collect()
}

/// A table of the certificates, for `pki check`.
pub fn findings(findings: &Findings, hosts: &[String]) -> String {
    let rows = findings.certificates.iter();
    let rows = rows.map(|it| [it.name.clone(), format!("{:.0}", it.not_after), it.hosts.join(", ")]);
    let verdict = match hosts {
        [] => "valid; add --host to check a node's name".into(),
        hosts => format!("valid for {}", listed(hosts)),
    };
    format!("{}\n{verdict}", table(["CERTIFICATE", "EXPIRES", "HOSTS"], rows))
}

/// Joins items as in "a, b and c".
fn listed(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}
