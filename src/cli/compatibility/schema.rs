//! Tests that compare the stored types with those of 0.1.0. Each addition must be declared with its format.

use std::collections::BTreeSet;

use super::format_1;
use super::probe::{Kind, Shape, shape_of};
use crate::adopt;
use crate::agent::start::Flags;
use crate::cli::manual::read;
use crate::kube::CacheFile;
use crate::model::*;
use crate::plan::format::ADDITIONS;
use crate::store::{Event, IDENTITIES};

/// Fields that any release may skip. Only a record that no other warden rewrites can have one.
const SKIPPABLE: &[&str] = &[
    "CopyStatus.allSign",
    "CopyStatus.isLive",
    "CopyStatus.revision",
    "GatewayReport.drained",
    "GatewayReport.pausedFor",
    "Registration.backups",
    "Registration.drained",
    "Registration.gateway",
    "PeerStatus.hasQuorum",
    "PeerStatus.records",
    "Registration.release",
    "Release.version",
    "Release.formats",
    "PeerStatus.hasTurn",
    "PeerStatus.quota",
    "PeerStatus.proposedQuota",
    "Report.replaceable",
    "Report.fetching",
    "FetchReport.architecture",
    "FetchReport.hasSource",
    "FetchReport.takesSpecPins",
    "FetchReport.pinned",
    "FetchReport.trouble",
];
/// Fields of the node state that 0.1.0 may drop, since it then runs the member without them.
const DROPPABLE: [&str; 1] = ["Settings.maxLearners:"];
/// The same as [`SKIPPABLE`], by how their lines begin.
const SKIPPABLE_WHOLE: [&str; 9] = [
    "BackupReport.",
    "DrillRecord.",
    "Spared.",
    "TlsReport.leaves:",
    "TlsReport.superseded:",
    "TlsReport.renewal:",
    "Leaves.",
    "Leaf.",
    "Renewal.",
];
/// The types that 0.1.0 called something else. No type's name is stored.
const RENAMED: [(&str, &str); 16] = [
    ("Arrival", "NewEpoch"),
    ("Holding", "DataStatus"),
    ("Keepsake", "UpgradeSnapshotRecord"),
    ("Ledger", "ClusterState"),
    ("Life", "Lifecycle"),
    ("Memory", "NodeState"),
    ("Part", "RecoveryPhase"),
    ("Rebuild", "RecoveryState"),
    ("Ruling", "PairDecision"),
    ("Seat", "MemberAssignment"),
    ("Standing", "RecoveryStatus"),
    ("Stock", "AvailableVersions"),
    ("Testimony", "PeerStatus"),
    ("Transfer", "Migration"),
    ("Upkeep", "Maintenance"),
    ("Word", "PeerGuidance"),
];
/// The last format that differs from the first only in fields.
const ONLY_FIELDS: Format = Format(2);

/// The records that another release may rewrite.
fn rewritten() -> Vec<Shape> {
    let in_etcd = [shape_of::<ClusterState>(), shape_of::<Desired>(), shape_of::<Event>()];
    let on_disk =
        [shape_of::<NodeState>(), shape_of::<Flags>(), shape_of::<adopt::Record>(), shape_of::<CacheFile>()];
    in_etcd.into_iter().chain(on_disk).collect()
}

/// The records that another release only reads.
fn only_read() -> Vec<Shape> {
    let on_a_lease = [shape_of::<Registration>(), shape_of::<Coordinator>()];
    let told = [shape_of::<PeerStatus>(), shape_of::<RecoveryStatus>(), shape_of::<PeerGuidance>()];
    on_a_lease.into_iter().chain(told).collect()
}

fn type_name(shape: &Shape) -> String {
    match shape.kind {
        Kind::Scalar(name) | Kind::Struct(name, _) | Kind::Enum(name, _) => name.into(),
        Kind::Optional => format!("optional {}", type_name(&shape.inner[0])),
        Kind::List => format!("list of {}", type_name(&shape.inner[0])),
        Kind::Map => format!("map of {}", type_name(&shape.inner[0])),
        Kind::Nothing => "nothing".into(),
    }
}

