//! A cluster that the last release set up with a setting that is refused today.

use anyhow::{Result, ensure};

use crate::harness::*;
use crate::wardens::*;

const REFUSED: &str = "ETCD_UNSAFE_NO_FSYNC";

#[test]
fn it_keeps_running_and_grows_and_no_new_member_gets_the_setting() -> Result<()> {
    let Some(last) = last_release()? else { return Ok(()) };
    on("3.6", |lab| {
        let [first, second] = nodes(lab);
        let has_it = |node| anyhow::Ok(environment(node)?.contains(REFUSED));
        first.setup().program = Some(last.clone());
        let writer = found(lab, &[first], 1, |spec| spec.pod.etcd_env = vec![variable(REFUSED, "true")])?;
        let member = first.member_pid()?;

        switch(first, None)?;
        await_words(first, &[REFUSED, "may not be set", "fix: remove it"])?;
        expect(first, "wait --for ready", 0, &[])?;
        join_through(lab, second, first);
        second.start()?;
        until_ok("the growth", || first.command(&["scale", "2", "--wait"]))?;
        ensure!(first.member_pid()? == member && has_it(first)?, "the member was restarted");
        ensure!(!has_it(second)?, "the new member has the setting");
        writer.finish()?.check()
    })
}
