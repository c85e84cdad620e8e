//! Reads what `run` starts from in the state directory, even if a newer release wrote it.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::flags::Flags;
use crate::etcd::{Contents, DataDir};
use crate::fs::is_same_place;
use crate::model::{NodeState, TooNew};
use crate::problem::BadInput;
use crate::store::{self, NODE_STATE, StateDir};

/// The file with the flags of the last `run`.
pub const LAST_RUN: &str = "flags.json";
/// The file that records an adoption or a release. It exists only while one is under way.
pub const MIGRATION: &str = "transfer.json";
/// The file with the flags that `adopt` found. They are the defaults of every later `run`.
pub const ADOPTED: &str = "adopted.json";
/// The parts of `state.json` that say whether and how the member may start. No format changes their meaning.
const MEMBER_FIELDS: [&str; 3] = ["member", "ruling", "rebuild"];

pub struct Stored {
    pub node_state: NodeState,
    pub last_run: Option<Flags>,
    pub adopted: Flags,
}

impl Stored {
    pub fn read(dir: &Path) -> Result<Self> {
        if let Some(found) = StateDir::too_new(dir) {
            return Ok(Self::as_far_as_known(dir, found));
        }
        let (node_state, last_run) =
            (StateDir::peek_node_state(dir)?, StateDir::peek::<Flags>(dir, LAST_RUN)?);
        Ok(Self {
            node_state: node_state.last_run_as(last_run.as_ref().and_then(|last| last.node_name.clone())),
            last_run,
            adopted: StateDir::peek(dir, ADOPTED)?.unwrap_or_default(),
        })
    }

    /// The flags that a `run` goes by. One that is given no spec resumes the last run, with its flags.
    pub fn flags_to_run(&self, given: Flags, has_spec_file: bool, state_dir: &Path) -> Result<Flags> {
        let mut flags = given.with_absolute_paths()?;
        if let Some(last) = &self.last_run
            && !has_spec_file
            && flags.kube.is_none()
        {
            flags = flags.or(last)?;
        }
        flags = flags.or(&self.adopted)?;
        if let Some(last) = &self.last_run
            && self.node_state.member.is_some()
        {
            refuse_to_strand_member(last, &flags, state_dir)?;
        }
        Ok(flags)
    }

    /// Reads as much as it can of a state directory that a newer release wrote.
    /// The node state keeps its member only if this release understands all that goes into starting it.
    fn as_far_as_known(dir: &Path, found: TooNew) -> Self {
        let stored = StateDir::peek_any_format::<Value>(dir, NODE_STATE).unwrap_or_default();
        let known = store::as_read::<NodeState>(&stored).unwrap_or_default();
        let last_run = StateDir::peek_any_format(dir, LAST_RUN);
        let is_whole = MEMBER_FIELDS.iter().all(|part| is_covered(&stored[part], &known[part]));

        let mut node_state: NodeState = serde_json::from_value(known).unwrap_or_default();
        node_state.member.take_if(|_| !is_whole || last_run.is_none() || is_migrating(dir));
        // Going back to the earlier settings, or forgetting them, would need a write before each start.
        node_state.earlier_settings = None;
        node_state.too_new = Some(found.into());
        Self { node_state, last_run, adopted: StateDir::peek_any_format(dir, ADOPTED).unwrap_or_default() }
    }
}

/// Refuses flags that change the runtime of an existing member, or that leave its data behind.
/// A forgotten flag must not look like a lost disk, nor start a second etcd beside the first.
fn refuse_to_strand_member(last: &Flags, now: &Flags, state_dir: &Path) -> Result<()> {
    let (old, new) = (last.runtime(), now.runtime());
    let message = format!("this node's member runs under --runtime {old}, not {new}");
    ensure!(old == new, BadInput::new(message, format!("pass --runtime {old}, or `member remove` it first")));
    let (old, new) = (last.data_dir(state_dir), now.data_dir(state_dir));
    let is_same = is_same_place(&old, &new);
    let is_vacated = DataDir(old.clone()).contents().is_ok_and(|contents| contents == Contents::Nothing);
    let (old, new) = (old.display(), new.display());
    let message = format!("this node's member has its data in {old}, not in {new}");
    let fix = format!("pass --data-dir {old}, or stop the member and move the data");
    ensure!(is_same || is_vacated, BadInput::new(message, fix));
    refuse_to_strand_wal(&DataDir(now.data_dir(state_dir)), now.wal_dir.as_deref())
}

fn refuse_to_strand_wal(data: &DataDir, given: Option<&Path>) -> Result<()> {
    let linked = data.linked_wal().ok().flatten();
    let Some(old) = linked.filter(|wal| given.is_none_or(|root| !wal.is_in(root))) else { return Ok(()) };
    let message = format!("this node's member has its log in {}", old.root.display());
    let fix = format!("pass --wal-dir {}, or `member remove` it first", old.root.display());
    ensure!(!old.has_segments().unwrap_or(true), BadInput::new(message, fix));
    let Some(moved) = given.map(|root| old.under(root)).filter(|it| it.has_segments().unwrap_or(false))
    else {
        return Ok(());
    };
    let (link, log) = (data.wal_link(), moved.log());
    bail!(BadInput::new(
        format!(
            "this node's member has its log in {}, and its data still names {}",
            log.display(),
            old.log().display()
        ),
        format!("point the link {} at the new place", link.display())
    ))
}

pub fn is_migrating(state_dir: &Path) -> bool {
    state_dir.join(MIGRATION).exists()
}

/// Whether `known` has all that `stored` has.
fn is_covered(stored: &Value, known: &Value) -> bool {
    match stored.as_object() {
        Some(fields) => fields.iter().all(|(name, field)| is_covered(field, &known[name])),
        None => stored == known,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;
    use crate::model::Format;
    use crate::store::envelope;

    /// Whether a node still knows its member once `name` is too new, and holds `record` or else what it held.
    fn knows_member(name: &str, record: Option<Value>) -> bool {
        let dir = tempfile::tempdir().unwrap();
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/drained/state");
        for file in [NODE_STATE, LAST_RUN] {
            fs::copy(fixtures.join(file), dir.path().join(file)).unwrap();
        }
        let record = record.or_else(|| StateDir::peek(dir.path(), name).unwrap());
        let frame = envelope::seal_as(Format(Format::NEWEST.0 + 1), &record).unwrap();
        fs::write(dir.path().join(name), frame).unwrap();
        let node_state = Stored::read(dir.path()).unwrap().node_state;
        assert_eq!(node_state.earlier_settings, None);
        assert!(node_state.too_new.unwrap().record.ends_with(name));
        node_state.member.is_some()
    }

    #[test]
    fn any_file_may_be_too_new_and_only_some_hide_how_the_member_starts() {
        let other_shape = || Some(json!("of another shape"));
        assert!(knows_member(NODE_STATE, None) && knows_member(LAST_RUN, None));
        let fixture = include_bytes!("../../../tests/fixtures/format-1/drained/state/state.json");
        let mut after_rollout: Value = envelope::open(fixture).unwrap();
        after_rollout["earlierSettings"] = after_rollout["member"]["settings"].clone();
        assert!(knows_member(NODE_STATE, Some(after_rollout)));
        assert!(knows_member("kube.json", other_shape()) && knows_member("later.json", other_shape()));
        for name in [NODE_STATE, LAST_RUN, "transfer.json"] {
            assert!(!knows_member(name, other_shape()), "{name}");
        }
    }
}
