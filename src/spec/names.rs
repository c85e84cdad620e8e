//! Kubernetes' rules for names and labels.

use super::error::{Result, SpecError, require};

/// The longest cluster name. It leaves room for the `-0000` of a member's name in a DNS label.
const MAX_CLUSTER_NAME: usize = 58;
const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

/// Reads a node label written as `K=V`, `K=` or `K`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    let (key, value) = (key.trim(), value.trim());
    check_label(key, value).map_err(SpecError::into_one_line)?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn parse_cluster_name(text: &str) -> Result<String, String> {
    check_cluster_name(text).map(|()| text.into()).map_err(SpecError::into_one_line)
}

pub fn parse_namespace(text: &str) -> Result<String, String> {
    let fix = "use up to 63 lower-case letters, digits and inner '-'";
    let checked = require(text.len() <= MAX_LABEL && is_dns_word(text), text, "a namespace", fix);
    checked.map(|()| text.into()).map_err(SpecError::into_one_line)
}

pub(super) fn check_label(key: &str, value: &str) -> Result<()> {
    check_label_key(key)?;
    check_label_value(value)
}

pub(super) fn check_label_key(key: &str) -> Result<()> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(key),
    };
    let fix =
        "use up to 63 letters, digits and inner '-', '_' or '.', after an optional prefix like example.com/";
    require(valid, key, "a valid key", fix)
}

pub(super) fn check_label_value(value: &str) -> Result<()> {
    let fix = "use up to 63 letters, digits and inner '-', '_' or '.'";
    require(value.is_empty() || is_label_word(value), value, "a valid value", fix)
}

pub(super) fn check_cluster_name(name: &str) -> Result<()> {
    let fix = format!("use up to {MAX_CLUSTER_NAME} lower-case letters, digits and inner '-'");
    require(name.len() <= MAX_CLUSTER_NAME && is_dns_word(name), name, "a valid cluster name", &fix)
}

/// Checks a secret's name. It becomes a folder's name, so this also keeps it inside the secrets directory.
pub(super) fn check_secret_name(name: &str) -> Result<()> {
    let expected = if name.contains('/') { "a secret's name but a path" } else { "a valid secret name" };
    let fix = "give the name alone, in lower-case letters, digits and inner '-' or '.'";
    require(is_subdomain(name), name, expected, fix)
}

pub(super) fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN && text.split('.').all(is_dns_word)
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, "-") && !text.contains(char::is_uppercase)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_word(text, "-_.")
}

/// Letters and digits, with `inner` characters allowed except at the ends.
fn is_word(text: &str, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && is_made_of(text, inner)
}

pub(super) fn is_made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_may_have_no_value() {
        assert_eq!(parse_label("zone=a"), Ok(("zone".into(), "a".into())));
        assert_eq!(parse_label("example.com/master="), Ok(("example.com/master".into(), String::new())));
        assert_eq!(parse_label("master"), parse_label("master="));
    }

    #[test]
    fn labels_follow_kubernetes_rules() {
        for text in ["", "=a", "a=b=c", "a/b/c", "Example.com/a", "-a", "a=b c", "/a", &"a".repeat(64)] {
            assert!(parse_label(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_secret_name_cannot_leave_its_directory() {
        for name in ["", ".", "..", "../peer", "/peer", "a/b", "a\0"] {
            assert!(check_secret_name(name).is_err(), "{name}");
        }
    }
}
