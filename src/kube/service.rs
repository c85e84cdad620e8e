//! The `<name>-client` Service and its EndpointSlice. Neither has an owner, so both outlive the resource.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use url::{Host, Url};

use super::client::MANAGER;
use super::{Member, Observation};

pub fn name(cluster: &str) -> String {
    format!("{cluster}-client")
}

pub fn port_of(url: &str) -> Option<u16> {
    Url::parse(url).ok()?.port_or_known_default()
}

pub fn address_of(url: &str) -> Option<SocketAddr> {
    let ip = match Url::parse(url).ok()?.host()? {
        Host::Ipv4(ip) => IpAddr::from(ip),
        Host::Ipv6(ip) => IpAddr::from(ip),
        Host::Domain(_) => return None,
    };
    Some(SocketAddr::new(ip, port_of(url)?))
}

/// The Service and the EndpointSlice, once a member has an address for them.
pub fn objects(cluster: &str, seen: &Observation) -> Option<[Value; 2]> {
    // An EndpointSlice takes no host name and no loopback address.
    let listable = |url: &String| address_of(url).filter(|address| !address.ip().is_loopback());
    let endpoint = |member: &Member| member.client_urls.iter().find_map(listable);
    let mut members: Vec<_> =
        seen.own_members().filter_map(|member| Some((endpoint(member)?, seen.serves(member)))).collect();
    members.sort();
    // A slice has one port and one address family.
    let (first, _) = *members.first()?;
    members.retain(|(at, serves)| *serves && at.port() == first.port() && at.is_ipv4() == first.is_ipv4());
    let endpoints =
        members.iter().map(|(at, _)| json!({ "addresses": [at.ip()], "conditions": { "ready": true } }));
    let name = name(cluster);
    let ports = json!([{ "name": "client", "protocol": "TCP", "port": first.port() }]);
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": name, "labels": { "app": "etcd", "etcd_cluster": cluster } },
        "spec": { "ports": ports },
    });
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": name,
            "labels": { "kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": MANAGER },
        },
        "addressType": if first.is_ipv4() { "IPv4" } else { "IPv6" },
        "ports": ports,
        "endpoints": endpoints.collect::<Vec<_>>(),
    });
    Some([service, slice])
}

/// Whether `stored` says all that `wanted` does. The API server adds defaults, and drops empty lists.
pub fn covers(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| covers(&stored[key], wanted)),
        (Value::Array(stored), Value::Array(wanted)) => {
            stored.len() == wanted.len()
                && stored.iter().zip(wanted).all(|(stored, wanted)| covers(stored, wanted))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        _ => stored == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoints(seen: &Observation) -> Value {
        let [_, slice] = objects("kube-etcd", seen).unwrap();
        slice["endpoints"].as_array().unwrap().iter().map(|it| it["addresses"][0].clone()).collect()
    }

    #[test]
    fn only_ready_voters_are_listed() {
        let mut seen = Observation::example(4);
        seen.members[0].voter = false;
        seen.members[1].healthy = false;
        assert_eq!(endpoints(&seen), json!(["192.0.2.3", "192.0.2.4"]));
        assert_eq!(endpoints(&Observation { quorum: false, ..seen }), json!([]));
    }

    #[test]
    fn a_default_is_no_difference_and_a_stale_endpoint_is_one() {
        let stored = json!({"ports": [{"port": 1, "targetPort": 1}]});
        assert!(covers(&stored, &json!({"ports": [{"port": 1}], "none": []})));
        assert!(!covers(&json!({"endpoints": [1, 2]}), &json!({"endpoints": [1]})));
    }
}
