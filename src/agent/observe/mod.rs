//! Finding out how things stand. Nothing here changes anything.

mod preflight;
mod survey;
mod targets;
mod vitals;

pub use preflight::{Reach, obstacle};
pub use survey::{Survey, Surveyor};
pub use targets::Targets;
pub use vitals::Vitals;
