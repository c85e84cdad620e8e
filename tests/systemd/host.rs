//! A host with its own disk, address and system manager.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, bail, ensure};
use etcd_warden::lab::{Status, until, until_ok};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{ROOT, output};

pub const WARDEN: &str = "etcd-warden";
pub const MEMBER: &str = "etcd-member@default";

pub struct Host {
    pub name: String,
    pub address: String,
    disk: PathBuf,
    power: RefCell<Option<Child>>,
    init: Cell<i32>,
}

impl Host {
    pub fn new(name: &str, address: &str, disks: &Path) -> Self {
        let (name, address, disk) = (name.into(), address.into(), disks.join(name));
        Self { name, address, disk, power: RefCell::default(), init: Cell::default() }
    }

    pub fn boot(&self) -> Result<()> {
        fs::create_dir_all(&self.disk)?;
        let mut boot = Command::new(Path::new(ROOT).join("scripts/isolate"));
        boot.args(["bash", "-c", include_str!("boot.sh"), "boot.sh", &self.name]).current_dir(&self.disk);
        let mut power = boot.stdin(File::open(format!("/run/netns/{}", self.name))?).spawn()?;
        let child_of = |parent: &str, name| output(Command::new("pgrep").args(["-P", parent, "-x", name]));
        until(&format!("{} to boot", self.name), || {
            if power.try_wait()?.is_some() {
                return Ok(true);
            }
            self.init.set(child_of(&child_of(&power.id().to_string(), "unshare")?, "systemd")?.parse()?);
            self.sh("systemctl is-active multi-user.target").map(|_| true)
        })?;
        ensure!(power.try_wait()?.is_none(), "{} does not boot", self.name);
        self.power.replace(Some(power));
        Ok(())
    }

    pub fn shut_down(&self) -> Result<()> {
        // The answer may be lost with the host.
        self.command("systemctl --no-block start exit.target").output()?;
        self.await_power_off()
    }

    pub fn cut_power(&self) -> Result<()> {
        kill(Pid::from_raw(self.init.get()), Signal::SIGKILL)?;
        self.await_power_off()
    }

    fn await_power_off(&self) -> Result<()> {
        let mut power = self.power.take().context("the host is off")?;
        until(&format!("{} to be off", self.name), || Ok(power.try_wait()?.is_some()))
    }

    /// Boots the host again if it has shut itself down. Returns whether it had.
    pub fn boot_if_off(&self) -> Result<bool> {
        let exit = self.power.borrow_mut().as_mut().context("it was switched off")?.try_wait()?;
        exit.map(|_| self.boot()).transpose().map(|booted| booted.is_some())
    }

    /// The ID of its system manager, outside its namespaces.
    pub fn init(&self) -> i32 {
        self.init.get()
    }

    pub fn is_on(&self) -> bool {
        self.power.borrow().is_some()
    }

    pub fn erase_disk(&self) -> Result<()> {
        ensure!(!self.is_on(), "{} is on", self.name);
        Ok(fs::remove_dir_all(&self.disk)?)
    }

