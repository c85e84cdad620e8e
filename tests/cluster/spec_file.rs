//! The spec has one live copy, and a file contributes only its edits.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::harness::*;

#[test]
fn no_restart_stale_file_unrelated_edit_or_bad_file_undoes_a_scale() -> Result<()> {
    on("3.5", |lab| {
        let [first, second, late] = nodes(lab);
        let writer = found(lab, &[first, second], 1, |_| {})?;
        first.command(&["scale", "2", "--wait"])?;
        let is_in_force = |generation| {
            let status =
                first.await_status("the generation", |status| status.generation >= Some(generation))?;
            ensure!((status.size, status.generation) == (Some(2), Some(generation)), "it is {status:?}");
            Ok(())
        };

        // The file still says 1, to a warden that restarts and to one that is new.
        first.kill()?;
        add_flags(late, &["--join", &lab.client_url(first)]);
        start(&[first, late])?;
        first.await_status("the late node", |status| status.ready && status.nodes.len() == 3)?;
        is_in_force(2)?;

        let write = |size, minutes| {
            lab.write_spec(|spec| {
                (spec.size, spec.healing.replace_after) = (size, Some(Duration::from_mins(minutes)))
            })
        };
        write(1, 7)?;
        is_in_force(3)?;
        expect(first, "history", 0, &["spec generation 3: healing.replaceAfter"])?;

        let file = write(3, 7)?;
        for node in [first, second, late] {
            await_words(node, &["conflict", "the file changed from 1 to 3, but the live value is 2"])?;
        }
        is_in_force(3)?;

        fs::write(&file, "size: [")?;
        await_words(first, &["the last good spec stays in force", "cluster.json"])?;
        power_off(&[first])?;
        first.start()?;
        first.await_ready(2)?;
        await_words(first, &["the last good spec stays in force"])?;
        is_in_force(3)?;

        write(2, 8)?;
        is_in_force(4)?;
        let is_clear =
            |status: &Status| !words(status).contains("conflict") && !words(status).contains("last good");
        first.await_status("the warnings to go", is_clear)?;
        writer.finish()?.check()
    })
}
