//! The quorum, membership and disruption rules, each on the smallest cluster that shows it.
//! `scripts/mutants` checks that no part of a rule can change unnoticed.

pub mod case;
mod defragmenting;
mod gateways;
mod healing;
mod joining;
mod nodes;
mod pair;
mod provenance;
mod quorum;
mod removing;
mod requests;
mod restarting;
mod scaling;
mod settings;
