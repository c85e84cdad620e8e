//! The operations that get interrupted. A new one is an entry here and a name in `main.rs`; its crash points
//! are found by running it.

use anyhow::{Context, Result};
use etcd_warden::lab::Lab;

pub struct Operation {
    pub name: &'static str,
    /// How many have a warden. A join has a spare, for when the joiner's own warden dies.
    pub nodes: u8,
    /// The size to found the cluster with. `None` starts from a boot member, with no warden running yet.
    pub founded_with: Option<usize>,
    pub begin: fn(&Lab) -> Result<()>,
    pub adds: usize,
    pub removals: usize,
    /// A point after which the same mutations come again, for another member.
    pub repeats_after: Option<&'static str>,
}

pub const OPERATIONS: &[Operation] = &[
    Operation {
        name: "shrink",
        nodes: 5,
        founded_with: Some(5),
        begin: |lab| scale(lab, "3"),
        adds: 0,
        removals: 2,
        repeats_after: Some("after-record-removed"),
    },
    Operation {
        name: "replace",
        nodes: 4,
        founded_with: Some(3),
        begin: wipe_a_follower,
        adds: 1,
        removals: 1,
        repeats_after: None,
    },
    Operation {
        name: "pivot",
        nodes: 2,
        founded_with: None,
        begin: |lab| [1, 2].into_iter().try_for_each(|number| lab.node(number).start()),
        adds: 1,
        removals: 1,
        repeats_after: None,
    },
    // From one to two, the step with no majority to spare. `replace` has the join from two to three.
    Operation {
        name: "grow",
        nodes: 3,
        founded_with: Some(1),
        begin: |lab| scale(lab, "2"),
        adds: 1,
        removals: 0,
        repeats_after: None,
    },
];

impl Operation {
    pub fn first_size(&self) -> usize {
        self.founded_with.unwrap_or(1)
    }

    pub fn last_size(&self) -> usize {
        self.first_size() + self.adds - self.removals
    }

    /// A run that did not pass these has tested nothing.
    pub fn essential_points(&self) -> impl Iterator<Item = String> {
        let join = ["record-adding", "add", "first-start"].into_iter().filter(|_| self.adds > 0);
        let removal =
            ["record-removal", "remove", "record-removed"].into_iter().filter(|_| self.removals > 0);
        join.chain(removal).flat_map(|mutation| [format!("before-{mutation}"), format!("after-{mutation}")])
    }
}

/// Asks the worker, whose warden is never the one to act.
fn scale(lab: &Lab, size: &str) -> Result<()> {
    lab.worker().command(&["scale", size]).map(drop)
}

fn wipe_a_follower(lab: &Lab) -> Result<()> {
    let status = lab.worker().status()?;
    lab.node_of(status.members.iter().rfind(|member| !member.leader).context("no follower")?)?.wipe_data()
}
