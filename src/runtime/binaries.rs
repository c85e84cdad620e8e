//! The etcd programs on this host, each known by what its `--version` says.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::process::Command;

use crate::problem::Problem;
use crate::spec::{Version, VersionReq};

pub(super) const VERSION_LIMIT: Duration = Duration::from_secs(10);
/// How long a failed `--version` is cached. A program that hangs must not hold up every pass of the loop.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(1);

/// The folder of the state directory that holds each fetched etcd, as `VERSION/etcd`.
pub const FETCHED: &str = "etcd";

/// Finds etcd programs in `--etcd-dir`, on `PATH` and among the fetched ones, and caches their versions.
#[derive(Clone)]
pub struct Binaries {
    etcd_dir: Option<PathBuf>,
    on_path: Vec<PathBuf>,
    fetched: Option<PathBuf>,
    known: HashMap<PathBuf, Answer>,
}

/// A program's last answer to `--version`.
#[derive(Clone)]
struct Answer {
    /// The file's inode and change time, so that a replaced program is asked again.
    stamp: (u64, i64, i64),
    version: Result<Version, String>,
    at: Instant,
}

impl Binaries {
    pub fn new(etcd_dir: Option<PathBuf>) -> Self {
        Self { etcd_dir, on_path: on_path(), fetched: None, known: HashMap::new() }
    }

    /// Also searches what the warden of that state directory has fetched.
    pub fn with_fetched(self, state_dir: &Path) -> Self {
        Self { fetched: Some(state_dir.join(FETCHED)), ..self }
    }

    /// Searches another process's `PATH` instead of this one's, if it is known.
    pub fn with_path(self, path: Option<&str>) -> Self {
        Self { on_path: path.map_or(self.on_path, |path| in_list(path.as_ref())), ..self }
    }

    /// The newest program that fits `wanted`, from the first of the three places that has one.
    pub async fn find(&mut self, wanted: Option<VersionReq>) -> Result<(PathBuf, Version), Problem> {
        let mut seen = Vec::new();
        for candidates in self.places() {
            let mut fitting = Vec::new();
            for path in candidates.into_iter().filter(|path| path.is_file()) {
                match self.version_of(&path).await {
                    Ok(version) if wanted.is_none_or(|wanted| wanted.accepts(version)) => {
                        fitting.push((path, version))
                    }
                    Ok(version) => seen.push(format!("{version} at {}", path.display())),
                    Err(error) => seen.push(format!("{}, which {error}", path.display())),
                }
            }
            if let Some(newest) = fitting.into_iter().min_by_key(|(_, version)| std::cmp::Reverse(*version)) {
                return Ok(newest);
            }
        }
        let wanted = wanted.map(|wanted| format!(" {wanted}")).unwrap_or_default();
        let seen = if seen.is_empty() { "none".into() } else { seen.join(", ") };
        let fix = "put it in --etcd-dir or on PATH, pin it for --etcd-source, or change the spec's version";
        Err(Problem::new(format!("no etcd{wanted} is installed (found {seen})"), fix))
    }

    pub async fn versions(&mut self) -> BTreeSet<Version> {
        let mut versions = BTreeSet::new();
        for path in self.places().concat() {
            versions.extend(self.version_of(&path).await);
        }
        versions
    }

    /// The program for a member that has run `version`. A package manager may have changed its patch since.
    pub async fn for_member(&mut self, version: Version) -> Result<PathBuf> {
        Ok(self.nearest_to(version).await?.0)
    }

    /// The program of exactly `version`, or else the newest patch of its minor version.
    pub async fn nearest_to(&mut self, version: Version) -> Result<(PathBuf, Version), Problem> {
        match self.find(Some(VersionReq::exactly(version))).await {
            Err(_) => self.find(Some(VersionReq::any_patch_of(version))).await,
            exact => exact,
        }
    }

    fn places(&self) -> [Vec<PathBuf>; 3] {
        [in_folder(self.etcd_dir.as_deref()), self.on_path.clone(), in_folder(self.fetched.as_deref())]
    }

    async fn version_of(&mut self, path: &Path) -> Result<Version, String> {
        let file = path.metadata().map_err(|error| format!("cannot be read: {error}"))?;
        let stamp = (file.ino(), file.ctime(), file.ctime_nsec());
        let still_holds =
            |it: &&Answer| it.stamp == stamp && (it.version.is_ok() || it.at.elapsed() < ASK_AGAIN_AFTER);
        if let Some(answer) = self.known.get(path).filter(still_holds) {
            return answer.version.clone();
        }
        let version = ask_version(path).await;
        self.known.insert(path.to_owned(), Answer { stamp, version: version.clone(), at: Instant::now() });
        version
    }
}

fn in_folder(dir: Option<&Path>) -> Vec<PathBuf> {
    let Some(dir) = dir else { return vec![] };
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let below: BTreeSet<_> = entries.map(|entry| entry.path().join("etcd")).collect();
    [dir.join("etcd")].into_iter().chain(below).collect()
}

pub async fn ask_version(path: &Path) -> Result<Version, String> {
    let answer = stdout_within(VERSION_LIMIT, command(path).arg("--version")).await;
    let text = answer.ok_or("hangs on --version")?.map_err(|error| format!("cannot be run: {error}"))?;
    text.lines().find_map(version_in).ok_or_else(|| "prints no etcd version".into())
}

pub(super) fn version_in(line: &str) -> Option<Version> {
    line.strip_prefix("etcd Version:")?.trim().parse().ok()
}

pub(super) fn on_path() -> Vec<PathBuf> {
    in_list(&std::env::var_os("PATH").unwrap_or_default())
}

fn in_list(path: &OsStr) -> Vec<PathBuf> {
    std::env::split_paths(path).filter(|dir| dir.is_absolute()).map(|dir| dir.join("etcd")).collect()
}

/// A command with an almost empty environment. etcd obeys `ETCD_*`, `NOTIFY_SOCKET` and the proxy variables,
/// and none of the warden's are meant for it.
pub fn command(program: &Path) -> Command {
    let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TZ");
    let mut command = Command::new(program);
    command.env_clear().envs(kept).current_dir("/");
    command
}

/// What the command prints, whatever its exit status. `None` if it takes too long, and then it is killed.
pub async fn stdout_within(limit: Duration, command: &mut Command) -> Option<io::Result<String>> {
    let output =
        tokio::time::timeout(limit, command.stdin(Stdio::null()).kill_on_drop(true).output()).await.ok()?;
    Some(output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()))
}
