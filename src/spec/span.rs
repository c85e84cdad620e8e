//! Durations in messages.

use std::fmt;
use std::time::Duration;

/// A duration, displayed as a person says it: in two units at most.
pub struct Span(pub Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to_nearest = |step: u64| {
            let seconds = self.0.saturating_add(Duration::from_secs(step) / 2).as_secs();
            humantime::format_duration(Duration::from_secs(seconds / step * step))
        };
        match self.0.as_secs() {
            0 => write!(f, "{}ms", self.0.as_millis()),
            1..10 => write!(f, "{}s", (self.0.as_secs_f64() * 10.0).round() / 10.0),
            10..3600 => to_nearest(1).fmt(f),
            3600..172_800 => to_nearest(if self.0 < Duration::from_hours(24) { 60 } else { 3600 }).fmt(f),
            seconds => write!(f, "{} days", seconds / 86_400),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_rounded_to_what_a_person_would_say() {
        for (exact, said) in [
            ("100ms 7us", "100ms"),
            ("1500ms", "1.5s"),
            ("2s", "2s"),
            ("43s 869ms 24us 143ns", "44s"),
            ("59m 59s 900ms", "1h"),
            ("3h 4m 5s", "3h 4m"),
            ("3650days", "3650 days"),
        ] {
            assert_eq!(Span(humantime::parse_duration(exact).unwrap()).to_string(), said);
        }
    }
}