    /// The host's absolute `path`, as the test reaches it.
    pub fn file(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init.get()).into()
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        fs::create_dir_all(self.file(path).parent().context("no folder")?)?;
        Ok(fs::write(self.file(path), text)?)
    }

    /// Makes `--join` the only setting of the host's warden.
    pub fn set_join(&self, url: &str) -> Result<()> {
        self.write("/etc/etcd-warden/warden.env", &format!("ETCD_WARDEN_JOIN={url}\n"))
    }

    pub fn receive(&self, source: &Path, path: &str) -> Result<()> {
        output(Command::new("cp").arg("-rLT").arg(source).arg(self.file(path))).map(drop)
    }

    /// A shell script, run by root on the host.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.init.get().to_string(), "sh", "-ec", script]);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }

    pub fn sh(&self, script: &str) -> Result<String> {
        output(&mut self.command(script)).with_context(|| format!("on {}", self.name))
    }

    /// The script must exit 1, and say that.
    pub fn refuses(&self, script: &str, cause: &str) -> Result<()> {
        let ran = self.command(script).output()?;
        let said = String::from_utf8_lossy(&ran.stderr);
        ensure!(ran.status.code() == Some(1) && said.contains(cause), "`{script}`: {}: {said}", ran.status);
        Ok(())
    }

    pub fn await_output(&self, script: &str, wanted: &str) -> Result<()> {
        until(&format!("{wanted:?} from `{script}` on {}", self.name), || match self.sh(script)? {
            said if said.contains(wanted) => Ok(true),
            said => bail!("it says {said:?}"),
        })
    }

    pub fn property(&self, unit: &str, name: &str) -> Result<String> {
        self.sh(&format!("systemctl show --value -p {name} {unit}"))
    }

    pub fn await_property(&self, unit: &str, name: &str, wanted: &str) -> Result<()> {
        self.await_output(&format!("systemctl show --value -p {name} {unit}"), wanted)
    }

    /// The warden, once started, dies at that point and stays down, until `systemctl revert`.
    pub fn arm_crash(&self, point: &str) -> Result<()> {
        let drop_in = "[Service]\nRestart=no\nEnvironment=ETCD_WARDEN_CRASH_POINTS=/srv\n";
        self.write("/run/systemd/system/etcd-warden.service.d/crash.conf", drop_in)?;
        self.sh(&format!("mkdir /srv/fired; echo {point} >/srv/armed; systemctl daemon-reload")).map(drop)
    }

    /// Of a unit that is running.
    pub fn pid(&self, unit: &str) -> Result<u32> {
        let shown = self.sh(&format!("systemctl show --value -p MainPID -p SubState {unit}"))?;
        ensure!(shown.contains("running"), "{unit} is not running on {}: {shown:?}", self.name);
        shown.lines().find_map(|line| line.parse().ok()).with_context(|| format!("no PID in {shown:?}"))
    }

    /// Whether the host runs one etcd, which is this unit's.
    pub fn runs_only(&self, unit: &str) -> Result<bool> {
        Ok(self.sh("pgrep -x etcd")? == self.pid(unit)?.to_string())
    }

    pub fn await_new_pid(&self, unit: &str, old: u32) -> Result<u32> {
        until(&format!("a new process of {unit}"), || Ok(self.pid(unit)? != old))?;
        self.pid(unit)
    }

    /// Also without quorum, when the command exits 1.
    pub fn status(&self) -> Result<Status> {
        let ran = self.command("etcd-warden status -o json").output()?;
        serde_json::from_slice(&ran.stdout).with_context(|| String::from_utf8_lossy(&ran.stderr).into_owned())
    }

    pub fn await_status(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Result<Status> {
        until_ok(&format!("{what} on {}", self.name), || {
            let status = self.status()?;
            ensure!(holds(&status), "{}; warnings: {:?}", status.activity.message, status.warnings);
            Ok(status)
        })
    }

    pub fn await_ready(&self, members: usize) -> Result<Status> {
        self.await_status(&format!("{members} ready members"), |status| status.is_ready_with(members))
    }

    /// Waits until the member serves a peer certificate other than `old`, and returns its serial.
    pub fn await_serial(&self, old: Option<&str>) -> Result<String> {
        until_ok(&format!("a new certificate on {}", self.name), || {
            let tls = self.status()?.tls.filter(|tls| tls.served).context("it is not served")?;
            let serial = &tls.certificates.first().context("there is none")?.serial;
            ensure!(Some(serial.as_str()) != old, "it is still {serial}");
            Ok(serial.clone())
        })
    }

    pub fn member_name(&self) -> Result<String> {
        let own = self.status()?.members.into_iter().find(|member| member.node.as_ref() == Some(&self.name));
        Ok(own.with_context(|| format!("{} has no member", self.name))?.name)
    }
}

pub fn lists(status: &Status, name: &str) -> bool {
    status.members.iter().any(|member| member.name == name)
}

impl Drop for Host {
    fn drop(&mut self) {
        if self.is_on() {
            self.cut_power().ok();
        }
    }
}
