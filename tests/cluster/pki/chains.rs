//! Chains of certificates from openssl, each with a few of the oddities that real CAs produce.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use fastrand::Rng;

use self::Place::*;
use crate::harness::judge;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Root,
    Upper,
    Lower,
    Leaf,
    /// In the bundle, and the issuer of nothing.
    Bystander,
}

/// An extension in openssl's syntax, or `key=`, `serial=` or `digest=`. `HOST` stands for the member's address.
pub type Oddity = (Place, &'static str);

const ANYWHERE: &[&str] = &[
    "key=rsa",
    "key=P-384",
    "key=P-521",
    "key=ed25519",
    "key=brainpoolP256r1",
    "serial=-5",
    "serial=0",
    "digest=sha1",
    "digest=sha384",
    "basicConstraints=critical,CA:TRUE",
    "basicConstraints=critical,CA:TRUE,pathlen:0",
    "basicConstraints=critical,CA:TRUE,pathlen:1",
    "basicConstraints=CA:FALSE",
    "keyUsage=critical,digitalSignature",
    "keyUsage=critical,keyCertSign",
    "extendedKeyUsage=serverAuth",
    "extendedKeyUsage=clientAuth",
    "extendedKeyUsage=critical,serverAuth,clientAuth",
    "extendedKeyUsage=anyExtendedKeyUsage",
    "extendedKeyUsage=1.2.3.4",
    "1.2.3.4=critical,ASN1:NULL",
    "1.2.3.4=ASN1:NULL",
    "issuerAltName=critical,DNS:example.com",
    "subjectKeyIdentifier=critical,hash",
    "authorityInfoAccess=critical,OCSP;URI:http://ocsp.example.com",
    "crlDistributionPoints=critical,URI:http://example.com/crl",
    "certificatePolicies=critical,1.2.3.1",
    "certificatePolicies=1.2.3.2",
    "certificatePolicies=2.5.29.32.0",
    "policyConstraints=critical,requireExplicitPolicy:0",
    "policyConstraints=requireExplicitPolicy:2,inhibitPolicyMapping:0",
    "policyMappings=critical,1.2.3.1:1.2.3.2",
    "inhibitAnyPolicy=critical,0",
    "nameConstraints=critical,permitted;email:example.com",
    "nameConstraints=critical,excluded;email:etcd@example.com",
    "nameConstraints=critical,permitted;DNS:example.com",
    "nameConstraints=permitted;DNS:.example.org",
    "nameConstraints=critical,excluded;DNS:a.example.com",
    "nameConstraints=critical,permitted;IP:127.0.0.0/255.0.0.0",
    "nameConstraints=critical,permitted;IP:192.0.2.0/255.255.255.0",
    "nameConstraints=permitted;IP:127.0.0.0/255.0.255.0",
    "nameConstraints=critical,permitted;URI:.example.com",
    "nameConstraints=critical,permitted;RID:1.2.3.4",
    "nameConstraints=permitted;RID:1.2.3.4",
    "subjectAltName=IP:HOST,IP:127.0.0.1,DNS:*.example.com,email:etcd@example.com",
    "subjectAltName=critical,IP:HOST,IP:127.0.0.1,URI:spiffe://a.example.com/etcd,DNS:example.org",
    "subjectAltName=DNS:HOST,IP:127.0.0.1",
];

/// Those that once were misjudged, and those that take several oddities to mean anything.
pub const KNOWN: &[&[Oddity]] = &[
    &[],
    &[(Root, "extendedKeyUsage=serverAuth")],
    &[(Root, "1.2.3.4=critical,ASN1:NULL")],
    &[(Bystander, "serial=-5")],
    &[(Bystander, "key=brainpoolP256r1")],
    &[(Bystander, "1.2.3.4=critical,ASN1:NULL")],
    &[(Leaf, "basicConstraints=critical,CA:TRUE")],
    &[(Leaf, "extendedKeyUsage=anyExtendedKeyUsage")],
    &[(Leaf, "certificatePolicies=critical,1.2.3.1")],
    &[(Leaf, "key=P-521")],
    &[(Root, "key=P-521")],
    &[(Root, "key=P-521"), (Leaf, "digest=sha512")],
    &[(Root, "nameConstraints=critical,permitted;email:example.com"), (Leaf, WITH_EMAIL)],
    &[(Root, "nameConstraints=critical,permitted;email:example.org"), (Leaf, WITH_EMAIL)],
    &[(Root, "nameConstraints=critical,excluded;DNS:a.example.com"), (Leaf, WITH_EMAIL)],
    &[(Root, "basicConstraints=critical,CA:TRUE,pathlen:0"), (Lower, "key=rsa")],
    &[(Lower, REQUIRES_POLICY), (Lower, POLICY_1), (Leaf, POLICY_1)],
    &[(Lower, REQUIRES_POLICY), (Lower, POLICY_1), (Leaf, POLICY_2)],
    &[(Lower, REQUIRES_POLICY), (Lower, POLICY_1), (Lower, MAPS_1_TO_2), (Leaf, POLICY_2)],
];
const WITH_EMAIL: &str = "subjectAltName=IP:HOST,IP:127.0.0.1,DNS:*.example.com,email:etcd@example.com";
const REQUIRES_POLICY: &str = "policyConstraints=critical,requireExplicitPolicy:0";
const POLICY_1: &str = "certificatePolicies=1.2.3.1";
const POLICY_2: &str = "certificatePolicies=1.2.3.2";
const MAPS_1_TO_2: &str = "policyMappings=1.2.3.1:1.2.3.2";

pub fn draw(seed: u64) -> Vec<Oddity> {
    let mut rng = Rng::with_seed(seed);
    let places = [Root, Root, Upper, Lower, Leaf, Leaf, Bystander];
    let count = rng.usize(1..=4);
    (0..count).map(|_| (places[rng.usize(..places.len())], ANYWHERE[rng.usize(..ANYWHERE.len())])).collect()
}

/// Writes `tls.crt`, `tls.key` and `ca.crt`. Only those intermediates and bystanders are made that are odd.
pub fn write(dir: &Path, host: &str, oddities: &[Oddity]) -> Result<()> {
    fs::write(dir.join("empty.cnf"), "[req]\ndistinguished_name=name\n[name]\n")?;
    let (mut issuer, mut chain, mut bundle) = (None, String::new(), String::new());
    for place in [Bystander, Root, Upper, Lower, Leaf] {
        let own: Vec<_> = oddities.iter().filter(|(at, _)| *at == place).map(|(_, it)| *it).collect();
        if own.is_empty() && !matches!(place, Root | Leaf) {
            continue;
        }
        let certificate = certify(dir, host, place, issuer, &own)?;
        match place {
            Bystander | Root => bundle += &certificate,
            Upper | Lower | Leaf => chain.insert_str(0, &certificate),
        }
        issuer = (place != Bystander).then_some(place);
    }
    fs::write(dir.join("tls.crt"), chain)?;
    fs::write(dir.join("ca.crt"), bundle)?;
    Ok(fs::rename(dir.join("Leaf.key"), dir.join("tls.key"))?)
}

fn certify(dir: &Path, host: &str, place: Place, issuer: Option<Place>, odd: &[&str]) -> Result<String> {
    let usual = match place {
        Leaf => "subjectAltName=IP:HOST,IP:127.0.0.1",
        _ => "basicConstraints=critical,CA:TRUE",
    };
    let settings = ["key=P-256", usual].into_iter().chain(odd.iter().copied());
    let settings: BTreeMap<_, _> = settings.filter_map(|it| it.split_once('=')).collect();
    let mut line = format!("req -x509 -config empty.cnf -nodes -subj /CN={place:?}");
    line += &format!(" -keyout {place:?}.key -out {place:?}.pem");
    line.extend(issuer.map(|it| format!(" -CA {it:?}.pem -CAkey {it:?}.key")));
    line.extend(settings.into_iter().map(|setting| match setting {
        ("key", "rsa") => " -newkey rsa:2048".into(),
        ("key", "ed25519") => " -newkey ed25519".into(),
        ("key", curve) => format!(" -newkey ec -pkeyopt ec_paramgen_curve:{curve}"),
        ("serial", serial) => format!(" -set_serial {serial}"),
        ("digest", digest) => format!(" -{digest}"),
        (name, value) => format!(" -addext {name}={}", value.replace("HOST", host)),
    }));
    judge(Command::new("openssl").args(line.split(' ')).current_dir(dir).output()?, 0, &[])?;
    Ok(fs::read_to_string(dir.join(format!("{place:?}.pem")))?)
}
