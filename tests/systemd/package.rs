//! The package as a file.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::site::{has, package};
use crate::support::output;

#[test]
fn the_package_is_whole_and_lintian_finds_no_error() -> Result<()> {
    if !has(&["dpkg-shlibdeps", "lintian"]) {
        return Ok(());
    }
    let contents = output(Command::new("dpkg-deb").arg("--contents").arg(package()?))?;
    let files =
        "etcd-warden.service etcd-warden@.service etcd-warden-gateway.service etcd-member@.service warden.env
        sysusers.d/etcd-warden.conf tmpfiles.d/etcd-warden.conf etcd-warden.1.gz etcd-warden-drain.1.gz
        completions/etcd-warden _etcd-warden etcd-warden.fish";
    for file in files.split_whitespace() {
        ensure!(contents.lines().any(|line| line.ends_with(file)), "{file} is missing from\n{contents}");
    }
    let findings = output(Command::new("lintian").args(["--allow-root", "--fail-on=error"]).arg(package()?))?;
    println!("{findings}");
    Ok(())
}

/// systemd would take a link between them for an alias, so they are two files.
#[test]
fn the_warden_and_its_template_are_the_same_text() {
    assert_eq!(
        include_str!("../../systemd/etcd-warden.service"),
        include_str!("../../systemd/etcd-warden@.service")
    );
}
