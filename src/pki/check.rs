//! Finds whatever would fail the handshakes of a `TlsSet`, before a member depends on it.

use std::net::Ipv4Addr;

use jiff::Timestamp;

use super::certificate::Certificate;
use super::role::Usage;
use super::terms::parse_host;
use super::x509::{self, Rejection};
use super::{Identity, PkiError, Result, TlsSet};
use crate::model::Site;

impl TlsSet {
    /// Whether a node at `host`, an address without brackets or a DNS name, can use this set at `now`.
    pub fn check(&self, host: &str, now: Timestamp) -> Result<()> {
        self.check_hosts(host, &[host.into()], now)
    }

    /// The same for a member whose peers may dial it under other names than its clients.
    pub fn check_site(&self, site: &Site, now: Timestamp) -> Result<()> {
        self.check_hosts(&site.host, &site.peer_hosts(), now)
    }

    fn check_hosts(&self, for_clients: &str, for_peers: &[String], now: Timestamp) -> Result<()> {
        self.check_trust(now)?;
        for_peers.iter().try_for_each(|host| self.peer.check_names(host))?;
        self.server.check_names(for_clients)?;
        // etcd matches a peer's certificate against its source address, which on loopback is 127.0.0.1.
        if for_peers.iter().any(|host| host.parse::<Ipv4Addr>().is_ok_and(|address| address.is_loopback())) {
            self.peer.check_names("127.0.0.1")?;
        }
        Ok(())
    }

    /// The checks that are the same on every node.
    pub(super) fn check_trust(&self, now: Timestamp) -> Result<()> {
        let Self { peer, server, operator } = self;
        // Each certificate is verified against the CA bundle at the other end of its connections.
        peer.check_use(Usage::Server, peer, now)?;
        peer.check_use(Usage::Client, peer, now)?;
        server.check_use(Usage::Server, operator, now)?;
        operator.check_use(Usage::Client, server, now)
    }
}

impl Identity {
    /// Checks that `other_end`, going by its CA bundle, would accept this certificate for `usage`.
    pub(super) fn check_use(&self, usage: Usage, other_end: &Identity, now: Timestamp) -> Result<()> {
        let mut all = [&self.leaf].into_iter().chain(&self.intermediates).chain(&other_end.cas);
        if let Some((unreadable, fault)) = all.find_map(|it| Some((it, it.syntax_fault.as_ref()?))) {
            let fix = "etcd cannot read such a certificate; reissue it, or take it out of the file";
            return Err(self.blame(other_end, unreadable, fault, fix));
        }
        x509::verify(&self.leaf, &self.intermediates, &other_end.cas, usage, now).map_err(|why| match why {
            Rejection::UnknownIssuer => self.unknown_issuer(other_end),
            Rejection::OutOfDate(it, fault) => {
                let fix = if now < it.not_before {
                    "correct the clock of this node or of the issuer, or wait until then"
                } else if *it == self.leaf {
                    "reissue it; where the CA is, `etcd-warden pki issue` does that"
                } else {
                    "check this node's clock, or renew the CA and reissue its certificates"
                };
                self.blame(other_end, it, &fault, fix)
            }
            Rejection::Unfit(it, fault) if *it == self.leaf => self.error(fault, "reissue it"),
            Rejection::Unfit(it, fault) => {
                self.blame(other_end, it, &fault, "reissue that CA, or take the certificates from another")
            }
        })
    }

    /// The error about `culprit`, which names the file that holds it.
    fn blame(&self, other_end: &Identity, culprit: &Certificate, fault: &str, fix: &str) -> PkiError {
        if *culprit == self.leaf {
            return self.error(fault, fix);
        }
        let file = if other_end.cas.contains(culprit) { &other_end.ca_file } else { &self.cert_file };
        PkiError::new(file, format!("holds the CA {}, which {fault}", culprit.subject), fix)
    }

