//! Commands, judged by their exit status and their words.

use std::process::Output;

use anyhow::{Result, ensure};

use super::{Node, in_order};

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
    judge(node.try_command(&args)?, code, parts)
        .map_err(|error| error.context(format!("`{line}` on {}", node.name)))
}
