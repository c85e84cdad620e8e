//! `doctor`: checks this node and its cluster as a warden would see them, whether or not one is running.
//! [`examine`] gathers the facts and changes nothing. [`diagnose`] judges them and does no I/O.

mod diagnose;
mod dials;
mod examine;

use serde::Serialize;

pub use self::diagnose::diagnose;
pub use self::examine::{FromWarden, examine};

/// One result of a check. Its JSON form is a public interface.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub result: Grade,
    pub message: String,
    pub fix: Option<String>,
}

/// The checks, in the order in which they are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Check {
    Warden,
    Certificates,
    Ports,
    Peers,
    Auth,
    Clock,
    Fsync,
    Disk,
    Quota,
    Versions,
    Tolerance,
    Backups,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Grade {
    Ok,
    /// The check could not be made.
    Unknown,
    Warning,
    Failed,
}
