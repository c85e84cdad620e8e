//! The state of the lab, for whoever has to explain a failure.

use std::fmt::Write;

use super::Lab;

const LOG_LINES: usize = 20;

impl Lab {
    /// What each running warden's `status` says now, and the last lines of each warden's log.
    pub fn report(&self) -> String {
        let mut report = format!("the lab is {}\n", self.dir().display());
        for node in &self.nodes {
            if node.warden_pid().is_some() {
                let said =
                    node.try_command(&["status"]).map(|output| [output.stdout, output.stderr].concat());
                let said = said.unwrap_or_else(|error| format!("{error:#}\n").into());
                _ = write!(report, "--- status on {}\n{}", node.name, String::from_utf8_lossy(&said));
            }
            let log = node.log();
            let lines: Vec<_> = log.lines().collect();
            if !lines.is_empty() {
                let last = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
                _ = writeln!(report, "--- the end of the log of {}\n{last}", node.name);
            }
        }
        report
    }
}