/// Each field and variant at any depth, with the struct or the enum that has it.
fn parts(shapes: &[Shape]) -> Vec<(&Shape, &'static str, &Shape)> {
    let each = shapes.iter().flat_map(|owner| {
        let names = if let Kind::Struct(_, names) | Kind::Enum(_, names) = owner.kind { names } else { &[] };
        let own = names.iter().zip(&owner.inner).map(move |(name, part)| (owner, *name, part));
        own.chain(parts(&owner.inner))
    });
    each.collect()
}

/// One line for each field and variant, in the form of `schema.txt`.
fn lines(shapes: &[Shape]) -> BTreeSet<String> {
    let line = |(owner, name, part): (&Shape, &str, &Shape)| {
        let variant = if matches!(owner.kind, Kind::Enum(..)) { "variant with " } else { "" };
        format!("{}.{name}: {variant}{}", type_name(owner), type_name(part))
    };
    parts(shapes).into_iter().map(line).collect()
}

fn with_todays_names(line: &str) -> String {
    let rename = |word: &str| {
        let renamed = RENAMED.iter().find(|(then, _)| *then == word.trim_end_matches(['.', ' ']));
        renamed.map_or(word.into(), |(then, now)| word.replacen(then, now, 1))
    };
    line.split_inclusive(['.', ' ']).map(rename).collect()
}

#[test]
fn nothing_is_stored_that_the_first_release_would_drop_or_misread_unless_its_format_is_declared() {
    let then: BTreeSet<_> = read(&format_1("schema.txt")).lines().map(with_todays_names).collect();
    let (rewritten, only_read) = (lines(&rewritten()), lines(&only_read()));
    let now = &rewritten | &only_read;
    let declared = |line: &str| {
        let addition =
            ADDITIONS.iter().find(|(owner, name, _)| line.starts_with(&format!("{owner}.{name}:")));
        addition.map(|(.., format)| *format)
    };
    let is_skippable = |line: &String| {
        (SKIPPABLE.iter().any(|it| line.starts_with(&format!("{it}:")))
            || SKIPPABLE_WHOLE.iter().any(|it| line.starts_with(it)))
            && !rewritten.contains(line)
    };

    let mut faults: Vec<_> = then.difference(&now).map(|line| format!("{line} no longer opens")).collect();
    for line in now.difference(&then) {
        let is_variant = line.contains(": variant");
        let fault = match declared(line) {
            None if is_skippable(line) && !is_variant => continue,
            None if DROPPABLE.iter().any(|it| line.starts_with(it)) => continue,
            None => "is not declared in src/plan/format/additions.rs",
            Some(format) if format == Format::FIRST || format > Format::NEWEST => {
                "is declared with no new format"
            }
            Some(format) if is_variant && format <= ONLY_FIELDS => "needs a format that older wardens refuse",
            Some(_) if line.starts_with("Event.") => {
                "is in the history, which every repair must be able to write"
            }
            Some(_) => continue,
        };
        faults.push(format!("{line} {fault}"));
    }
    let gained = now.difference(&then).filter(|line| declared(line).is_some()).count();
    faults.extend((gained != ADDITIONS.len()).then(|| "an addition names nothing that is new".into()));
    assert!(faults.is_empty(), "see the rules in docs/stored-state.md: {faults:#?}");
}

#[test]
fn each_object_that_another_can_replace_has_an_identity() {
    let is_object = |shape: &Shape| match shape.kind {
        Kind::Enum(..) => shape.inner.iter().any(|variant| matches!(variant.kind, Kind::Struct(..))),
        kind => matches!(kind, Kind::Struct(..)),
    };
    let shapes = rewritten();
    let needed = parts(&shapes).into_iter().filter_map(|(_, name, part)| match part.kind {
        Kind::Optional if is_object(&part.inner[0]) => Some(name.to_owned()),
        Kind::Map if is_object(&part.inner[0]) => Some(format!("{name}/*")),
        _ => None,
    });
    let lacking: BTreeSet<_> = needed.filter(|name| IDENTITIES.iter().all(|(row, _)| row != name)).collect();
    assert!(lacking.is_empty(), "src/store/unknown/identity.rs lacks {lacking:?}");
}
