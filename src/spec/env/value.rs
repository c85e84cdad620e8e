//! The values of settings, as Go reads them.

use std::ops::RangeInclusive;

/// The smallest quota, in bytes. An empty database with the wardens' records would exceed a smaller one.
const MIN_QUOTA: i64 = 1_000_000;

/// Go's names for the cipher suites, without their `TLS_`.
const CIPHER_SUITES: [&str; 27] = [
    "AES_128_GCM_SHA256",
    "AES_256_GCM_SHA384",
    "CHACHA20_POLY1305_SHA256",
    "ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "ECDHE_ECDSA_WITH_RC4_128_SHA",
    "ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
    "ECDHE_RSA_WITH_RC4_128_SHA",
    "RSA_WITH_3DES_EDE_CBC_SHA",
    "RSA_WITH_AES_128_CBC_SHA",
    "RSA_WITH_AES_128_CBC_SHA256",
    "RSA_WITH_AES_128_GCM_SHA256",
    "RSA_WITH_AES_256_CBC_SHA",
    "RSA_WITH_AES_256_GCM_SHA384",
    "RSA_WITH_RC4_128_SHA",
];

/// The kind of value that a setting takes.
#[derive(Debug)]
pub enum Kind {
    Text,
    Boolean,
    Number(RangeInclusive<i64>),
    Duration,
    OneOf(&'static [&'static str]),
    /// A number of hours or revisions, or a duration.
    Retention,
    /// A number of bytes: 0 means the default, and a negative number no quota.
    Quota,
    CipherSuites,
    Origins,
    Gates(&'static [&'static [&'static str]]),
    GoMemory,
}

impl Kind {
    pub fn takes(&self, value: &str) -> bool {
        match self {
            Self::Text => true,
            Self::Boolean => is_boolean(value),
            Self::Number(range) => integer(value).is_some_and(|number| range.contains(&number)),
            Self::Duration => is_duration(value),
            Self::OneOf(words) => words.contains(&value),
            Self::Retention => value.parse::<u32>().is_ok() || is_duration(value),
            Self::Quota => integer(value).is_some_and(|bytes| !(1..MIN_QUOTA).contains(&bytes)),
            Self::CipherSuites => value
                .split(',')
                .all(|suite| suite.strip_prefix("TLS_").is_some_and(|suite| CIPHER_SUITES.contains(&suite))),
            Self::Origins => value.split(',').all(|origin| origin == "*" || origin.contains("://")),
            Self::Gates(gates) => value.split_terminator(',').all(|entry| {
                entry.split_once('=').is_some_and(|(gate, state)| {
                    gates.iter().any(|gates| gates.contains(&gate.trim())) && is_boolean(state.trim())
                })
            }),
            Self::GoMemory => {
                let count =
                    ["KiB", "MiB", "GiB", "TiB", "B"].iter().find_map(|unit| value.strip_suffix(unit));
                value == "off" || count.unwrap_or(value).parse::<u64>().is_ok()
            }
        }
    }

    /// Describes the valid values, as a phrase that follows "write".
    pub fn expected(&self) -> String {
        match self {
            Self::Text => "any text".into(),
            Self::Boolean => "true or false".into(),
            Self::Number(range) if *range.end() == i64::MAX => {
                format!("a whole number from {}, with no unit", range.start())
            }
            Self::Number(range) => format!("a whole number from {} to {}", range.start(), range.end()),
            Self::Duration => "a duration in ms, s, m or h, such as 500ms or 1h30m".into(),
            Self::OneOf(words) => words.join(" or "),
            Self::Retention => "a whole number, or a duration in s, m or h".into(),
            Self::Quota => format!("a number of bytes from {MIN_QUOTA}, with no unit: 8589934592 is 8 GiB"),
            Self::CipherSuites => {
                "Go's names, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, with only commas between".into()
            }
            Self::Gates(gates) => {
                format!("GATE=true or GATE=false, for any of {}", gates.concat().join(", "))
            }
            Self::Origins => "* or URLs such as https://example.com:443, with only commas between".into(),
            Self::GoMemory => "a whole number of B, KiB, MiB, GiB or TiB, such as 2GiB".into(),
        }
    }
}

fn is_boolean(text: &str) -> bool {
    ["1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE"].contains(&text)
}

/// Parses an integer as Go's flags do: a leading `0x` is hexadecimal, and a leading `0` octal.
pub fn integer(text: &str) -> Option<i64> {
    match (text.strip_prefix("0x"), text.strip_prefix('0')) {
        (Some(digits), _) => i64::from_str_radix(digits, 16).ok(),
        (None, Some(_)) => i64::from_str_radix(text, 8).ok(),
        (None, None) => text.parse().ok(),
    }
}

fn is_duration(text: &str) -> bool {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let numbers = text.split(|c| !is_numeric(c)).filter(|number| !number.is_empty());
    let mut units = text.split(is_numeric).filter(|unit| !unit.is_empty());
    let alternates = text.starts_with(is_numeric) && !text.ends_with(is_numeric);
    text == "0"
        || (alternates
            && numbers.map(str::parse::<f64>).all(|number| number.is_ok())
            && units.all(|unit| ["ns", "us", "µs", "ms", "s", "m", "h"].contains(&unit)))
}
