//! `etcd-warden demo`, which checks each claim of its story before it prints it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use test_case::test_case;

use crate::harness::*;
use crate::support::{self, WARDEN};

const STORY: [&str; 8] =
    ["\n1. ", "\n2. ", "\n3. ", "\n4. ", "\n5. ", "\n6. ", "\n7. ", "acknowledged, 0 lost"];

/// The demo's folder is made in `home`, by which its processes are told from any others.
struct Demo {
    home: TempDir,
    command: Command,
}

impl Demo {
    fn on(version: &str) -> Result<Option<Self>> {
        if support::lab(version).is_none() {
            return Ok(None);
        }
        let (home, mut command) = (TempDir::new()?, Command::new(WARDEN));
        command.args(["demo", "--etcd-version", version, "--etcd-dir"]).arg(support::etcd_dir());
        command.env("TMPDIR", home.path()).env_remove("ETCD_WARDEN_KEEP_LOGS");
        Ok(Some(Self { home, command }))
    }

    fn processes(&self) -> Result<usize> {
        let home = self.home.path().display().to_string();
        let names_home =
            |file: &Path| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(&home);
        let is_ours = |dir: &Path| names_home(&dir.join("cmdline")) || names_home(&dir.join("environ"));
        Ok(fs::read_dir("/proc")?.flatten().filter(|process| is_ours(&process.path())).count())
    }

    fn left_nothing(&self) -> Result<()> {
        ensure!(self.processes()? == 0, "a process is left");
        ensure!(self.home.path().read_dir()?.next().is_none(), "a folder is left");
        Ok(())
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.home.path().read_dir().into_iter().flatten().flatten().for_each(|lab| _ = clean_up(&lab.path()));
    }
}

#[test_case("3.1")]
#[test_case("3.2")]
#[test_case("3.3")]
#[test_case("3.4")]
#[test_case("3.5")]
#[test_case("3.7")]
fn the_story_plays(version: &str) -> Result<()> {
    let Some(mut demo) = Demo::on(version)? else { return Ok(()) };
    let text = judge(demo.command.output()?, 0, &STORY)?;
    in_order(&text, &[&format!("etcd {version}")])?;
    demo.left_nothing()
}

#[test]
fn the_story_plays_on_3_6_and_keep_leaves_the_cluster_up_until_clean_up() -> Result<()> {
    let Some(mut demo) = Demo::on("3.6")? else { return Ok(()) };
    let text = judge(demo.command.arg("--keep").output()?, 0, &STORY)?;
    let hint = |words: &str| {
        let (_, path) = text.lines().find_map(|line| line.split_once(words)).context("a hint is missing")?;
        anyhow::Ok(Command::new(WARDEN).args(words.split_whitespace()).arg(path).output()?)
    };
    judge(hint("status --state-dir ")?, 0, &["kube-etcd", "has quorum"])?;
    ensure!(demo.processes()? == 6 + 3, "six wardens and three members should be running");

    let other_folder = Command::new(WARDEN).args(["demo", "--clean-up"]).arg(demo.home.path()).output()?;
    judge(other_folder, 1, &["is not a folder of the demo's"])?;
    judge(hint("demo --clean-up ")?, 0, &[])?;
    demo.left_nothing()
}

#[test]
fn ctrl_c_leaves_nothing_behind() -> Result<()> {
    let Some(mut demo) = Demo::on("3.5")? else { return Ok(()) };
    let mut running = demo.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(running.stdout.take().context("no output")?).lines().map_while(Result::ok);
    lines.find(|line| line.starts_with("4. ")).context("the demo ended early")?;
    ensure!(demo.processes()? > 5, "the wardens and a member should be running");
    signal(running.id(), Signal::SIGINT)?;
    judge(running.wait_with_output()?, 1, &["interrupted"])?;
    demo.left_nothing()
}
