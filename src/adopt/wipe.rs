//! `node retire --wipe`: the end of a retired node. Like a released one, it has a warden that does nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::record::{RELEASED, mark_released};
use super::release::{last_run, observer};
use super::turn::take_turn;
use crate::agent::start::options;
use crate::block_on::block_on;
use crate::etcd::{Contents, DataDir};
use crate::model::World;
use crate::node::{Holding, Places, destination_folder};
use crate::plan::nodes;
use crate::plan::request::{self, Refusal};
use crate::problem::Problem;
use crate::store::StateDir;

const REPORT: &str = "this node was retired and wiped";
/// Where backups went. The wipe forgets the spec, and a second run must spare that folder too.
const DESTINATION: &str = "destination.json";

/// Whether a wipe has begun here.
pub fn is_wiped(state_dir: &Path) -> bool {
    StateDir::peek::<Vec<String>>(state_dir, RELEASED)
        .is_ok_and(|report| report.is_some_and(|it| it == [REPORT]))
}

pub fn holdings(state_dir: &Path) -> Result<Vec<Holding>> {
    let (state_dir, node_state) = (&state_dir.canonicalize()?, StateDir::peek_node_state(state_dir)?);
    let places = Places::of(&options(&last_run(state_dir)?, &node_state, state_dir)?, state_dir);
    Ok(places.holdings(destination(state_dir)?.as_deref()))
}

fn destination(state_dir: &Path) -> Result<Option<PathBuf>> {
    match StateDir::peek_node_state(state_dir)?.cluster {
        Some(known) => Ok(destination_folder(&known.desired.spec)),
        None => Ok(StateDir::peek(state_dir, DESTINATION)?.flatten()),
    }
}

/// Deletes what the node holds, once the cluster is seen to hold the data, and returns that.
/// The mark comes before the first deletion, so that a second run finishes the work without the keys.
pub fn wipe(state_dir: &Path, patience: Duration) -> Result<Vec<Holding>> {
    let state_dir = &state_dir.canonicalize()?;
    let check = || block_on(require_dispensable(state_dir, patience));
    // Once while the warden still runs, and again on the state that it has left.
    check()?;
    let turn = take_turn(state_dir)?;
    check()?;
    if !is_wiped(state_dir) {
        turn.state.save(DESTINATION, &destination(state_dir)?)?;
        mark_released(&turn.state, &[REPORT.into()])?;
    }
    let mut doomed = holdings(state_dir)?;
    doomed.retain(|it| it.kept_because.is_none());
    for holding in &doomed {
        holding
            .delete()
            .with_context(|| format!("cannot delete {}; run this again", holding.path.display()))?;
    }
    Ok(doomed)
}

async fn require_dispensable(state_dir: &Path, patience: Duration) -> Result<()> {
    let flags = last_run(state_dir)?;
    let data = DataDir(flags.data_dir(state_dir));
    let message = format!("{} holds a member's data that no warden has set aside", data.0.display());
    ensure!(
        data.contents()? == Contents::Nothing,
        Problem::new(message, "find out whose it is, and move it away")
    );
    if is_wiped(state_dir) {
        return Ok(());
    }
    let may_wipe = |world: &World| nodes::may_wipe(request::cluster(world).map_err(Refusal::from)?);
    observer(state_dir, &flags)?.until(patience, may_wipe).await
}
