//! The distributions that embed etcd or run it themselves. Each would undo an adoption, or start a second etcd.

use std::fs;
use std::path::Path;

use crate::problem::Problem;

struct Distribution {
    /// What it does with etcd, and so why it cannot be adopted.
    cause: &'static str,
    fix: &'static str,
    /// Paths that only one of its etcd nodes has.
    paths: &'static [&'static str],
    /// The names of its units.
    units: &'static [&'static str],
    /// Words in its etcd's manifest.
    in_manifest: &'static [&'static str],
}

const K3S: Distribution = Distribution {
    cause: "k3s embeds etcd in its own process, so there is no member to take over",
    fix: "use `k3s etcd-snapshot`, or set k3s up with --datastore-endpoint on a cluster that wardens run",
    paths: &["var/lib/rancher/k3s/server/db/etcd/member"],
    units: &["k3s"],
    in_manifest: &[],
};
const RKE2: Distribution = Distribution {
    cause: "RKE2 owns this etcd: it writes the manifest at each start, and changes the membership itself",
    fix: "use `rke2 etcd-snapshot`, or set RKE2 up with datastore-endpoint on a cluster that wardens run",
    paths: &[
        "var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml",
        "var/lib/rancher/rke2/server/db/etcd/member",
    ],
    units: &["rke2-server"],
    in_manifest: &["/rancher/rke2/", "hardened-etcd"],
};
const KOPS: Distribution = Distribution {
    cause: "kOps owns this etcd: its etcd-manager starts the member, and changes the membership itself",
    fix: "leave it to etcd-manager, and change it with `kops edit cluster`",
    paths: &["etc/kubernetes/manifests/etcd-main.manifest", "etc/kubernetes/pki/etcd-manager-main"],
    units: &[],
    in_manifest: &["etcd-manager"],
};
const TALOS: Distribution = Distribution {
    cause: "Talos owns this etcd: it runs it as a system service, and changes the membership itself",
    fix: "leave it to Talos, and use `talosctl etcd`",
    paths: &["system/secrets/etcd"],
    units: &[],
    in_manifest: &[],
};
const ALL: [&Distribution; 4] = [&K3S, &RKE2, &KOPS, &TALOS];

fn refusal(is_it: impl Fn(&Distribution) -> bool) -> Option<Problem> {
    ALL.into_iter().find(|it| is_it(it)).map(|it| Problem::new(it.cause, it.fix))
}

pub fn of_manifest(path: &Path) -> Option<Problem> {
    // One that is no plain file is refused by its reader.
    let text = fs::read_to_string(Some(path).filter(|path| path.is_file())?).ok()?;
    let lines = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
    refusal(|it| it.in_manifest.iter().any(|word| lines().any(|line| line.contains(word))))
}

pub fn of_unit(name: &str) -> Option<Problem> {
    refusal(|it| it.units.contains(&name.trim_end_matches(".service")))
}

/// Whose etcd the host at `root` has. Ask only if no other is found, since k3s and RKE2 can use a plain one.
pub fn of_host(root: &Path) -> Option<Problem> {
    // Talos has no shell, so this runs in a pod there, which sees little of the host but its kernel.
    let kernel = fs::read_to_string(root.join("proc/sys/kernel/osrelease")).unwrap_or_default();
    if kernel.trim().ends_with("-talos") {
        return Some(Problem::new(TALOS.cause, TALOS.fix));
    }
    refusal(|it| it.paths.iter().any(|path| root.join(path).exists()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adopt::paths::write_file;

    fn name(problem: Option<Problem>) -> Option<String> {
        Some(problem?.message.split(' ').next()?.into())
    }

    #[test]
    fn a_host_is_known_by_its_files_or_its_kernel() -> anyhow::Result<()> {
        for (file, text, expected) in [
            ("var/lib/rancher/k3s/server/db/etcd/member/snap/db", "", Some("k3s")),
            ("var/lib/rancher/k3s/server/db/etcd/name", "as with SQLite", None),
            ("var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml", "", Some("RKE2")),
            ("etc/kubernetes/manifests/etcd-main.manifest", "", Some("kOps")),
            ("proc/sys/kernel/osrelease", "6.12.18-talos\n", Some("Talos")),
            ("proc/sys/kernel/osrelease", "6.1.0-18-amd64\n", None),
        ] {
            let root = tempfile::tempdir()?;
            write_file(&root.path().join(file), text.as_bytes(), 0o600)?;
            assert_eq!(name(of_host(root.path())).as_deref(), expected, "{file}");
        }
        Ok(())
    }

    #[test]
    fn a_manifest_is_known_wherever_it_is() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/adopt");
        for (file, expected) in
            [("rke2.yaml", Some("RKE2")), ("kops.yaml", Some("kOps")), ("kubeadm-1.34.yaml", None)]
        {
            assert_eq!(name(of_manifest(&fixtures.join(file))).as_deref(), expected, "{file}");
        }
    }
}
