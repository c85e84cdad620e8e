//! Scripts for a host whose write-ahead log has a disk of its own.

use super::*;

/// The one host of three that has a `--wal-dir`.
const APART: usize = 1;

fn without_the_logs_disk() -> Checked<(Script, MemberId)> {
    let script = three()?.then(Event::Local(LocalFault::Unmounted, APART))?.work()?;
    let (world, id) = (script.sim().observe(APART, None), id_on(script.sim(), APART));
    assert!(matches!(plan(&world).member, Some(Err(Wait::NotMounted(why))) if why.contains("/mnt/wal")));
    Ok((script, id))
}

#[test]
fn a_member_waits_for_the_disk_of_its_log() -> Checked {
    let (script, id) = without_the_logs_disk()?;
    let script = script.then(AgesPass)?.work()?.mend(APART)?.work()?;
    assert!(id_on(script.sim(), APART) == id && script.sim().hosts[APART].process.is_some());
    Ok(())
}

#[test]
fn a_disk_that_is_given_up_costs_the_member() -> Checked {
    let (script, id) = without_the_logs_disk()?;
    let script = script.ask(Command::Claim, APART)?.work()?;
    assert_ne!(id_on(script.sim(), APART), id);
    Ok(())
}
