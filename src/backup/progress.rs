//! The progress bar and Ctrl-C, for a copy that runs at a terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

const TEMPLATE: &str = "{msg} [{wide_bar}] {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}";

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Whether a copy shows a progress bar, and whether a signal interrupts it.
#[derive(Default)]
pub struct Progress {
    label: Option<&'static str>,
    interrupted: Option<Arc<AtomicBool>>,
}

impl Progress {
    pub fn hidden() -> Self {
        Self::default()
    }

    /// A bar on standard error, if that is a terminal.
    pub fn shown(label: &'static str) -> Self {
        Self { label: Some(label), interrupted: None }
    }

    /// Makes a signal end the copy, which then clears its draft away. A second signal ends the program.
    pub fn catching_signals(self) -> std::io::Result<Self> {
        let interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        Ok(Self { interrupted: Some(interrupted), ..self })
    }

    pub(super) fn bar(&self, size: u64) -> ProgressBar {
        let (Some(label), Ok(style)) = (self.label, ProgressStyle::with_template(TEMPLATE)) else {
            return ProgressBar::hidden();
        };
        let bar = ProgressBar::new(size).with_style(style.progress_chars("=> "));
        bar.with_message(label).with_finish(ProgressFinish::AndClear)
    }

    pub(super) async fn interruption(&self) -> Interrupted {
        let Some(interrupted) = &self.interrupted else { return std::future::pending().await };
        while !interrupted.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Interrupted
    }
}
