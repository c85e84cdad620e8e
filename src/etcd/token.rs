//! One connection's token, and making a call again when etcd wants another.
//!
//! A call goes out with what the connection has, which at first is only its certificate. So a cluster without
//! authentication is asked nothing more, and it can be turned on and off under a running warden.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use etcd_client::{Channel, ConnectOptions};
use hyper::header::HeaderValue;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::client::{CHANGE, channel};
use super::error::{Error, INVALID_TOKEN, NO_USER, STALE_TOKENS, within};
use super::login::Password;
use super::{Client, Dialer};
use crate::problem::{Problem, shell_word};

/// How long the outcome of a login stands against further refusals. Each costs the member a bcrypt hash.
const BETWEEN_LOGINS: Duration = Duration::from_secs(3);
const MOST_LOGINS_IN_A_CALL: usize = 3;

/// What came of a login.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LoggedIn {
    /// The node has no password, so its certificate has to do.
    #[default]
    NoPassword,
    /// Authentication is off.
    Needless,
    As(String),
}

#[derive(Clone, Default)]
pub(super) struct Token {
    state: Arc<Mutex<State>>,
    /// Held during a login, so that calls which are refused together log in once.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
pub(super) struct State {
    value: Option<HeaderValue>,
    last_login: Option<(Instant, Result<LoggedIn, Error>)>,
    /// When the user last proved to have the role root.
    pub was_root_at: Option<Instant>,
}

impl Token {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a new connection, which may be to another cluster. A member does not refuse a token with an index
    /// that its log has yet to reach: it waits for that index.
    pub fn forget(&self) {
        self.state().value = None;
    }

    /// The channel, with the token on each request. etcd-client sends only a token from the same channel.
    pub fn attach_to(&self, channel: tonic::transport::Channel) -> Channel {
        let token = self.clone();
        let attach = move |mut request: hyper::Request<tonic::body::Body>| {
            if let Some(value) = token.state().value.clone() {
                request.headers_mut().insert("token", value);
            }
            request
        };
        Channel::Custom(BoxCloneSyncService::new(channel.map_request(attach).map_err(tower::BoxError::from)))
    }

    /// Whether to log in for a call that was `sent` then, and refused with `answer`.
    fn is_login_due(&self, sent: Instant, answer: &str) -> bool {
        let state = self.state();
        match &state.last_login {
            Some((at, _)) if *at > sent => false,
            Some((at, Err(Error::Denied(_)))) => at.elapsed() >= BETWEEN_LOGINS,
            Some((at, Ok(LoggedIn::As(_)))) if state.value.is_some() && !is_stale(answer) => {
                at.elapsed() >= BETWEEN_LOGINS
            }
            _ => true,
        }
    }
}

fn is_stale(answer: &str) -> bool {
    STALE_TOKENS.iter().any(|words| answer.contains(words))
}

impl Client {
    /// Makes a call within `limit`, and again after a login if etcd refuses it. etcd applies no refused call.
    pub(super) async fn call<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        limit: Duration,
        request: impl Fn() -> F,
    ) -> Result<T, Error> {
        within(limit, async {
            let mut logins = 0;
            loop {
                let sent = Instant::now();
                let answer = match request().await.map_err(Error::from) {
                    Err(Error::Denied(refusal)) => refusal.message,
                    outcome => return outcome,
                };
                self.after_refusal(answer, sent, logins).await?;
                logins += 1;
            }
        })
        .await
    }

    /// Prepares another try, or says why there is no point in one.
    async fn after_refusal(&self, answer: String, sent: Instant, logins: usize) -> Result<(), Error> {
        if let Some(error) = self.verdict(&answer).filter(|_| logins > 0) {
            self.token.state().was_root_at = None;
            return Err(error);
        }
        if logins == MOST_LOGINS_IN_A_CALL && answer.contains(INVALID_TOKEN) {
            let message = format!("{} refuses each new token ({answer})", self.url);
            let fix = "restart that member if it has joined on etcd before 3.4.19 or 3.5.5; or check ETCD_AUTH_TOKEN";
            return Err(Error::Denied(Problem::new(message, fix)));
        }
        if logins == MOST_LOGINS_IN_A_CALL {
            return Err(Error::Refused(answer));
        }
        // In a task, since a probe may be given less time than a login takes.
        let client = self.clone();
        let login = tokio::spawn(async move {
            let _turn = client.token.turn.lock().await;
            if client.token.is_login_due(sent, &answer) {
                client.log_in().await.ok();
            }
        });
        login.await.map_err(Error::caused_by)
    }