    fn unknown_issuer(&self, other_end: &Identity) -> PkiError {
        let (issuer, trusted) = (&self.leaf.issuer, list(other_end.cas.iter().map(|ca| &ca.subject)));
        let detail = if other_end.cas.iter().any(|ca| ca.subject == *issuer) {
            format!("another CA with the name {issuer} signed it")
        } else {
            format!("its issuer is {issuer}; that file has {trusted}")
        };
        self.error(
            format!("is not signed by a CA in {} ({detail})", other_end.ca_file),
            "reissue it from that CA, add its own CA there, or append the missing intermediate",
        )
    }

    fn check_names(&self, host: &str) -> Result<()> {
        parse_host(host)?;
        let leaf = self.leaf.as_leaf();
        if leaf.names(host) {
            return Ok(());
        }
        let instead = match leaf.hosts.as_slice() {
            [] => "it has no subject alternative names, and a common name does not count".to_owned(),
            hosts => format!("it names {}", list(hosts.iter())),
        };
        let fix =
            format!("reissue it with that name; where the CA is, run `etcd-warden pki issue --host {host}`");
        Err(self.error(format!("does not name {host} ({instead})"), fix))
    }
}

fn list<'a>(items: impl ExactSizeIterator<Item = &'a String>) -> String {
    const MAX_LISTED: usize = 12;
    let unlisted = items.len().saturating_sub(MAX_LISTED);
    let listed = items.take(MAX_LISTED).map(String::as_str).collect::<Vec<_>>().join(", ");
    if unlisted == 0 { listed } else { format!("{listed} and {unlisted} more") }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose, date_time_ymd};

    use super::*;
    use crate::pki::testing::{HOST, Issued, Openssl, assert_says, fresh_set, identity};

    /// Checks a set that has the same identity in every role.
    fn check(chain: &[&Issued], cas: &[&Issued], host: &str) -> Result<()> {
        let pem = |all: &[&Issued]| all.iter().map(|it| it.cert.as_str()).collect::<String>();
        let peer = identity(&pem(chain), &chain[0].key, &pem(cas))?;
        TlsSet { server: peer.clone(), operator: peer.clone(), peer }.check(host, Timestamp::now())
    }

    fn expired(params: &mut CertificateParams) {
        params.not_after = date_time_ymd(2001, 1, 1);
    }

    #[test]
    fn a_host_must_be_named() {
        let (set, now) = (fresh_set(&[HOST, "2001:db8::1", "master-1"]), Timestamp::now());
        for host in [HOST, "2001:DB8:0:0::1", "Master-1", "127.0.0.1"] {
            assert_eq!(set.check(host, now), Ok(()));
        }
        let unnamed = set.check("192.0.2.13", now);
        assert_says(unnamed, "peer/peer.crt does not name 192.0.2.13 (it names 127.0.0.1, 192.");
        assert_says(set.check("a b", now), "neither an IP address nor a DNS name");
    }

    #[test]
    fn wildcards_count_and_loopback_peers_need_their_source_address() {
        let ca = Issued::ca("root", None, |_| {});
        let leaf = ca.leaf(&["*.example.com", "127.0.0.2"], |_| {});
        assert_eq!(check(&[&leaf], &[&ca], "master-1.example.com"), Ok(()));
        assert_says(check(&[&leaf], &[&ca], "127.0.0.2"), "does not name 127.0.0.1");
        assert_says(check(&[&ca.leaf(&[], |_| {})], &[&ca], HOST), "no subject alternative names");
    }

    #[test]
    fn a_leaf_must_be_in_date() {
        let (set, second) = (fresh_set(&[HOST]), SignedDuration::from_secs(1));
        assert_says(set.check(HOST, set.peer.leaf.not_after + second), "peer/peer.crt expired at");
        assert_says(set.check(HOST, set.peer.leaf.not_before - second), "peer/peer.crt is not valid until");
    }

    #[test]
    fn so_must_its_issuers_but_not_the_rest_of_a_bundle() {
        let (root, old_root) = (Issued::ca("root", None, |_| {}), Issued::ca("old root", None, expired));
        let old_middle = Issued::ca("middle", Some(&root), expired);
        let leaf_of = |ca: &Issued| ca.leaf(&[HOST], |_| {});
        let bundle = [&old_root, &root];
        assert_eq!(check(&[&leaf_of(&root)], &bundle, HOST), Ok(()));
        let under_old_root = check(&[&leaf_of(&old_root)], &bundle, HOST);
        assert_says(under_old_root, "ca.crt holds the CA CN=old root, which expired");
        let under_old_middle = check(&[&leaf_of(&old_middle), &old_middle], &bundle, HOST);
        assert_says(under_old_middle, "tls.crt holds the CA CN=middle");
    }

    #[test]
    fn an_issuer_must_be_allowed_to_sign_as_etcd_requires() {
        let no_ca = Issued::ca("root", None, |params| params.is_ca = IsCa::ExplicitNoCa);
        assert_says(check(&[&no_ca.leaf(&[HOST], |_| {})], &[&no_ca], HOST), "CN=root, which is not a CA");
        let root = Issued::ca("root", None, |_| {});
        let middle = Issued::ca("middle", Some(&root), |it| it.key_usages = vec![KeyUsagePurpose::CrlSign]);
        let leaf = middle.leaf(&[HOST], |_| {});
        assert_says(check(&[&leaf, &middle], &[&root], HOST), "CN=middle, which lacks keyCertSign");
    }

    #[test]
    fn a_sha_1_signature_is_named() {
        let openssl = Openssl::new();
        let cert = openssl.run(
            "req -x509 -sha1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout leaf.key -subj /CN=leaf
             -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE",
        );
        let leaf = Issued { cert, key: openssl.read("leaf.key") };
        let ca = Issued { key: openssl.read("ca.key"), cert: openssl.read("ca.crt") };
        assert_says(check(&[&leaf], &[&ca], HOST), "tls.crt is signed with SHA-1");
    }

    #[test]
    fn an_intermediate_may_be_with_the_leaf_or_in_the_bundle() {
        let root = Issued::ca("root", None, |_| {});
        let middle = Issued::ca("middle", Some(&root), |_| {});
        let leaf = middle.leaf(&[HOST], |_| {});
        assert_eq!(check(&[&leaf, &middle], &[&root], HOST), Ok(()));
        assert_eq!(check(&[&leaf], &[&root, &middle], HOST), Ok(()));
        assert_says(check(&[&leaf], &[&root], HOST), "its issuer is CN=middle; that file has CN=root");
    }

    #[test]
    fn peers_may_have_their_own_ca_but_server_and_operator_must_trust_each_other() {
        let (ours, theirs, now) = (fresh_set(&[HOST]), fresh_set(&[HOST]), Timestamp::now());
        assert_eq!(TlsSet { peer: theirs.peer, ..ours.clone() }.check(HOST, now), Ok(()));
        assert_says(
            TlsSet { operator: theirs.operator, ..ours }.check(HOST, now),
            "server/server.crt is not signed by a CA in operator/etcd-client-ca.crt (another CA with the name",
        );
    }

    #[test]
    fn a_leaf_must_be_meant_for_its_use() {
        let ca = Issued::ca("root", None, |_| {});
        let check_with_only = |usage| {
            check(&[&ca.leaf(&[HOST], |params| params.extended_key_usages = vec![usage])], &[&ca], HOST)
        };
        assert_says(check_with_only(ExtendedKeyUsagePurpose::ServerAuth), "does not allow clientAuth");
        assert_says(check_with_only(ExtendedKeyUsagePurpose::ClientAuth), "does not allow serverAuth");
        assert_eq!(check_with_only(ExtendedKeyUsagePurpose::Any), Ok(()));

        let narrow =
            Issued::ca("root", None, |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
        let under_narrow = check(&[&narrow.leaf(&[HOST], |_| {})], &[&narrow], HOST);
        assert_says(under_narrow, "ca.crt holds the CA CN=root, which does not allow clientAuth");
    }
}
