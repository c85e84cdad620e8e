//! The files by which systemd knows the member, and handing the member's files to its user.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{AccessFlags, access, geteuid};

use super::manager::Manager;
use crate::fs::{chown_tree, remove_durably, replace_link, write_atomically};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Lasting,
    /// Never restarted, never started at boot, and kept in the runtime directory, which a reboot empties.
    OneOff,
}

/// The paths of the member's unit, of the link that enables it, and of its first-start variables.
pub struct Files {
    lasting: PathBuf,
    one_off: PathBuf,
    boot_link: PathBuf,
    first_start: PathBuf,
}

impl Files {
    pub fn new(manager: &Manager, name: &str) -> Self {
        let (config, runtime, units) = match manager {
            Manager::System => (Path::new("/etc"), Path::new("/run"), "systemd/system"),
            Manager::User { config_dir, runtime_dir } => (&**config_dir, &**runtime_dir, "systemd/user"),
        };
        Self {
            lasting: config.join(units).join(name),
            one_off: runtime.join(units).join(name),
            boot_link: config.join(units).join(format!("{}.wants", manager.boot_target())).join(name),
            first_start: runtime.join(name.trim_end_matches(".service")).join("first-start"),
        }
    }

    pub fn unit(&self, lifetime: Lifetime) -> &Path {
        match lifetime {
            Lifetime::Lasting => &self.lasting,
            Lifetime::OneOff => &self.one_off,
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        let file = self.lasting.display();
        ensure!(!self.lasting.is_symlink(), "{file} is masked; undo that with `systemctl unmask`");
        let dir = self.lasting.ancestors().skip(1).find(|dir| dir.exists()).unwrap_or(&self.lasting);
        access(dir, AccessFlags::W_OK)
            .map_err(|error| anyhow!("cannot write the member's unit in {}: {}", dir.display(), error.desc()))
    }

    /// Writes the unit, enables a lasting one, and returns whether the text has changed. An unchanged unit is
    /// not written again, so a full disk keeps no member down.
    pub fn write_unit(&self, text: &str, lifetime: Lifetime) -> Result<bool> {
        let path = self.unit(lifetime);
        let changed = !fs::read(path).is_ok_and(|old| old == text.as_bytes());
        if changed {
            self.check_writable()?;
            create(path, 0o755, || write_atomically(path, text.as_bytes(), 0o644))?;
        }
        if lifetime == Lifetime::Lasting && !self.boot_link.exists() {
            remove_durably(&self.one_off)?;
            create(&self.boot_link, 0o755, || replace_link(&self.boot_link, path))?;
        }
        Ok(changed)
    }

    pub fn set_first_start(&self, variables: Option<&str>) -> Result<()> {
        let path = &self.first_start;
        match variables {
            Some(text) => create(path, 0o700, || write_atomically(path, text.as_bytes(), 0o600)),
            None => remove_durably(path).map(drop),
        }
    }

    pub fn disable(&self) -> Result<()> {
        remove_durably(&self.boot_link).map(drop)
    }

    /// Deletes the unit, and returns whether there was one. An operator's mask stays.
    pub fn remove(&self) -> Result<bool> {
        remove_durably(&self.first_start)?;
        Ok((self.lasting.is_file() && remove_durably(&self.lasting)?) | remove_durably(&self.one_off)?)
    }
}

pub fn config_dir() -> Result<PathBuf> {
    Ok(match Manager::of_this_user()? {
        Manager::System => "/etc".into(),
        Manager::User { config_dir, .. } => config_dir,
    })
}

pub fn unit_dir() -> Result<PathBuf> {
    Ok(config_dir()?.join(if geteuid().is_root() { "systemd/system" } else { "systemd/user" }))
}

fn create(path: &Path, dir_mode: u32, write: impl FnOnce() -> io::Result<()>) -> Result<()> {
    let dir = DirBuilder::new().recursive(true).mode(dir_mode).create(path.parent().unwrap_or(path));
    dir.and_then(|()| write()).with_context(|| format!("cannot write {}", path.display()))
}

/// Makes that user and group the owner of `path` and all below it.
pub fn give(path: &Path, owner: (u32, u32)) -> Result<()> {
    let given = path.canonicalize().and_then(|path| chown_tree(&path, owner));
    given.with_context(|| format!("cannot give {} to the user {}", path.display(), owner.0))
}
