//! Checks a `TlsSet` against what `pod.etcdEnv` requires of certificates, including revocation lists.

use std::path::Path;

use x509_parser::parse_x509_crl;

use super::{Identity, PkiError, Result, TlsSet, disk};
use crate::plan::tls::Demands;

impl TlsSet {
    pub fn check_demands(&self, demands: &Demands) -> Result<()> {
        let Some(misfit) = demands.misfit(&self.as_leaves()) else { return Ok(()) };
        let identity = match misfit.leaf {
            "peer" => &self.peer,
            "server" => &self.server,
            _ => &self.operator,
        };
        Err(identity.error(misfit.fault, "reissue it to suit, or change pod.etcdEnv first"))
    }
}

/// A certificate revocation list. etcd reads it at each handshake, and refuses everybody if it cannot.
pub struct RevocationList {
    file: String,
    serials: Vec<Vec<u8>>,
    pub is_v2_in_der: bool,
}

impl RevocationList {
    pub fn load(path: &Path) -> Result<Self> {
        let unusable = |fault: String| {
            let fix =
                "put a revocation list in DER there, on every node, or remove the setting from pod.etcdEnv";
            PkiError::new(path.display(), fault, fix)
        };
        let bytes = disk::read(path).map_err(|cause| unusable(format!("cannot be read: {cause}")))?;
        let from_pem = pem::parse(&bytes).ok().map(pem::Pem::into_contents);
        let (_, list) = parse_x509_crl(from_pem.as_ref().unwrap_or(&bytes))
            .map_err(|_| unusable("is not a certificate revocation list".into()))?;
        let serials = list.iter_revoked_certificates().map(|entry| entry.serial().to_bytes_be()).collect();
        let is_v2_in_der = from_pem.is_none() && list.version().is_some();
        Ok(Self { file: path.display().to_string(), serials, is_v2_in_der })
    }

    /// Fails if any certificate that `identity` sends is revoked. etcd goes by the serial, whoever issued it.
    pub fn check(&self, identity: &Identity) -> Result<()> {
        let mut sent = [&identity.leaf].into_iter().chain(&identity.intermediates);
        let Some(revoked) = sent.find(|it| self.serials.contains(&it.serial)) else { return Ok(()) };
        let fault = format!("holds {}, whose serial is revoked in {}", revoked.subject, self.file);
        Err(identity.error(fault, "reissue it, for instance with `etcd-warden pki rotate`"))
    }
}
