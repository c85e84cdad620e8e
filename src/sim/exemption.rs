//! The cases in which a promise need not hold. Each is counted, and is in the manual's "What is not covered".

use std::collections::BTreeSet;

use strum::{EnumIter, EnumMessage, IntoEnumIterator, IntoStaticStr, VariantNames};

/// A case in which a promise need not hold. The message is the case's heading in `docs/safety.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, EnumMessage, IntoStaticStr, VariantNames)]
pub enum Exemption {
    #[strum(message = "The inherent pauses")]
    InherentPause,
    #[strum(message = "The loss of a majority's data")]
    MajorityLost,
    #[strum(message = "One of two voters that loses its data at a bad moment")]
    RefillUnsafe,
    #[strum(message = "A second voter that is cleared and then never starts")]
    SecondVoterLost,
    #[strum(message = "An add that is on its way for longer than `replaceAfter`")]
    LateAdd,
    #[strum(message = "A power cut in the instant of a removal")]
    RemovalUnheard,
    #[strum(message = "The loss of every member that was to stay, while several removals are recorded")]
    OnlyLeaversLeft,
    #[strum(message = "A member that runs on deleted files and cannot be replaced")]
    RunsWithoutFiles,
    #[strum(message = "A member that has served nobody on new settings for `replaceAfter`")]
    PutBackAnyway,
    #[strum(message = "A NOSPACE alarm that the wardens cannot lift")]
    AlarmLeft,
    #[strum(message = "Nodes that `--assume-down` names and that are not down")]
    NotDown,
    #[strum(message = "An `adopt` or `release` that is refused")]
    MigrationRefused,
    #[strum(message = "The loss of the node that leads a `restore` or `recover`")]
    RecoveryAbandoned,
    #[strum(message = "A node that is reimaged in the middle of a change of CA")]
    ReimagedInRotation,
    #[strum(message = "A state directory that only a newer release reads")]
    StateTooNew,
}

impl Exemption {
    pub fn when(self, applies: bool) -> Option<Self> {
        applies.then_some(self)
    }
}

#[test]
fn the_manual_lists_each_exemption_and_marks_what_else_it_lists() {
    let manual = include_str!("../../docs/safety.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("What is not covered")).unwrap();
    let (simulated, _) = section.split_once("The simulation does not produce these").unwrap();
    let headings = simulated.split("\n- **").skip(1).filter_map(|item| Some(item.split_once("**")?.0));
    let listed: BTreeSet<_> = headings.map(|heading| heading.trim_end_matches('.')).collect();
    assert_eq!(listed, Exemption::iter().filter_map(|it| it.get_message()).collect());
}
