//! A cluster that the last release set up with a setting that is refused today.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::harness::*;
use crate::wardens::*;

const REFUSED: &str = "ETCD_UNSAFE_NO_FSYNC";

#[test]
fn it_keeps_running_and_grows_and_no_new_member_gets_the_setting() -> Result<()> {
    let Some(last) = last_release()? else { return Ok(()) };
    on("3.6", |lab| {
        let [first, second] = nodes(lab);
        let has_it = |node: &Node| {
            let pid = node.member_pid()?.context("no member")?;
            anyhow::Ok(fs::read_to_string(format!("/proc/{pid}/environ"))?.contains(REFUSED))
        };
        first.setup().program = Some(last.clone());
        let variable = EnvVar { name: REFUSED.into(), value: "true".into() };
        let writer = found(lab, &[first], 1, |spec| spec.pod.etcd_env = vec![variable])?;
        let member = first.member_pid()?;

        switch(first, None)?;
        await_words(first, &[REFUSED, "may not be set", "fix: remove it"])?;
        expect(first, "wait --for ready", 0, &[])?;
        add_flags(second, &["--join", &lab.client_url(first)]);
        second.start()?;
        until("the growth", || first.command(&["scale", "2", "--wait"]).map(|_| true))?;
        ensure!(first.member_pid()? == member && has_it(first)?, "the member was restarted");
        ensure!(!has_it(second)?, "the new member has the setting");
        writer.finish()?.check()
    })
}
