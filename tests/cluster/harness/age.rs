//! Keys of age, made by its own tool.

use std::process::Command;

use anyhow::Result;

use super::{Backup, Encryption, Lab, output, path_in};

/// The path of a new private key, and its public key. `None` after `missing`.
pub fn age_key(lab: &Lab, name: &str) -> Result<Option<(String, String)>> {
    let path = path_in(lab, name);
    if Command::new("age-keygen").args(["-o", &path]).output().is_err() {
        crate::support::missing("age");
        return Ok(None);
    }
    let public = output(Command::new("age-keygen").args(["-y", &path]))?;
    Ok(Some((path, public.trim().into())))
}

pub fn packed(backup: Backup, recipient: &str) -> Backup {
    let encryption = Encryption { recipients: vec![recipient.into()], identity_secret: None };
    Backup { compression: Some("zstd".into()), encryption, ..backup }
}
