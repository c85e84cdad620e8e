//! Exactly two voters, where the loss of either takes quorum with it.

use test_case::test_case;

use crate::harness::*;

#[test]
fn an_add_from_one_to_two_is_undone_when_the_joiner_was_never_cleared() -> Result<()> {
    on_nodes("3.1", |lab, [first, joiner]| {
        let died = arm(lab, joiner, "after-record-adding")?;
        let writer = found(lab, &[first, joiner], 1, |_| {})?;
        let before = first.await_ready(1)?;
        expect(first, "scale 2", 0, &["pause: before etcd 3.4"])?;
        until("the undoing", || Ok(first.log().contains("undoing the add of a second member")))?;
        ensure!(died.exists() && joiner.member_pid()?.is_none(), "the joiner ran");

        let after = first.await_status("quorum", |status| status.quorum)?;
        ensure!((after.cluster_id, ids(&after)) == (before.cluster_id, ids(&before)), "it is not the same");
        await_writes(&writer)?;
        joiner.start()?;
        first.await_ready(2)?;
        writer.finish()?.check()
    })
}

#[test_case("3.1")]
#[test_case("3.5")]
fn a_wiped_one_of_two_is_refilled(version: &str) -> Result<()> {
    on_cluster(version, |_, [first, second], writer| {
        let before = first.await_ready(2)?;
        // The second wipe leaves only data that was itself refilled.
        for (wiped, survivor) in [(second, first), (first, second)] {
            wiped.wipe_data()?;
            ensure!(ids(&survivor.await_ready(2)?) == ids(&before), "the membership changed");
            wiped.await_ready(2)?;
            await_writes(writer)?;
        }
        Ok(())
    })
}
