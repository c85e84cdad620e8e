//! What a person sees: colour, progress, `status --watch`, and a socket that is not theirs.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::harness::*;

const ESCAPE: &str = "\x1b[";
const GREEN: &str = "\x1b[32m";

/// util-linux's `script` gives the command a terminal.
fn on_a_terminal(lab: &Lab, node: &Node, line: &str) -> Command {
    let mut command = Command::new("script");
    command.args(["-qec", &format!("exec {} {line}", lab.warden_program().display()), "/dev/null"]);
    command.env("ETCD_WARDEN_STATE_DIR", node.state_dir()).env("TERM", "xterm").env_remove("NO_COLOR");
    command
}

#[test]
fn only_a_terminal_gets_colour_and_a_watch_outlives_the_warden() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        found(lab, &[node], 1, |_| {})?.finish()?.check()?;
        for line in ["status", "doctor"] {
            lacks(&expect(node, line, 0, &[])?, ESCAPE)?;
            judge(on_a_terminal(lab, node, line).output()?, 0, &[GREEN])?;
            lacks(&judge(on_a_terminal(lab, node, line).env("NO_COLOR", "1").output()?, 0, &[])?, GREEN)?;
        }
        lacks(&judge(on_a_terminal(lab, node, "status -o json").output()?, 0, &["quorum"])?, ESCAPE)?;
        let hopeless = "wait --for members=2 --timeout 1s";
        lacks(&expect(node, hopeless, 1, &["s  nothing to do", "error: not at 2"])?, ESCAPE)?;
        judge(on_a_terminal(lab, node, hopeless).output()?, 1, &["s  nothing to do", ESCAPE, "not at 2"])?;

        let (reader, output) = std::io::pipe()?;
        let mut command = Command::new(lab.warden_program());
        command.args(["status", "--watch", "--state-dir"]).arg(node.state_dir());
        let mut watch = command.stdout(output.try_clone()?).stderr(output).spawn()?;
        drop(command);
        let mut lines = BufReader::new(reader).lines().take(1000).map_while(Result::ok);
        let mut shows = |part| lines.find(|line| line.contains(part)).context(part).map(drop);
        shows("has quorum")?;
        node.kill()?;
        shows("no warden is running")?;
        node.start()?;
        shows("has quorum")?;
        drop(lines);
        until("the watch to end with its reader", || Ok(watch.try_wait()?.is_some()))?;
        ensure!(watch.wait()?.success(), "a closed pipe was an error");
        Ok(())
    })
}

#[test]
fn a_socket_that_is_not_permitted_is_said_at_once() -> Result<()> {
    let dir = tempfile::tempdir()?;
    fs::set_permissions(dir.path(), Permissions::from_mode(0o000))?;
    let outcome = ["status", "doctor", "wait --for ready", "undrain"].into_iter().try_for_each(|line| {
        // Root passes any mode for as long as it has these capabilities.
        let plain_root = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"];
        let wrapper = if nix::unistd::geteuid().is_root() { &plain_root[..] } else { &["env"] };
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).arg(crate::support::WARDEN).args(line.split(' ')).stdin(Stdio::null());
        let output = command.env("ETCD_WARDEN_STATE_DIR", dir.path()).output()?;
        lacks(&judge(output, 1, &["error: not permitted", "fix:", "sudo"])?, "after 5m")
    });
    fs::set_permissions(dir.path(), Permissions::from_mode(0o700))?;
    outcome
}
