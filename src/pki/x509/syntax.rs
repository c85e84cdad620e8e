//! Finds certificates that Go cannot parse.
//! One of them in a bundle keeps etcd from starting, even if it signed nothing.

use std::collections::BTreeSet;

use x509_parser::asn1_rs::{Any, Tag};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Extension};

use super::key::{ELLIPTIC_CURVE, RSA};
use super::{KeyKind, Name, NameConstraints, PublicKey};

/// The extensions that Go reads, and whether each may be critical.
const KNOWN: [(&str, &str, bool); 13] = [
    ("2.5.29.14", "subjectKeyIdentifier", false),
    ("2.5.29.15", "keyUsage", true),
    ("2.5.29.17", "subjectAltName", true),
    ("2.5.29.19", "basicConstraints", true),
    ("2.5.29.30", "nameConstraints", true),
    ("2.5.29.31", "crlDistributionPoints", true),
    ("2.5.29.32", "certificatePolicies", true),
    ("2.5.29.33", "policyMappings", true),
    ("2.5.29.35", "authorityKeyIdentifier", false),
    ("2.5.29.36", "policyConstraints", true),
    ("2.5.29.37", "extendedKeyUsage", true),
    ("2.5.29.54", "inhibitAnyPolicy", true),
    ("1.3.6.1.5.5.7.1.1", "authorityInfoAccess", false),
];
const UNCOMPRESSED_POINT: u8 = 4;

fn known(extension: &X509Extension) -> Option<(&'static str, bool)> {
    let oid = extension.oid.to_id_string();
    KNOWN.iter().find(|(known, ..)| *known == oid).map(|(_, name, may_be_critical)| (*name, *may_be_critical))
}

/// Why Go cannot parse the certificate, as a phrase that follows its name.
pub fn syntax_fault(x509: &X509Certificate) -> Option<String> {
    let mut attributes = x509.subject().iter_attributes().chain(x509.issuer().iter_attributes());
    let mut seen = BTreeSet::new();
    if x509.raw_serial().first().is_some_and(|byte| *byte >= 0x80) {
        Some("has a negative serial number".into())
    } else if x509.signature_algorithm != x509.tbs_certificate.signature {
        Some("names two different signature algorithms".into())
    } else if !attributes.all(|attribute| is_text(attribute.attr_value())) {
        Some("has a subject or issuer with a character that its kind of string does not allow".into())
    } else if let Some(twin) = x509.iter_extensions().find(|it| !seen.insert(it.oid.to_id_string())) {
        Some(format!("has the extension {} twice", twin.oid.to_id_string()))
    } else {
        key_fault(x509).map(String::from).or_else(|| x509.iter_extensions().find_map(extension_fault))
    }
}

fn key_fault(x509: &X509Certificate) -> Option<&'static str> {
    let info = x509.public_key();
    match info.algorithm.algorithm.to_id_string().as_str() {
        RSA if info.algorithm.parameters.as_ref().is_none_or(|it| it.header.tag() != Tag::Null) => {
            Some("has an RSA key without its NULL parameters")
        }
        ELLIPTIC_CURVE if PublicKey::of(info).kind == KeyKind::Unknown => {
            Some("has a key on a curve that is not named as P-224, P-256, P-384 or P-521")
        }
        ELLIPTIC_CURVE if info.subject_public_key.data.first() != Some(&UNCOMPRESSED_POINT) => {
            Some("has a key in compressed form")
        }
        _ => None,
    }
}

fn extension_fault(extension: &X509Extension) -> Option<String> {
    let (name, may_be_critical) = known(extension)?;
    let is_well_formed = match extension.parsed_extension() {
        // Go reads less of these than the parser here does.
        ParsedExtension::ParseError { .. } => matches!(name, "crlDistributionPoints" | "authorityInfoAccess"),
        ParsedExtension::SubjectAlternativeName(it) => {
            it.general_names.iter().filter_map(Name::of).all(|name| name.is_well_formed())
        }
        ParsedExtension::NameConstraints(it) => NameConstraints::of(it).is_well_formed(),
        ParsedExtension::CertificatePolicies(all) => {
            all.iter().map(|it| it.policy_id.as_bytes()).collect::<BTreeSet<_>>().len() == all.len()
        }
        _ => true,
    };
    if extension.critical && !may_be_critical {
        return Some(format!("marks {name} as critical"));
    }
    (!is_well_formed).then(|| format!("has a malformed {name}"))
}

fn is_text(value: &Any) -> bool {
    let all =
        |marks: &[u8], holds: fn(&u8) -> bool| value.data.iter().all(|it| holds(it) || marks.contains(it));
    match value.header.tag() {
        Tag::Utf8String => str::from_utf8(value.data).is_ok(),
        Tag::PrintableString => all(b" '()+,-./:=?*&", u8::is_ascii_alphanumeric),
        Tag::NumericString => all(b" ", u8::is_ascii_digit),
        Tag::Ia5String => value.data.is_ascii(),
        Tag::BmpString => value.data.len().is_multiple_of(2),
        tag => tag == Tag::T61String,
    }
}

/// The name or OID of a critical extension that Go does not understand.
/// Go parses such a certificate, but takes it into no chain.
pub fn unknown_critical_extension(x509: &X509Certificate) -> Option<String> {
    x509.iter_extensions().filter(|extension| extension.critical).find_map(|extension| {
        let Some((name, _)) = known(extension) else { return Some(extension.oid.to_id_string()) };
        let is_understood = match extension.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(it) => {
                it.general_names.iter().any(|it| Name::of(it).is_some())
            }
            ParsedExtension::NameConstraints(it) => !NameConstraints::of(it).has_unknown_kind,
            // A limit that cannot be read must not pass for none.
            ParsedExtension::ParseError { .. } => name == "crlDistributionPoints",
            _ => true,
        };
        (!is_understood).then(|| name.into())
    })
}
