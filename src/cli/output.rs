//! `--output`: text for people, or one document for a program.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// For people, or for programs
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
}

impl Output {
    pub fn is_text(self) -> bool {
        self.output == Format::Text
    }

    pub fn print<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let rendered = match self.output {
            Format::Text => text(value),
            Format::Json => serde_json::to_string_pretty(value)?,
            Format::Yaml => format!("---\n{}", serde_saphyr::to_string(value)?),
        };
        writeln!(std::io::stdout(), "{}", rendered.trim_end()).ok();
        Ok(())
    }
}
