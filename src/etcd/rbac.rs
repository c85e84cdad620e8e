//! Asking etcd about its users and roles.

use std::time::{Duration, Instant};

use etcd_client::PermissionType;

use super::Client;
use super::client::{CHANGE, QUERY};
use super::error::Error;
use super::token::{LoggedIn, authenticate};

/// The role that etcd demands for membership changes, snapshots and defragmentation.
pub const ROOT: &str = "root";
const RECHECK_ROOT_AFTER: Duration = Duration::from_secs(10);

/// etcd's users and roles, and who among them this node is.
#[derive(Clone, Debug, Default)]
pub struct Rbac {
    pub is_on: bool,
    /// The user whose password etcd has just accepted.
    pub logged_in_as: Option<String>,
    /// The user that the node would be with authentication on, if it has a password.
    pub has_password_of: Option<String>,
    pub common_name: Option<String>,
    /// Each user, with its roles.
    pub users: Vec<(String, Vec<String>)>,
    pub grants: Vec<Grant>,
}

/// One permission of a role.
#[derive(Clone, Debug)]
pub struct Grant {
    pub role: String,
    /// `read`, `write` or `readwrite`.
    pub access: &'static str,
    pub key: Vec<u8>,
    /// Empty for one key alone, and a zero byte for all keys from it on.
    pub range_end: Vec<u8>,
}

impl Client {
    /// Fails if etcd would refuse this node a membership change or a snapshot, and in no other case.
    pub async fn require_root(&self) -> Result<(), Error> {
        if self.token.state().was_root_at.is_some_and(|at| at.elapsed() < RECHECK_ROOT_AFTER) {
            return Ok(());
        }
        // etcd checks the role before the revision, so this hashes nothing. Its auth calls all write to the log.
        let hash = || async { self.local.maintenance_client().hash_kv(i64::MAX).await };
        match self.call(QUERY, hash).await {
            Err(denial @ Error::Denied(_)) => return Err(denial),
            _ => self.token.state().was_root_at = Some(Instant::now()),
        }
        Ok(())
    }

    /// Logs in afresh, and reads the users and roles.
    pub async fn rbac(&self) -> Result<Rbac, Error> {
        let (is_on, logged_in_as) = match self.log_in().await? {
            LoggedIn::As(user) => (true, Some(user)),
            LoggedIn::Needless => (false, None),
            LoggedIn::NoPassword => (self.is_auth_on().await?, None),
        };
        let has_password_of = self.dialer.login.passwords().into_iter().flatten().next().map(|it| it.user);
        let common_name = self.dialer.common_name.clone();
        let mut rbac = Rbac { is_on, logged_in_as, has_password_of, common_name, ..Rbac::default() };
        let auth = || self.led.auth_client();
        for user in self.call(CHANGE, || async { auth().user_list().await }).await?.users() {
            let found = self.call(CHANGE, || async { auth().user_get(user).await }).await?;
            rbac.users.push((user.clone(), found.roles().into()));
        }
        for role in self.call(CHANGE, || async { auth().role_list().await }).await?.roles() {
            let found = self.call(CHANGE, || async { auth().role_get(role).await }).await?;
            rbac.grants.extend(found.permissions().iter().map(|permission| Grant {
                role: role.clone(),
                access: match PermissionType::try_from(permission.get_type()) {
                    Ok(PermissionType::Read) => "read",
                    Ok(PermissionType::Write) => "write",
                    _ => "readwrite",
                },
                key: permission.key().into(),
                range_end: permission.range_end().into(),
            }));
        }
        Ok(rbac)
    }

    /// Whether authentication is on. Before 3.5, etcd tells this only by how it turns down a login.
    pub async fn is_auth_on(&self) -> Result<bool, Error> {
        match authenticate(&self.dialer, &self.url, "", "").await {
            Err(Error::Denied(_)) => Ok(true),
            answer => Ok(answer?.is_some()),
        }
    }
}
