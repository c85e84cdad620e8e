//! Telling systemd how the warden is.

pub async fn follow(_: super::Handle) {}
