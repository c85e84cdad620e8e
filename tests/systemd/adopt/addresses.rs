//! A cluster with the addresses and the TLS that people really have.

use anyhow::{Result, ensure};
use etcd_warden::lab::until;

use super::steps::identity;
use crate::debian::{install_debian, start_writer};
use crate::host::{Host, MEMBER};
use crate::site::on_hosts;

fn name(host: &Host) -> String {
    format!("{}.etcd.test", host.name)
}

#[test]
fn wildcards_names_and_tls_on_one_port_are_adopted_start_without_dns_and_move_to_mutual_tls() -> Result<()> {
    on_hosts("3.6", |site, [first, second]| {
        let (hosts, secrets) = ([first, second], site.lab.dir().join("secrets"));
        site.lab.secrets()?;
        let names = hosts.map(name).join(",");
        site.lab.node(1).command(&[
            "pki",
            "issue",
            "--host",
            &names,
            "--secrets-dir",
            &secrets.to_string_lossy(),
        ])?;
        let peer_urls = |host| [2380, 7001].map(|port| format!("https://{}:{port}", name(host)));
        let cluster =
            hosts.map(|host| peer_urls(host).map(|url| format!("{}={url}", host.name)).join(",")).join(",");
        let dns = hosts.map(|host| format!("{} {}\n", host.address, name(host))).concat();
        for host in hosts {
            host.write("/etc/hosts", &dns)?;
            host.sh("mkdir -p /etc/etcd /etc/etcd-warden")?;
            host.receive(&secrets.join("etcd-server-tls"), "/etc/etcd/server")?;
            host.receive(&secrets, "/etc/etcd-warden/secrets")?;
            let (address, advertised) = (&host.address, peer_urls(host).join(","));
            let defaults = format!(
                "ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379,http://127.0.0.1:4001
                ETCD_ADVERTISE_CLIENT_URLS=https://0.0.0.0:2379,https://{address}:2379
                ETCD_LISTEN_PEER_URLS=https://[::]:2380,https://{address}:7001
                ETCD_INITIAL_ADVERTISE_PEER_URLS={advertised}\nETCD_INITIAL_CLUSTER={cluster}
                ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:2381\nETCD_PEER_AUTO_TLS=true
                ETCD_CERT_FILE=/etc/etcd/server/server.crt\nETCD_KEY_FILE=/etc/etcd/server/server.key
                ETCD_TRUSTED_CA_FILE=/etc/etcd/server/server-ca.crt\n"
            );
            install_debian(host, &defaults)?;
        }
        hosts.iter().try_for_each(|host| host.await_property("etcd", "SubState", "running"))?;
        let (writer, before) = (start_writer(site)?, identity(site, first)?);
        let is_as_it_was = || {
            second.sh(&format!("curl --fail --silent --noproxy '*' http://{}:2381/health", first.address))?;
            first.sh("curl --fail --silent --noproxy '*' http://127.0.0.1:4001/version")?;
            let status = first.await_ready(2)?;
            ensure!(status.members[0].peer_urls == peer_urls(first) && identity(site, first)? == before);
            anyhow::Ok(())
        };
        for host in hosts {
            host.sh("etcd-warden adopt; systemctl enable --now etcd-warden")?;
        }
        is_as_it_was()?;

        site.step("a member starts while its host resolves no name");
        first.sh("systemctl stop etcd-warden; : >/etc/hosts")?;
        first.sh(&format!("systemctl stop {MEMBER}; systemctl start etcd-warden"))?;
        ensure!(identity(site, first)? == before);
        first.write("/etc/hosts", &dns)?;

        site.step("one edit brings mutual TLS to the peers");
        first.sh("sed -i 's/peers: autoTLS/peers: mutualTLS/' /etc/etcd-warden/cluster.yaml")?;
        until("the end of the move", || {
            Ok(first.sh("etcd-warden history")?.contains("ended the move to TLS"))
        })?;
        first.sh(&format!("grep -qz peer-client-cert-auth /proc/{}/cmdline", first.pid(MEMBER)?))?;
        is_as_it_was()?;
        writer.finish()?.check()
    })
}
