//! What a long command shows on standard error: a line for each state, and signs of life in between.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// How often an unchanged state is repeated to a log or a pipe, where there is no spinner.
const REPEAT_EVERY: Duration = Duration::from_secs(30);
const SPIN_EVERY: Duration = Duration::from_millis(200);

pub struct Ticker {
    began: Instant,
    shown: Option<(String, Instant)>,
    /// It draws itself only on a terminal.
    spinner: ProgressBar,
}

impl Ticker {
    pub fn begin() -> Self {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if let Ok(style) = ProgressStyle::with_template("{elapsed:>6}  {spinner} {wide_msg}") {
            spinner.set_style(style.tick_chars(r"-\|/ "));
        }
        Self { began: Instant::now(), shown: None, spinner }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Shows text beside the spinner: only on a terminal, and it is cleared afterwards.
    pub fn hint(&self, text: &'static str) {
        self.spinner.set_message(text);
        self.spin();
    }

    /// Prints a line for `state`, if it is new or due to be repeated.
    pub fn show(&mut self, state: &str) {
        let is_due_again = |at: &Instant| self.spinner.is_hidden() && at.elapsed() >= REPEAT_EVERY;
        if self.shown.as_ref().is_some_and(|(shown, at)| shown == state && !is_due_again(at)) {
            return;
        }
        let line = format!("{:5.1}s  {}", self.elapsed().as_secs_f32(), state.replace('\n', "\n        "));
        self.spinner.suspend(|| writeln!(std::io::stderr(), "{line}").ok());
        self.shown = Some((state.into(), Instant::now()));
        self.spin();
    }

    fn spin(&self) {
        if !self.spinner.is_hidden() {
            self.spinner.enable_steady_tick(SPIN_EVERY);
        }
    }
}
