//! Whether a member that does not serve is making progress, to tell a slow start from a hang.

use std::time::{Duration, Instant};

const SAMPLE_EVERY: Duration = Duration::from_secs(3);
const MIN_PATIENCE: Duration = Duration::from_secs(10);
/// The least I/O that counts as progress, in bytes a second.
/// An etcd that only waits touches a page or two, and the slowest disk gives it a hundred.
const MIN_WORK: u64 = 64 << 10;
/// The read speed of a slow disk, in bytes a second.
/// Not every runtime can see etcd read its database, so it gets the time that this takes.
const SLOW_READ: u64 = 4 << 20;

/// The signs of progress at one moment.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// The bytes that the process has read, written and paged in, where the runtime can tell.
    pub work: Option<u64>,
    pub applied: Option<u64>,
    /// The size of all its files, which grow while it is sent a snapshot.
    pub files: u64,
    pub database: u64,
}

/// How long a member has shown no sign of progress.
#[derive(Default)]
pub struct StartupProgress {
    last: Option<(Sample, Instant)>,
    idle_for: Duration,
}

impl StartupProgress {
    pub fn is_stalled(&mut self, now: Instant, sample: impl FnOnce() -> Sample) -> bool {
        let elapsed = self.last.map(|(_, at)| now.saturating_duration_since(at));
        if elapsed.is_none_or(|elapsed| elapsed >= SAMPLE_EVERY) {
            let sample = sample();
            self.idle_for = match self.last.replace((sample, now)).zip(elapsed) {
                Some(((before, _), elapsed)) if !sample.is_beyond(&before, elapsed) => {
                    self.idle_for + elapsed
                }
                _ => Duration::ZERO,
            };
        }
        let time_to_read = Duration::from_secs(self.last.map_or(0, |(last, _)| last.database) / SLOW_READ);
        self.idle_for >= MIN_PATIENCE + time_to_read
    }
}

impl Sample {
    fn is_beyond(&self, before: &Self, elapsed: Duration) -> bool {
        let work = self.work.zip(before.work).map_or(0, |(now, then)| now.abs_diff(then));
        let has_applied = self.applied.zip(before.applied).is_some_and(|(now, then)| now > then);
        work >= MIN_WORK.saturating_mul(elapsed.as_secs()) || has_applied || self.files != before.files
    }
}

#[test]
fn a_member_is_stalled_only_without_any_sign_of_progress_and_a_large_one_gets_longer() {
    let stalls_after = |sample: fn(u64) -> Sample| {
        let (began, mut startup) = (Instant::now(), StartupProgress::default());
        (0..3600).find(|second| startup.is_stalled(began + Duration::from_secs(*second), || sample(*second)))
    };
    assert_eq!(stalls_after(|_| Sample::default()), Some(12));
    assert_eq!(stalls_after(|second| Sample { work: Some(second << 12), ..Sample::default() }), Some(12));
    assert_eq!(stalls_after(|_| Sample { database: 2 << 30, ..Sample::default() }), Some(522));
    assert_eq!(stalls_after(|second| Sample { work: Some(second << 17), ..Sample::default() }), None);
    assert_eq!(stalls_after(|second| Sample { applied: Some(second), ..Sample::default() }), None);
    assert_eq!(stalls_after(|second| Sample { files: second, ..Sample::default() }), None);
}
