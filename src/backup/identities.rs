//! The private keys that open encrypted backups.

use std::fmt;
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::spec::{Backup, IDENTITY_KEY};

/// The text of some files from `age-keygen`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identities(String);

impl fmt::Debug for Identities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identities(redacted)")
    }
}

impl Identities {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut all = String::new();
        for file in files {
            let text =
                std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
            let lines = text.trim_start_matches('\u{feff}').lines().map(|line| format!("{}\n", line.trim()));
            let own = Self(lines.collect());
            let message = format!("{} is no private key of age", file.display());
            let fix = "name the file that age-keygen wrote, with a line that begins with AGE-SECRET-KEY-";
            ensure!(own.parse().is_ok_and(|keys| !keys.is_empty()), Problem::new(message, fix));
            all += &own.0;
        }
        Ok(Self(all))
    }

    /// These, or if there are none, those of the secret that the spec names.
    pub fn or_spec(self, spec: &Backup, secrets_dir: &Path) -> Result<Self> {
        match &spec.encryption.identity_secret {
            Some(name) if self.is_empty() => Self::read(&[secrets_dir.join(name).join(IDENTITY_KEY)]),
            _ => Ok(self),
        }
    }

    /// Those of the spec's secret, if it can be read. The backup may need no key, and says so if it does.
    pub fn of_spec(spec: Option<&Backup>, secrets_dir: &Path) -> Self {
        spec.and_then(|spec| Self::default().or_spec(spec, secrets_dir).ok()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn parse(&self) -> Result<Vec<Box<dyn age::Identity + Send + Sync>>> {
        Ok(age::IdentityFile::from_buffer(self.0.as_bytes())?.into_identities()?)
    }

    pub(super) fn decrypt<R: BufRead>(&self, encrypted: R) -> Result<impl Read + use<R>> {
        ensure!(
            !self.is_empty(),
            Problem::new("it is encrypted", "give its private key with --identity FILE")
        );
        let (keys, decryptor) = (self.parse()?, age::Decryptor::new_buffered(encrypted));
        match decryptor.and_then(|it| it.decrypt(keys.iter().map(|key| &**key as _))) {
            Ok(plain) => Ok(plain),
            Err(age::DecryptError::NoMatchingKeys) => {
                bail!(Problem::new(
                    "it is encrypted to another key",
                    "give the private key of one of its recipients"
                ))
            }
            Err(_) => bail!(Problem::new("its encryption header is damaged", "use another backup")),
        }
    }
}