    /// What it means that etcd refuses a call after a login. `None` if another login may help.
    fn verdict(&self, answer: &str) -> Option<Error> {
        let is_nameless = answer.contains(NO_USER);
        let (message, fix) = match (self.token.state().last_login.clone()?.1, &self.dialer.common_name) {
            (Err(error), _) => return Some(error),
            (Ok(LoggedIn::Needless), _) => return None,
            _ if is_stale(answer) => return None,
            (Ok(LoggedIn::As(_)), _) if is_nameless => return None,
            (Ok(LoggedIn::As(user)), _) => (format!("the user {user} lacks the role root"), grant_root(&user)),
            (Ok(LoggedIn::NoPassword), Some(user)) if !is_nameless => (
                format!("the user {user}, whom this node's certificate names, lacks the role root"),
                format!("{}; or {}", add_root(user), self.dialer.login.how_to_supply()),
            ),
            (Ok(LoggedIn::NoPassword), _) => (
                "authentication is on, and this node has no password, and no certificate that names a user to the member".into(),
                self.dialer.login.how_to_supply(),
            ),
        };
        Some(Error::Denied(Problem::new(format!("{message} ({answer})"), fix)))
    }

    /// Gets a new token with the first of the node's passwords that etcd accepts.
    pub(super) async fn log_in(&self) -> Result<LoggedIn, Error> {
        let (mut outcome, mut value) = (Ok(LoggedIn::NoPassword), None);
        for password in self.dialer.login.passwords() {
            let attempt = async { self.issue_token(password?).await };
            match attempt.await {
                // The first is the one that is meant to work.
                Err(denial @ Error::Denied(_)) => outcome = outcome.and(Err(denial)),
                other => {
                    value = other.as_ref().ok().and_then(|(_, token)| token.clone());
                    outcome = other.map(|(logged_in, _)| logged_in);
                    break;
                }
            }
        }
        let mut state = self.token.state();
        (state.value, state.last_login) = (value, Some((Instant::now(), outcome.clone())));
        outcome
    }

    async fn issue_token(&self, password: Password) -> Result<(LoggedIn, Option<HeaderValue>), Error> {
        let Password { user, text, secret } = &password;
        let mut answer = authenticate(&self.dialer, &self.url, user, text).await;
        if answer.as_ref().is_err_and(Error::is_from_learner)
            && let Some(voter) = self.dialer.login.voter()
        {
            answer = authenticate(&self.dialer, &voter, user, text).await;
        }
        match answer {
            Ok(None) => Ok((LoggedIn::Needless, None)),
            Ok(token) => {
                self.dialer.login.note_accepted(password.clone());
                Ok((LoggedIn::As(password.user), token))
            }
            Err(Error::Denied(_)) => Err(Error::Denied(Problem::new(
                format!("the password in {} is wrong, or there is no user {user}", secret.display()),
                format!(
                    "correct the secret, or as etcd's root run `etcdctl user passwd {}`",
                    shell_word(user)
                ),
            ))),
            Err(Error::Failed(why)) => Err(Error::Failed(format!("cannot log in: {why}"))),
            Err(error) => Err(error),
        }
    }
}

/// A token from the member at `url`, or `None` if authentication is off. It takes a quorum.
pub(super) async fn authenticate(
    dialer: &Dialer,
    url: &str,
    user: &str,
    password: &str,
) -> Result<Option<HeaderValue>, Error> {
    let channel = Channel::Tonic(channel(dialer, url, Token::default())?);
    let options = ConnectOptions::new().with_require_leader(true);
    let mut client = etcd_client::Client::from_channel(channel, Some(options)).await?.auth_client();
    match within(CHANGE, client.authenticate(user.into(), password.into())).await {
        Err(error) if error.to_string().contains("authentication is not enabled") => Ok(None),
        answer => {
            let mut token = HeaderValue::from_str(answer?.token()).map_err(Error::caused_by)?;
            token.set_sensitive(true);
            Ok(Some(token))
        }
    }
}

pub fn grant_root(user: &str) -> String {
    format!("as etcd's root, run `etcdctl user grant-role {} root`", shell_word(user))
}

/// As [`grant_root`], for a user that a certificate names, and that may not exist.
pub fn add_root(user: &str) -> String {
    format!("{}, after `etcdctl user add {} --no-password` if it is new", grant_root(user), shell_word(user))
}
