//! One unit, as systemd shows it over D-Bus.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use futures::StreamExt;
use serde::Serialize;
use tokio::sync::watch;
use tokio::task::JoinSet;
use zbus::connection::Builder;
use zbus::fdo::Error::{AccessDenied, InteractiveAuthorizationRequired};
use zbus::{Connection, DynamicType, Message, MessageStream, OwnedObjectPath, OwnedVariant};

use super::manager::Manager;
use crate::problem::Problem;

const SYSTEMD: &str = "org.freedesktop.systemd1";
pub const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
pub const MANAGER: &str = "org.freedesktop.systemd1.Manager";
pub const UNIT: &str = "org.freedesktop.systemd1.Unit";
pub const SERVICE: &str = "org.freedesktop.systemd1.Service";
pub const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
/// The timeout of one call. systemd answers nothing while it reloads, which takes seconds with many units.
const CALL_LIMIT: Duration = Duration::from_secs(15);
const JOB_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, strum::Display)]
pub enum Job {
    Start,
    Stop,
    Restart,
}

/// The unit's `SubState`, reduced to what the runtime tells apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Running, starting or stopping.
    Running,
    AwaitingRestart,
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    /// systemd's random ID for the unit's latest run.
    pub invocation: Option<u128>,
}

pub struct Bus {
    manager: Manager,
    pub unit: String,
    call_limit: Duration,
    /// Whether it subscribes to the unit's signals, for `changed`.
    is_watching: bool,
    /// The connection, and the task that receives the unit's signals. Once lost, a call makes both again.
    link: Option<(Connection, JoinSet<()>)>,
    announced: watch::Sender<Option<State>>,
    unread: watch::Receiver<Option<State>>,
    known: Option<State>,
}

impl Bus {
    /// A client that connects on its first call, and does not watch the unit.
    pub fn new(manager: &Manager, unit: &str, call_limit: Duration) -> Self {
        let (manager, unit) = (manager.clone(), unit.into());
        let (announced, unread) = watch::channel(None);
        Self { manager, unit, call_limit, is_watching: false, link: None, announced, unread, known: None }
    }

    /// Connects, and watches the unit.
    pub async fn connect(manager: &Manager, unit: &str) -> Result<Self> {
        let mut bus = Self { is_watching: true, ..Self::new(manager, unit, CALL_LIMIT) };
        bus.state().await?;
        Ok(bus)
    }

    pub async fn state(&mut self) -> Result<State> {
        self.unread.mark_unchanged();
        let sub_state: String = self.property(UNIT, "SubState").await?;
        let state = State::new(&sub_state, self.property(UNIT, "InvocationID").await?);
        self.known = Some(state);
        Ok(state)
    }

    /// Returns when systemd announces another state than was last read.
    pub async fn changed(&mut self) {
        while self.unread.changed().await.is_ok() && *self.unread.borrow_and_update() == self.known {}
    }

    /// How the unit's last process ended, in words.
    pub async fn last_exit(&mut self) -> Result<Option<String>> {
        let result: String = self.property(SERVICE, "Result").await?;
        let code: i32 = self.property(SERVICE, "ExecMainCode").await?;
        let status: i32 = self.property(SERVICE, "ExecMainStatus").await?;
        let unit = &self.unit;
        Ok(match (result.as_str(), code) {
            ("success", 0) => None,
            ("exec-condition", _) => Some(format!("systemd did not start it; see the journal of {unit}")),
            ("oom-kill", _) => Some("it ran out of memory; see pod.resources.limits.memory".into()),
            (_, nix::libc::CLD_EXITED) => Some(ExitStatus::from_raw(status << 8).to_string()),
            (_, 0) => Some(format!("{unit} failed with result {result}")),
            _ => Some(ExitStatus::from_raw(status).to_string()),
        })
    }

    /// Whether systemd has loaded the unit from that file as it is now.
    pub async fn has_loaded(&mut self, file: &Path) -> Result<bool> {
        let loaded: String = self.property(UNIT, "FragmentPath").await?;
        Ok(Path::new(&loaded) == file && !self.property(UNIT, "NeedDaemonReload").await?)
    }

    pub async fn reload(&mut self) -> Result<()> {
        self.call(MANAGER_PATH, MANAGER, "Reload", &()).await.map(drop)
    }

    /// Resets the unit's failed state, which keeps a retired member out of `systemctl --failed`.
    pub async fn forget_failure(&mut self) {
        self.call(MANAGER_PATH, MANAGER, "ResetFailedUnit", &(self.unit.clone(),)).await.ok();
    }

    /// Sends SIGKILL, to cut a stop short. That fails, harmlessly, if the process has just gone.
    pub async fn kill(&mut self) {
        let body = (self.unit.clone(), "all", nix::libc::SIGKILL);
        self.call(MANAGER_PATH, MANAGER, "KillUnit", &body).await.ok();
    }

