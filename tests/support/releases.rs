//! The installed versions of etcd as release archives, in the layout of the etcd project's downloads.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::output;

/// Writes the archive of that minor version below `folder`, and returns its line of SHA256SUMS.
/// `None` after `missing`.
pub fn publish(folder: &Path, minor: &str) -> Result<Option<String>> {
    let Some(lab) = super::lab(minor) else { return Ok(None) };
    let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let stem = format!("etcd-v{}-linux-{architecture}", lab.version);
    let (release, name) = (folder.join(format!("v{}", lab.version)), format!("{stem}.tar.gz"));
    fs::create_dir_all(&release)?;
    // Compressing it, or adding the tools, would take longer than the rest of a test.
    let mut archive =
        tar::Builder::new(GzEncoder::new(File::create(release.join(&name))?, Compression::none()));
    archive.append_path_with_name(&lab.etcd, format!("{stem}/etcd"))?;
    archive.into_inner()?.finish()?;
    Ok(Some(output(Command::new("sha256sum").arg(name).current_dir(release))? + "\n"))
}
