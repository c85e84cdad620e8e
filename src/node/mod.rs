//! What a warden holds of its own node: the member, the certificates, the connections and the jobs.

mod announcement;
mod backups;
pub mod certificates;
mod connections;
#[cfg(feature = "test-support")]
pub mod crash_point;
mod draft;
mod drill;
mod fetch;
mod holdings;
mod host;
mod inputs;
mod jobs;
mod monitor;
mod mount;
pub mod new_epoch;
pub mod preflight;
mod startup;
mod systems;
mod task;
mod wal_dir;
mod work_dir;

pub use self::connections::Connections;
pub use self::holdings::{Holding, Places, destination_folder};
pub use self::host::Host;
pub use self::inputs::{Inputs, Options};
pub use self::jobs::Snapshot;
pub use self::monitor::{Exit, ProcessMonitor};
pub use self::systems::Systems;
pub use self::task::{Task, on_thread};
