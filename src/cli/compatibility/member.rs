//! Tests that a new release restarts no member: from the node state of 0.1.0 it derives the same settings,
//! command line, unit and manifest.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::format_1;
use crate::agent::start::Stored;
use crate::cli::manual::read;
use crate::etcd::{Bootstrap, DataDir, MemberConfig};
use crate::model::Settings;
use crate::node::Host;
use crate::node::certificates::Copies;
use crate::runtime::process::ProcessRuntime;
use crate::runtime::{Binaries, static_pod, systemd};

/// The member's configuration, as derived from the fixture `moment`. Its paths begin with `root`.
fn config(moment: &str, root: &str, state_dir: &str) -> MemberConfig {
    let Stored { node_state, last_run, .. } = Stored::read(&format_1(moment).join("state")).unwrap();
    let (own, known) = (node_state.member.unwrap(), node_state.cluster.unwrap());
    let settings = Settings::new(&own.settings.site, own.settings.version, &known.desired.spec);
    assert_eq!(settings, *own.settings, "a rollout would begin");

    let data_dir = format!("{root}{}", last_run.unwrap().data_dir(Path::new(state_dir)).display());
    let state_dir = Path::new(&format!("{root}{state_dir}")).to_owned();
    let runtime = Box::new(ProcessRuntime::new(&state_dir, Binaries::new(None)));
    let tls_dir = Copies::in_state_dir(&state_dir).member_dir();
    let host =
        Host { runtime, data: DataDir(data_dir.into()), wal_dir: None, monitor: Default::default(), tls_dir };
    host.config(&own.name, &own.settings, Bootstrap::Sealed)
}

#[test]
fn a_process_has_the_same_arguments_and_variables() {
    let config = config("drained", "", "/var/lib/master-1");
    let variables = config.env().into_iter().map(|(name, value)| format!("{name}={value}"));
    let now: Vec<_> = config.args().into_iter().chain(variables).collect();
    assert_eq!(now, read(&format_1("drained/process.txt")).lines().collect::<Vec<_>>());
}

#[test]
fn a_unit_has_the_same_text() {
    // The text follows from which folders exist, and which are closed to the member's user.
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let root = dir.path().canonicalize().unwrap();
    let open = ["", "usr", "usr/local", "usr/local/bin", "var", "var/lib"].map(|path| (path, 0o755));
    let closed = ["var/lib/etcd", "var/lib/etcd/default", "var/lib/etcd-warden"].map(|path| (path, 0o700));
    for (path, mode) in open.into_iter().chain(closed) {
        fs::create_dir_all(root.join(path)).unwrap();
        fs::set_permissions(root.join(path), Permissions::from_mode(mode)).unwrap();
    }
    let (program, root) = (root.join("usr/local/bin/etcd"), root.to_str().unwrap());
    fs::write(&program, "").unwrap();
    let now = systemd::system_unit(&config("adopted", root, "/var/lib/etcd-warden"), &program).unwrap();
    assert_eq!(now.replace(root, ""), read(&format_1("adopted/etcd-member@default.service")));
}

#[test]
fn a_static_pod_has_the_same_manifest_and_data_link() {
    let (stored, state_dir) = (format_1("kubernetes/etcd-warden-member.yaml"), "/var/lib/master-1");
    let (manifest, gate) =
        static_pod::launch_again(&stored, &config("kubernetes", "", state_dir), Path::new(state_dir));
    assert_eq!(manifest, read(&stored));
    assert!(read(&format_1("kubernetes/files.txt")).contains(&format!(" gates/{gate}\n")), "{gate}");
}
