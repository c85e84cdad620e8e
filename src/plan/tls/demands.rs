//! What the members' own settings, in `pod.etcdEnv`, ask of certificates.

use super::report_on;
use crate::model::{Capability, Cluster, Leaf, Leaves, Member, Settings};
use crate::plan::rollout;
use crate::problem::Problem;
use crate::spec::{Spec, Tls, Version};

const PEER_CN: &str = "ETCD_PEER_CERT_ALLOWED_CN";
const PEER_HOSTNAME: &str = "ETCD_PEER_CERT_ALLOWED_HOSTNAME";
const CLIENT_HOSTNAME: &str = "ETCD_CLIENT_CERT_ALLOWED_HOSTNAME";
const CIPHER_SUITES: &str = "ETCD_CIPHER_SUITES";

/// The limits that etcd's settings put on certificates. An empty list allows anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demands {
    pub peer_common_names: Vec<String>,
    pub peer_hosts: Vec<String>,
    pub client_hosts: Vec<String>,
    pub peer_crl: Option<String>,
    pub client_crl: Option<String>,
    /// The allowed cipher suites. Empty with TLS 1.3, whose suites are fixed and suit every key.
    suites: Vec<String>,
}

pub struct Misfit {
    /// `peer`, `server` or `client`.
    pub leaf: &'static str,
    /// A phrase that follows the certificate's name.
    pub fault: String,
}

impl Demands {
    /// The demands of `spec` on that etcd, or else the newest. etcd ignores a setting that it lacks.
    pub fn of(spec: &Spec, version: Option<Version>) -> Self {
        let (env, has) = (spec.etcd_env(), |capability| version.is_none_or(|it| it.has(capability)));
        let value = |name: &str, is_read: bool| env.get(name).filter(|it| is_read && !it.is_empty()).cloned();
        let list = |name, is_read| -> Vec<_> {
            value(name, is_read).iter().flat_map(|it| it.split(',')).map(String::from).collect()
        };
        let has_tls13 =
            has(Capability::Tls13) && value("ETCD_TLS_MAX_VERSION", true).is_none_or(|it| it != "TLS1.2");
        Self {
            peer_common_names: list(PEER_CN, has(Capability::AllowedCommonName)),
            peer_hosts: list(PEER_HOSTNAME, has(Capability::AllowedHostname)),
            client_hosts: list(CLIENT_HOSTNAME, has(Capability::AllowedHostname)),
            peer_crl: value("ETCD_PEER_CRL_FILE", has(Capability::RevocationLists)),
            client_crl: value("ETCD_CLIENT_CRL_FILE", has(Capability::RevocationLists)),
            suites: list(CIPHER_SUITES, has(Capability::CipherSuites) && !has_tls13),
        }
    }

    /// Whether an allowed cipher suite works for this kind of key.
    /// The wardens have only those with forward secrecy and AEAD, which are also those that HTTP/2 allows.
    pub fn can_serve(&self, is_rsa: bool) -> bool {
        let prefix = if is_rsa { "TLS_ECDHE_RSA_WITH_" } else { "TLS_ECDHE_ECDSA_WITH_" };
        let works = |suite: &String| {
            suite
                .strip_prefix(prefix)
                .is_some_and(|cipher| cipher.contains("GCM") || cipher.contains("POLY1305"))
        };
        self.suites.is_empty() || self.suites.iter().any(works)
    }

    /// The first of a node's certificates that does not meet the demands.
    pub fn misfit(&self, Leaves { peer, server, client }: &Leaves) -> Option<Misfit> {
        let unserved = |leaf: &Leaf| {
            let kind = if leaf.is_rsa { "RSA" } else { "ECDSA" };
            (!self.can_serve(leaf.is_rsa)).then(|| {
                format!("needs an ECDHE_{kind} suite with GCM or ChaCha20 for its key, and {CIPHER_SUITES} has none")
            })
        };
        let unnamed = |leaf: &Leaf, setting: &str, hosts: &[String]| {
            let is_allowed = hosts.is_empty() || hosts.iter().any(|host| leaf.names(host));
            (!is_allowed).then(|| format!("names no host that {setting} allows"))
        };
        let stranger = (!self.peer_common_names.is_empty()
            && !self.peer_common_names.contains(&peer.common_name))
        .then(|| format!("has the common name {:?}, which {PEER_CN} does not allow", peer.common_name));
        let faults = [
            ("peer", stranger),
            ("peer", unnamed(peer, PEER_HOSTNAME, &self.peer_hosts)),
            ("client", unnamed(client, CLIENT_HOSTNAME, &self.client_hosts)),
            ("server", unserved(server)),
            ("peer", unserved(peer)),
        ];
        faults.into_iter().find_map(|(leaf, fault)| Some(Misfit { leaf, fault: fault? }))
    }
}

