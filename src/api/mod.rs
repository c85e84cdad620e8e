//! How commands, probes and other wardens reach a warden: the control socket and the warden port.

pub mod control;
mod diagnostics;
mod handle;
mod metrics;
mod port;
mod request;
pub mod spec_file;
pub mod status;

pub use self::diagnostics::{Diagnostics, LogTail, hide_values};
pub use self::handle::{Handle, Pending};
pub use self::port::{DIAGNOSTICS_ROUTE, JOURNAL_ROUTE, Port, STOP_ROUTE};
pub use self::request::{Briefing, Done, RecoveryAnswer, RecoveryAsk, Reply, Request};
