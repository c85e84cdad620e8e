//! Commands, judged by their exit status and their words.

use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use super::{Lab, Node};

/// Standard output and then standard error, if the exit status is `code` and they say `parts` in order.
pub fn judge(output: Output, code: i32, parts: &[&str]) -> Result<String> {
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.code() == Some(code), "{} instead of {code}:\n{text}", output.status);
    in_order(&text, parts)?;
    Ok(text)
}

/// `line` is split at spaces.
pub fn expect(node: &Node, line: &str, code: i32, parts: &[&str]) -> Result<String> {
    let args: Vec<_> = line.split(' ').collect();
    judge(node.try_command(&args)?, code, parts).with_context(|| format!("`{line}` on {}", node.name))
}

/// A command on the node, in the lab's folder and with nothing of the test's own environment.
pub fn warden(lab: &Lab, node: &Node, line: &str) -> Command {
    let mut command = Command::new(lab.warden_program());
    command.env_clear().env("ETCD_WARDEN_STATE_DIR", node.state_dir());
    command.current_dir(lab.dir()).args(line.split(' '));
    command
}

/// Fails unless `text` has all of `parts`, in that order.
pub fn in_order(text: &str, parts: &[&str]) -> Result<()> {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).with_context(|| format!("{part:?} of {parts:?} is not in:\n{text}"))?.1;
    }
    Ok(())
}

pub fn lacks(text: &str, part: &str) -> Result<()> {
    ensure!(!text.contains(part), "{part:?} is in:\n{text}");
    Ok(())
}
