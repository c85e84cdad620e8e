//! Logging in with a password, which is read from its secret each time that etcd asks for one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::error::Error;
use crate::problem::Problem;
use crate::spec::Spec;

/// The keys of a secret of the type `kubernetes.io/basic-auth`.
pub const PASSWORD_KEYS: [&str; 2] = ["username", "password"];

/// Where a node's passwords are. Its clones share one state.
#[derive(Clone, Default)]
pub struct Login(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The secrets that a spec names.
    named: Vec<PathBuf>,
    /// The secret that is tried last, and may be absent.
    conventional: Option<PathBuf>,
    /// What etcd last accepted. It outlasts its secret, so that a secret can be changed before the user is.
    accepted: Option<Password>,
    /// The client URL of a voter. A learner takes tokens, and issues none.
    voter: Option<String>,
}

/// A user's name and password. It has no `Debug`, so that no message can show it.
#[derive(Clone)]
pub(super) struct Password {
    pub user: String,
    pub text: String,
    pub secret: PathBuf,
}

impl Login {
    /// Looks for passwords in the secrets that `specs` name, and then in the conventional one.
    /// A node that etcd refuses cannot read the live spec, so no one spec can have the last word.
    pub fn look_in<'a>(&self, secrets_dir: &Path, specs: impl IntoIterator<Item = &'a Spec>) {
        let names = specs.into_iter().filter_map(|spec| spec.auth_secret.as_ref());
        let mut state = self.state();
        state.named = names.map(|name| secrets_dir.join(name)).collect();
        state.conventional = Some(secrets_dir.join(Spec::CONVENTIONAL_AUTH_SECRET));
    }

    pub fn use_voter(&self, url: &str) {
        self.state().voter = Some(url.into());
    }

    pub(super) fn voter(&self) -> Option<String> {
        self.state().voter.clone()
    }

    pub(super) fn note_accepted(&self, password: Password) {
        self.state().accepted = Some(password);
    }

    /// The passwords to try, in order, or why a secret gives none.
    pub(super) fn passwords(&self) -> Vec<Result<Password, Error>> {
        let state = self.state();
        let secrets = state.named.iter().chain(state.conventional.iter().filter(|it| it.exists()));
        let mut found: Vec<Result<Password, Error>> = vec![];
        for next in secrets.map(|secret| Password::read(secret)).chain(state.accepted.clone().map(Ok)) {
            // Each try costs the member a bcrypt hash.
            if !found.iter().flatten().any(|it| next.as_ref().is_ok_and(|next| next.is_same(it))) {
                found.push(next);
            }
        }
        found
    }

    /// The advice for a node that has no user.
    pub fn how_to_supply(&self) -> String {
        let secret = self.state().conventional.clone().unwrap_or(Spec::CONVENTIONAL_AUTH_SECRET.into());
        format!(
            "put the `username` and `password` of a user with the role root in {}, or in the secret that authSecret names",
            secret.display()
        )
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Password {
    fn read(secret: &Path) -> Result<Self, Error> {
        let [user, text] = PASSWORD_KEYS.map(|key| {
            let file = secret.join(key);
            let unusable = |why: String| {
                let fix = "the secret takes the keys `username` and `password`, each one line of text";
                Error::Denied(Problem::new(format!("{} {why}", file.display()), fix))
            };
            let text = fs::read_to_string(&file).map_err(|it| unusable(format!("cannot be read: {it}")))?;
            // What `echo` and editors add. Spaces may be part of a password.
            match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
                "" => Err(unusable("is empty".into())),
                // The name is shown in messages, and a second line may well be the password.
                text if text.contains(['\n', '\0']) => Err(unusable("is not one line of UTF-8".into())),
                text => Ok(text.to_owned()),
            }
        });
        Ok(Self { user: user?.trim().into(), text: text?, secret: secret.into() })
    }

    fn is_same(&self, other: &Self) -> bool {
        (&self.user, &self.text) == (&other.user, &other.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(dir: &Path, secret: &str, user: &[u8], password: &[u8]) {
        let files = [("username", user), ("password", password)];
        crate::fs::write_private_files(&dir.join(secret), &files).unwrap();
    }

    fn tried(login: &Login) -> Vec<String> {
        let shown = |it: Password| format!("{}:{}", it.user, it.text);
        login.passwords().into_iter().map(|it| it.map_or_else(|error| error.to_string(), shown)).collect()
    }

    fn naming(secret: &str) -> Spec {
        Spec { auth_secret: Some(secret.into()), ..Spec::of_size(1) }
    }

    #[test]
    fn named_secrets_come_first_and_no_password_is_tried_twice() {
        let (dir, login) = (tempfile::tempdir().unwrap(), Login::default());
        login.look_in(dir.path(), []);
        assert!(tried(&login).is_empty());

        write(dir.path(), "new", b"a", b"1");
        write(dir.path(), "etcd-auth", b"b", b"2");
        login.look_in(dir.path(), [&naming("new"), &naming("new")]);
        login.note_accepted(Password::read(&dir.path().join("new")).unwrap());
        assert_eq!(tried(&login), ["a:1", "b:2"]);
        write(dir.path(), "new", b"a", b"3");
        assert_eq!(tried(&login), ["a:3", "b:2", "a:1"]);
    }

    #[test]
    fn files_are_read_as_people_write_them_and_a_refusal_quotes_none() {
        let (dir, login) = (tempfile::tempdir().unwrap(), Login::default());
        login.look_in(dir.path(), [&naming("it")]);
        let read = |user: &[u8], password: &[u8]| {
            write(dir.path(), "it", user, password);
            tried(&login).remove(0)
        };
        assert!(tried(&login)[0].contains("it/username cannot be read"));
        assert_eq!(read(b"\xef\xbb\xbfwarden \r\n", b" two words \r\n"), "warden: two words ");
        assert!(read(b"warden", b"\n").contains("it/password is empty"));
        for refusal in
            [read(b"warden\nhush", b"x"), read(b"warden", b"hush\xff"), read(b"w", b"h\0u\0s\0h\0")]
        {
            assert!(refusal.contains("UTF-8") && !refusal.contains("hush"), "{refusal}");
        }
    }
}