    /// Queues the job, and returns once it is over. systemd finishes it even if the warden does not wait.
    pub async fn run(&mut self, job: Job, limit: Duration) -> Result<()> {
        let (began, unit, is_stop) = (Instant::now(), self.unit.clone(), matches!(job, Job::Stop));
        // systemd refuses to stop a unit that it has never heard of.
        if is_stop && self.state().await?.phase == Phase::Stopped && self.pending_job().await?.is_none() {
            return Ok(());
        }
        let queued = self.queue(job).await?;
        while self.pending_job().await?.as_ref() == Some(&queued) {
            let has_time = began.elapsed() < limit;
            ensure!(has_time, "the job for {unit} is not done; `systemctl list-jobs` shows why");
            tokio::time::sleep(JOB_POLL).await;
        }
        ensure!(!is_stop || self.state().await?.phase == Phase::Stopped, "something starts {unit} again");
        Ok(())
    }

    /// Queues the job, and does not wait for it.
    pub async fn queue(&mut self, job: Job) -> Result<OwnedObjectPath> {
        let body = (self.unit.clone(), "replace");
        Ok(self.call(MANAGER_PATH, MANAGER, &format!("{job}Unit"), &body).await?.body().deserialize()?)
    }

    async fn pending_job(&mut self) -> Result<Option<OwnedObjectPath>> {
        let (id, path): (u32, OwnedObjectPath) = self.property(UNIT, "Job").await?;
        Ok((id != 0).then_some(path))
    }

    pub async fn property<T>(&mut self, interface: &str, name: &str) -> Result<T>
    where
        T: TryFrom<OwnedVariant, Error: Into<anyhow::Error>>,
    {
        let reply = self.call(&unit_path(&self.unit), PROPERTIES, "Get", &(interface, name)).await?;
        T::try_from(reply.body().deserialize()?).map_err(Into::into)
    }

    pub async fn call(
        &mut self,
        path: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        let limit = self.call_limit;
        let call = async {
            self.connection().await?.call_method(Some(SYSTEMD), path, Some(interface), method, body).await
        };
        let outcome = tokio::time::timeout(limit, call).await;
        if !matches!(outcome, Ok(Ok(_) | Err(zbus::Error::MethodError(..)))) {
            self.link = None;
        }
        let outcome = outcome.map_err(|_| anyhow!("{} does not answer over D-Bus", self.manager))?;
        outcome.map_err(|error| explain(&self.manager, &error))
    }

    async fn connection(&mut self) -> zbus::Result<Connection> {
        if let Some((connection, listener)) = &mut self.link
            && listener.try_join_next().is_none()
        {
            return Ok(connection.clone());
        }
        self.link = None;
        let connection = match self.manager {
            Manager::System => Builder::system().build().await?,
            Manager::User { .. } => Builder::session().build().await?,
        };
        let mut listener = JoinSet::new();
        if self.is_watching {
            let path = unit_path(&self.unit);
            let rule = format!("type='signal',sender='{SYSTEMD}',interface='{PROPERTIES}',path='{path}'");
            let signals = MessageStream::for_match_rule(rule.as_str(), &connection, None).await?;
            connection.call_method(Some(SYSTEMD), MANAGER_PATH, Some(MANAGER), "Subscribe", &()).await?;
            listener.spawn(listen(signals, self.announced.clone()));
        }
        self.link = Some((connection.clone(), listener));
        Ok(connection)
    }
}

/// The object that stands for a unit. systemd loads the unit when it is asked for that.
pub fn unit_path(unit: &str) -> String {
    let label = unit.bytes().map(|byte| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    });
    format!("{MANAGER_PATH}/unit/{}", label.collect::<String>())
}

/// Passes on each announced state. It is a task, since unread signals hold up the replies behind them.
async fn listen(mut signals: MessageStream, announced: watch::Sender<Option<State>>) {
    while let Some(Ok(signal)) = signals.next().await {
        if let Some(state) = State::announced_in(&signal) {
            announced.send_replace(Some(state));
        }
    }
}

fn explain(manager: &Manager, error: &zbus::Error) -> anyhow::Error {
    let fix = match (error, manager) {
        (zbus::Error::FDO(error), _)
            if matches!(**error, AccessDenied(_) | InteractiveAuthorizationRequired(_)) =>
        {
            let message = format!("D-Bus refuses the warden access to {manager}: {error}");
            let fix = "let its user manage units in the policy of D-Bus, and of SELinux or AppArmor";
            return anyhow!(Problem::new(message, fix));
        }
        (zbus::Error::MethodError(name, ..), _) if name.starts_with(SYSTEMD) => {
            return anyhow!("{manager} refuses: {error}");
        }
        (_, Manager::System) => "install dbus, and start dbus.socket",
        (_, Manager::User { .. }) => {
            "run the warden as root, or install dbus-user-session and run `loginctl enable-linger`"
        }
    };
    anyhow!(Problem::new(format!("cannot reach {manager} over D-Bus: {error}"), fix))
}

impl State {
    fn new(sub_state: &str, invocation: Vec<u8>) -> Self {
        let phase = match sub_state {
            _ if sub_state.contains("auto-restart") => Phase::AwaitingRestart,
            "dead" | "failed" => Phase::Stopped,
            _ => Phase::Running,
        };
        Self { phase, invocation: invocation.try_into().ok().map(u128::from_be_bytes) }
    }

    fn announced_in(signal: &Message) -> Option<Self> {
        let (_, mut changes, _): (String, HashMap<String, OwnedVariant>, Vec<String>) =
            signal.body().deserialize().ok()?;
        let sub_state = String::try_from(changes.remove("SubState")?).ok()?;
        Some(Self::new(&sub_state, changes.remove("InvocationID")?.try_into().ok()?))
    }
}
