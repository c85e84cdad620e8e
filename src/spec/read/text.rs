//! Decodes a spec file's bytes into text for the YAML parser.

use serde::de::IgnoredAny;

use crate::spec::{Result, SpecError};

pub(super) const MAX_BYTES: usize = 1 << 20;

/// Decodes UTF-8, or the UTF-16 that Windows PowerShell writes when output is redirected.
pub(super) fn decode(bytes: &[u8]) -> Result<String> {
    if bytes.len() > MAX_BYTES {
        return Err(SpecError::new("is larger than 1 MiB", "give a file that holds just the cluster's spec"));
    }
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    if text.contains('\0') {
        return Err(not_text("contains NUL bytes, so it is not text"));
    }
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    Ok(if serde_json::from_str::<IgnoredAny>(&text).is_ok() { json_as_yaml(&text) } else { text })
}

/// Makes JSON valid YAML, by escaping the few characters that only JSON allows unescaped in a string.
fn json_as_yaml(json: &str) -> String {
    let mut yaml = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7F}'..='\u{9F}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}' => {
                yaml += &format!("\\u{:04X}", u32::from(c));
            }
            _ => yaml.push(c),
        }
    }
    yaml
}

fn utf8(bytes: &[u8]) -> Result<String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = 1 + bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count();
        not_text("is not valid UTF-8").on_line(line)
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let text: Option<String> = char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect();
    text.filter(|_| odd_byte.is_empty()).ok_or_else(|| not_text("is not valid UTF-16"))
}

fn not_text(cause: &str) -> SpecError {
    SpecError::new(cause, "save the file as YAML or JSON in UTF-8")
}
