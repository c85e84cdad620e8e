//! The member as a systemd unit.

use super::{Binaries, Runtime};

pub async fn open(_: &std::path::Path, _: Binaries) -> anyhow::Result<Box<dyn Runtime>> {
    anyhow::bail!("this release has no systemd runtime; use --runtime process")
}
