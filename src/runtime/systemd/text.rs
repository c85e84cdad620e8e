//! Quoting and escaping for systemd's unit files and environment files.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Quotes one word of a setting in a unit file. `$` means nothing there, outside a command that expands it.
pub fn word(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '%' => "%%".into(),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// The path as text, if it has no control character. The settings that take paths have no escape for one.
pub fn path(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(|c: char| c.is_ascii_control()));
    text.with_context(|| {
        format!("a systemd unit cannot name {path:?}; use a UTF-8 path with no control character")
    })
}

/// The path as text, if systemd accepts it as a program's.
pub fn program(program: &Path) -> Result<&str> {
    let text = path(program)?;
    let is_plain = !text.contains(['"', '\'', '\\']);
    ensure!(is_plain, "systemd runs no program with a quote or a backslash in its path; move {text}");
    Ok(text)
}

/// One line of an `EnvironmentFile`, whose rules are the shell's.
pub fn assignment(name: &str, value: &str) -> String {
    let escaped = value.chars().flat_map(|c| "\"\\`$".contains(c).then_some('\\').into_iter().chain([c]));
    format!("{name}=\"{}\"\n", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_systemd_would_misread_is_refused() {
        assert!(path(Path::new("/data\nUser=root")).is_err());
        assert!(program(Path::new("/it's/etcd")).is_err());
        assert!(program(Path::new("/100% $a b/etcd")).is_ok());
    }

    proptest::proptest! {
        #[test]
        fn no_word_leaves_its_line_or_its_quotes(text in r#"(?s)([\\"%\n\r]|.)*"#) {
            let rest = word(&text).replace(r"\\", "").replace("\\\"", "").replace("%%", "");
            proptest::prop_assert!(!rest.contains(['\n', '\r', '%']) && rest.matches('"').count() == 2);
        }
    }
}
