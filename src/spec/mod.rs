//! The `EtcdCluster` spec: its types, the reader, validation and the placement rules.
//!
//! A spec arrives in two ways. One that a person wrote goes through [`read_file`], which accepts any
//! notation but no misspelling. A stored one goes through `Deserialize`, which skips unknown fields
//! because a neighbouring release may have written it. The store puts them back when it rewrites the spec.

mod affinity;
mod archive;
mod backup;
mod check;
mod diff;
mod env;
mod error;
mod location;
mod maintenance;
mod merge;
mod names;
mod placement;
mod pod;
mod read;
mod span;
mod taint;
mod transport;
mod types;
mod upgrade;
mod version;

#[cfg(test)]
mod properties;

pub use affinity::{Affinity, NodeAffinity, NodeSelector, Requirement, Term};
pub use archive::{ArchiveSource, Pins, archive_name, pinned, read_sha256sums, this_architecture};
pub use backup::{
    Backup, DRILL_INTERVAL, ENCRYPTED_SUFFIX, Encryption, IDENTITY_KEY, Retention, parse_recipient,
};
pub use check::parse_repository;
pub use diff::{Change, diff, losses};
pub use env::{flag_of, spelt_for, variable_of};
use error::Result;
pub use error::SpecError;
pub use location::{Abs, Gcs, Location, Provider, S3, check_endpoint};
pub use maintenance::{Bytes, Defrag};
pub use merge::merge;
pub use names::{parse_cluster_name, parse_label, parse_namespace};
pub use placement::{eviction, misfit};
pub use pod::{EnvVar, Pod, Resources, quantity};
pub use read::{Reading, read_bytes, read_file, read_form_of_bytes, read_form_of_file};
pub use span::Span;
pub use taint::{Taint, TaintEffect, Toleration, TolerationOperator};
pub use transport::{Security, Transport};
pub use types::{EtcdCluster, Healing, SecretNames, SelfHosted, Spec, Tls};
pub use upgrade::Upgrade;
pub use version::{Version, VersionReq};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
