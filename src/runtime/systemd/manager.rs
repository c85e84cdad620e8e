//! Which systemd runs the member: the system's for root, and otherwise the user's own.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nix::unistd::{User, geteuid};

use crate::problem::Problem;

/// etcd's user. It must match `systemd/etcd-member@.service` and `systemd/etcd-warden.sysusers`.
const MEMBER_USER: &str = "etcd-member";

#[derive(Clone, strum::Display)]
pub enum Manager {
    #[strum(to_string = "the system's systemd")]
    System,
    #[strum(to_string = "this user's systemd")]
    User { config_dir: PathBuf, runtime_dir: PathBuf },
}

impl Manager {
    pub fn of_this_user() -> Result<Self> {
        if !sd_notify::booted().unwrap_or_default() {
            let message = "this host does not run systemd (there is no /run/systemd/system)";
            bail!(Problem::new(message, "use --runtime process"));
        }
        if geteuid().is_root() {
            return Ok(Self::System);
        }
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let config_dir = variable("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
        Ok(Self::User {
            config_dir: config_dir
                .context(Problem::new("this user has no home for the member's unit", "set HOME"))?,
            runtime_dir: variable("XDG_RUNTIME_DIR").unwrap_or(format!("/run/user/{}", geteuid()).into()),
        })
    }

    /// The user and the group that the member runs as. `None` where they are the warden's own.
    pub fn member_user(&self) -> Result<Option<(u32, u32)>> {
        let Self::System = self else { return Ok(None) };
        let user = User::from_name(MEMBER_USER).context("cannot look up the member's user")?;
        let Some(user) = user else {
            let command = format!("useradd --system --user-group {MEMBER_USER}");
            bail!("there is no user {MEMBER_USER} for etcd to run as; create it with `{command}`");
        };
        Ok(Some((user.uid.as_raw(), user.gid.as_raw())))
    }

    /// The target that is reached at boot, or when a user's manager starts.
    pub fn boot_target(&self) -> &'static str {
        match self {
            Self::System => "multi-user.target",
            Self::User { .. } => "default.target",
        }
    }
}
