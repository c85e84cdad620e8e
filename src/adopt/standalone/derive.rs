//! Deriving a spec and a site from a standalone etcd's configuration, with every setting accounted for.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::options::is_on;
use super::{Findings, Found, Secrets};
use crate::agent::start::Flags;
use crate::etcd::WalDir;
use crate::model::Site;
use crate::problem::Problem;
use crate::spec::{self, EnvVar, Pod, Security, Spec, Transport, Version, flag_of};

/// A standalone etcd's configuration in the warden's terms.
pub struct Derived {
    /// The spec, without its size and its TLS.
    pub spec: Spec,
    pub site: Site,
    /// Whether it has a metrics port already.
    pub has_metrics: bool,
    pub data_dir: PathBuf,
    pub wal: Option<WalDir>,
    pub secrets: Option<Secrets>,
    pub findings: Findings,
}

impl Found {
    /// Translates the settings. `flags` give the default ports.
    pub fn derive(&mut self, flags: &Flags) -> Result<Derived> {
        let mut used = vec![];
        if let Some(file) = self.options.take("config-file") {
            let file = self.on_host(&file)?;
            self.options.replace_with_file(&file)?;
            used.push(file);
        }
        if self.options.take("force-new-cluster").is_some_and(|it| is_on(&it)) {
            let message = "force-new-cluster is set, so its next start would drop the other members";
            bail!(Problem::new(message, "remove it, and restart etcd"));
        }
        let name = self.options.take("name").unwrap_or("default".into());
        let data_dir = self.options.take("data-dir").unwrap_or(format!("{name}.etcd"));
        let data_dir = self.on_host(&data_dir).context("its data is not on this host")?;
        let log = self.options.take("wal-dir").map(|dir| self.on_host(&dir)).transpose();
        let log = log.context("its write-ahead log is not on this host")?;
        let wal = log.filter(|log| *log != data_dir.join("member/wal")).map(|log| WalDir::at(&log));
        used.extend(wal.iter().map(WalDir::log));
        let has_metrics = self.options.0.contains_key("ETCD_LISTEN_METRICS_URLS");
        let (site, security) = self.site(flags)?;
        let secrets = Secrets::of(self, security)?;

        used.extend(secrets.iter().flat_map(Secrets::files).chain([&data_dir]).cloned());
        for (inside, _) in self.mounts.iter().filter(|(_, host)| !used.iter().any(|it| it.starts_with(host)))
        {
            let why = "the member's pod mounts only its data and its certificates";
            self.findings.lose(inside.display().to_string(), why);
        }
        let mut spec = self.spec.clone();
        spec.pod.etcd_env = self.tuning();
        spec.check()?;
        let implied = if site.tls { Security::MutualTls } else { Security::Http };
        let [peers, clients] = security.map(|it| Some(it).filter(|it| *it != implied));
        spec.transport = Transport { peers, clients };
        Ok(Derived { spec, site, has_metrics, data_dir, wal, secrets, findings: self.findings.clone() })
    }

    /// Turns the remaining options into `pod.etcdEnv`, and records those that it may not hold as findings.
    fn tuning(&mut self) -> Vec<EnvVar> {
        let mut carried = vec![];
        let minor = self.spec.version.map_or(0, |version| version.minor());
        for (name, value) in std::mem::take(&mut self.options.0) {
            let (setting, variable) = (flag_of(&name), EnvVar { name, value });
            let is_as_the_wardens = match setting.as_str() {
                "pre-vote" => is_on(&variable.value) || minor < 4,
                "initial-election-tick-advance" => is_on(&variable.value) == (minor > 3),
                // The site's modes say what these do, and a port without TLS ignores its files.
                "client-cert-auth" | "peer-client-cert-auth" | "auto-tls" | "peer-auto-tls" => true,
                "cert-file" | "key-file" | "trusted-ca-file" => true,
                "peer-cert-file" | "peer-key-file" | "peer-trusted-ca-file" => true,
                "log-output" | "log-outputs" => variable.value.split(',').all(is_stream),
                _ => variable.value.is_empty(),
            };
            // etcd's sample file turns the strict check off. It only refuses changes that would cost quorum.
            let replaced = ["initial-cluster", "discovery", "proxy", "strict-reconfig-check"];
            if replaced.iter().any(|start| setting.starts_with(start)) {
                self.findings.replaced.push(setting);
            } else if is_as_the_wardens {
                continue;
            } else if variable.is_ignored_by(minor) {
                self.findings.ignored.push(setting);
            } else if let Some(why) = variable.refusal(minor) {
                self.findings.lose(setting, why);
            } else if names_a_file(&setting, &variable.value) {
                self.findings.lose(setting, "it names a file, which the member could not reach");
            } else {
                carried.push(variable);
            }
        }
        carried
    }
}

fn is_stream(output: &str) -> bool {
    ["default", "stderr", "stdout", "systemd/journal"].contains(&output)
}

fn names_a_file(setting: &str, value: &str) -> bool {
    setting.ends_with("-file") || value.split([',', '=']).any(|part| part.starts_with('/'))
}

impl Derived {
    /// Records as lost each setting that the cluster's spec lacks or contradicts, since a member that is
    /// adopted after the first runs as that spec says.
    pub fn compare_with(&mut self, live: &Spec) {
        // A later kubeadm writes the same settings under the names that they have since been given.
        let version = Version::new(3, self.spec.version.map_or(0, |version| version.minor()), 0);
        let [own_env, live_env] = [&self.spec, live].map(|spec| spec::spelt_for(version, spec.etcd_env()));
        for (name, value) in &own_env {
            let theirs = match live_env.get(name) {
                Some(theirs) if theirs == value => continue,
                Some(theirs) => format!("says {theirs:?}"),
                None => "does not set it".into(),
            };
            let why = format!("it is {value:?} here, and the cluster's spec {theirs}");
            self.findings.lose(flag_of(name), why);
        }
        let rest = |spec: &Spec| Spec {
            repository: spec.repository.clone(),
            image_tag: spec.image_tag.clone(),
            pod: Pod { etcd_env: vec![], ..spec.pod.clone() },
            ..Spec::of_size(1)
        };
        for change in spec::diff(&rest(&self.spec), &rest(live)).iter().filter(|it| it.old.is_some()) {
            self.findings.lose(&change.field, format!("the cluster's spec differs ({change})"));
        }
    }
}