/// Why the members could not run as `cluster`'s spec asks on the certificates that they have, with the fix.
/// What a member runs with already holds up no other change.
pub fn suit_certificates(cluster: Cluster) -> Result<(), Problem> {
    let spec = cluster.spec;
    let is_this = |other: &Spec| (&other.pod.etcd_env, other.version) == (&spec.pod.etcd_env, spec.version);
    let revoked = cluster.world.local.tls.revoked_by.iter().find(|(other, _)| is_this(other));
    let of_member = |member: &Member| {
        let (warden, version) = (cluster.warden(member.id)?, rollout::running(cluster, member));
        let (demands, leaves) = (Demands::of(spec, version), report_on(cluster, member.id)?.leaves.as_ref()?);
        let has_them_already = |settings: &Settings| Demands::of(&settings.as_spec(), version) == demands;
        if warden.member.as_ref()?.settings.as_deref().is_some_and(has_them_already) {
            return None;
        }
        let message = if matches!(spec.tls, Some(Tls::CaSecret(_))) && !demands.can_serve(false) {
            format!("the wardens issue ECDSA keys, which {CIPHER_SUITES} has no suite for")
        } else {
            let Misfit { leaf, fault } = demands.misfit(leaves)?;
            format!("the {leaf} certificate on {} {fault}", warden.node.name)
        };
        let fix = "change the setting, or first give every node certificates that suit both";
        Some(Problem::new(message, fix))
    };
    let fault = cluster.assigned().find_map(of_member).or_else(|| revoked.map(|(_, why)| why.clone()));
    fault.map_or(Ok(()), |fault| Err(fault.within("pod.etcdEnv")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Thumbprint;
    use crate::spec::EnvVar;

    fn fault(env: &str, minor: u32, is_rsa: bool) -> Option<String> {
        let mut spec = Spec::of_size(1);
        let vars = env.split_whitespace().filter_map(|var| var.split_once('='));
        spec.pod.etcd_env =
            vars.map(|(name, value)| EnvVar { name: name.into(), value: value.into() }).collect();
        let hosts = vec!["192.0.2.11".into(), "*.example.com".into()];
        let leaf = Leaf { thumbprint: Thumbprint(1), common_name: "peer".into(), hosts, is_rsa };
        let leaves =
            Leaves { peer: leaf.clone(), server: leaf.clone(), client: Leaf { hosts: vec![], ..leaf } };
        let demands = Demands::of(&spec, Some(Version::new(3, minor, 15)));
        demands.misfit(&leaves).map(|Misfit { leaf, fault }| format!("{leaf} {fault}"))
    }

    #[test]
    fn suites_must_suit_the_key_unless_there_is_tls_1_3() {
        let suites =
            "ETCD_CIPHER_SUITES=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_128_GCM_SHA256";
        let capped = format!("{suites} ETCD_TLS_MAX_VERSION=TLS1.2");
        assert!(fault(&capped, 6, true).unwrap().starts_with("server needs an ECDHE_RSA suite"));
        assert!(fault(suites, 4, true).is_some());
        assert_eq!(fault(&capped, 6, false), None);
        assert_eq!([fault(suites, 6, true), fault(suites, 1, true)], [None, None]);
    }

    #[test]
    fn names_must_be_among_those_allowed() {
        assert_eq!(fault("ETCD_PEER_CERT_ALLOWED_CN=other,peer", 6, false), None);
        assert_eq!(fault("ETCD_PEER_CERT_ALLOWED_HOSTNAME=A.example.com.", 6, false), None);
        assert!(fault("ETCD_PEER_CERT_ALLOWED_CN=Peer", 6, false).unwrap().contains("common name \"peer\""));
        assert!(fault("ETCD_PEER_CERT_ALLOWED_HOSTNAME=a.b.example.com", 6, false).is_some());
        let unnamed = fault("ETCD_CLIENT_CERT_ALLOWED_HOSTNAME=192.0.2.11", 6, false);
        assert!(unnamed.unwrap().starts_with("client"));
        assert_eq!(fault("ETCD_PEER_CERT_ALLOWED_CN=other", 2, false), None);
    }
}
