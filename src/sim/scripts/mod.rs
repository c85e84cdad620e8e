//! Scenarios that are written out event by event, with the verbs of [`super::script`].

mod adopt;
mod bad_days;
mod choices;
mod clients;
mod exemptions;
mod late_adds;
mod maintenance;
mod releases;
mod rollout;
mod tls;
mod traps;
