//! Tests of reading a standalone etcd's manifest, flags and unit, and of parking it.

use std::path::Path;

use super::*;
use crate::agent::start::Flags;
use crate::etcd::MemberConfig;
use crate::spec::{Security, Transport, Version};

/// A manifest as `kubeadm init phase etcd local` wrote it.
const KUBEADM: &str = include_str!("../../../tests/fixtures/adopt/kubeadm-1.34.yaml");
const LAST_FLAG: &str = "    - --watch-progress-notify-interval=5s\n";

fn derive_manifest(text: &str) -> Result<Derived> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("etcd.yaml"), text)?;
    read_manifest(&folder.path().join("etcd.yaml"))?.derive(&Flags::default())
}

fn with_flags(flags: &str) -> Result<Derived> {
    let lines: String = flags.split(' ').map(|flag| format!("    - \"{flag}\"\n")).collect();
    derive_manifest(&KUBEADM.replace(LAST_FLAG, &format!("{LAST_FLAG}{lines}")))
}

fn losses(derived: &Derived) -> Vec<&str> {
    derived.findings.losses.keys().map(String::as_str).collect()
}

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn kubeadms_manifest_is_carried_over_whole() -> Result<()> {
    for text in [KUBEADM.to_owned(), format!("\u{feff}{}", KUBEADM.replace('\n', " \r\n"))] {
        let derived = derive_manifest(&text)?;
        let Derived { spec, site, .. } = &derived;
        assert_eq!(losses(&derived), [""; 0]);
        assert_eq!(spec.version, "3.6.5".parse().ok());
        assert_eq!(spec.image_tag.as_deref(), Some("{version}-0"));
        let tuning = [
            ("ETCD_FEATURE_GATES", "InitialCorruptCheck=true"),
            ("ETCD_SNAPSHOT_COUNT", "10000"),
            ("ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL", "5s"),
        ];
        assert_eq!(spec.etcd_env(), map(&tuning));
        assert_eq!(spec.pod.resources.requests, map(&[("cpu", "100m"), ("memory", "100Mi")]));
        assert_eq!(site.client_url(), "https://192.0.2.1:2379");
        assert_eq!(site.peer_url(), "https://192.0.2.1:2380");
        assert!(derived.findings.replaced.contains(&"livenessProbe".into()));
    }
    Ok(())
}

#[test]
fn an_early_kubeadms_manifest_is_carried_over_whole() -> Result<()> {
    let derived = derive_manifest(include_str!("../../../tests/fixtures/adopt/kubeadm-1.16.yaml"))?;
    assert_eq!(losses(&derived), [""; 0]);
    assert_eq!(derived.spec.version, "3.3.15".parse().ok());
    assert_eq!(derived.spec.etcd_env(), map(&[("ETCD_SNAPSHOT_COUNT", "10000")]));
    Ok(())
}

#[test]
fn paths_are_the_hosts() -> Result<()> {
    let moved = KUBEADM.replace("      path: /var/lib/etcd\n", "      path: /mnt/fast disk\n");
    let derived =
        derive_manifest(&moved.replace("--data-dir=/var/lib/etcd", "--data-dir=/var/lib/etcd/$$main/"))?;
    assert_eq!(derived.data_dir, Path::new("/mnt/fast disk/$main"));
    let mount = "    volumeMounts:\n    - {mountPath: /wal, name: wal}\n";
    let volume = "  volumes:\n  - {name: wal, hostPath: {path: /mnt/nvme}}\n";
    let apart = KUBEADM.replace("    volumeMounts:\n", mount).replace("  volumes:\n", volume);
    let derived = derive_manifest(&apart.replace(LAST_FLAG, "    - --wal-dir=/wal/etcd/\n"))?;
    assert_eq!(losses(&derived), [""; 0]);
    assert_eq!(derived.wal.map(|wal| wal.log()), Some("/mnt/nvme/etcd".into()));
    assert_eq!(with_flags("--wal-dir=/var/lib/etcd/member/wal")?.wal, None);
    Ok(())
}

#[test]
fn what_cannot_be_carried_over_is_named() -> Result<()> {
    for (flag, setting) in [
        ("--listen-client-urls=https://192.0.2.1:2379,unix://etcd.sock", "listen-client-urls"),
        ("--pre-vote=false", "pre-vote"),
        ("--client-crl-file=revoked.pem", "client-crl-file"),
        ("--peer-client-cert-file=/etc/kubernetes/pki/etcd/other.crt", "peer-client-cert-file"),
        ("--log-outputs=stderr,etcd.log", "log-outputs"),
        ("--auth-token=jwt,pub-key=/etc/jwt.pub", "auth-token"),
    ] {
        assert_eq!(losses(&with_flags(flag)?), [setting], "{flag}");
    }
    let more = "  tolerations: [{operator: Exists}]\n  hostNetwork: true\n";
    let text = KUBEADM.replace("  hostNetwork: true\n", more).replace("3.6.5-0", "3.6.5-0@sha256:00");
    assert_eq!(losses(&derive_manifest(&text)?), ["image-digest", "tolerations"]);
    Ok(())
}

/// The flags that a warden would give the member, among those that `flags` names.
fn as_run(flags: &str) -> Result<String> {
    let derived @ Derived { site, .. } = &with_flags(flags)?;
    assert_eq!(losses(derived), [""; 0], "{flags}");
    let (modes, peer_urls, client_urls) = (site.modes(), site.peer_urls(), site.client_urls());
    let example = MemberConfig::example(Version::new(3, 6, 5));
    let args = MemberConfig { modes, peer_urls, client_urls, listeners: site.listeners(), ..example }.args();
    let named = flags.split(' ').filter_map(|flag| {
        args.iter().find(|arg| arg.split('=').next() == flag.split('=').next()).map(String::as_str)
    });
    Ok(named.collect::<Vec<_>>().join(" "))
}

#[test]
fn addresses_are_kept_as_they_are() -> Result<()> {
    assert_eq!(derive_manifest(KUBEADM)?.site.addresses, None);
    for flags in [
        "--listen-client-urls=https://0.0.0.0:2379 --listen-peer-urls=https://[::]:2380",
        "--listen-client-urls=https://192.0.2.1:2379,http://127.0.0.1:2379",
        "--listen-metrics-urls=http://0.0.0.0:2381",
        "--listen-metrics-urls=http://127.0.0.1:2381,https://192.0.2.1:9379",
        "--advertise-client-urls=https://192.0.2.1:2379,https://192.0.2.9:443",
        "--initial-advertise-peer-urls=https://192.0.2.1:2380,https://192.0.2.1:7001",
        "--initial-advertise-peer-urls=https://198.51.100.1:2380 --listen-peer-urls=https://198.51.100.1:2380",
    ] {
        assert_eq!(as_run(flags)?, flags);
    }
    let wildcard = "--advertise-client-urls=https://0.0.0.0:2379";
    assert_eq!(as_run(wildcard)?, "--advertise-client-urls=https://192.0.2.1:2379,https://0.0.0.0:2379");
    Ok(())
}

#[test]
fn each_ports_security_is_found_and_no_open_port_is_added_without_consent() -> Result<()> {
    let plain = "--listen-client-urls=http://192.0.2.1:2379 --advertise-client-urls=http://192.0.2.1:2379";
    for (flags, peers, clients) in [
        (plain, None, Some(Security::Http)),
        ("--peer-cert-file= --peer-key-file= --peer-auto-tls", Some(Security::AutoTls), None),
        ("--client-cert-auth=false --trusted-ca-file=", None, Some(Security::ServerTls)),
        ("--client-cert-auth=false", None, None),
    ] {
        let derived = with_flags(flags)?;
        assert_eq!(
            (derived.spec.transport, losses(&derived)),
            (Transport { peers, clients }, vec![]),
            "{flags}"
        );
    }
    assert_eq!(losses(&with_flags(&plain.replace("192.0.2.1", "127.0.0.1"))?), ["listen-client-urls"]);
    Ok(())
}

#[test]
fn what_no_consent_makes_safe_is_refused() {
    for (flag, cause) in [
        ("--force-new-cluster", "force-new-cluster is set"),
        ("--wal-dir=/log", "its write-ahead log is not on this host"),
        ("--data-dir=/data", "no hostPath volume"),
        ("--trusted-ca-file=", "trusted-ca-file is not set"),
        ("--name=$(NODE)", "write the value out"),
    ] {
        let error = format!("{:#}", with_flags(flag).err().expect(flag));
        assert!(error.contains(cause), "{flag}: {error}");
    }
}

#[test]
fn flags_are_read_in_each_of_gos_spellings() -> Result<()> {
    let args =
        "-name a --enable-pprof --quota-backend-bytes -1 --cors=x=y --debug".split(' ').map(String::from);
    let options = Options::new(&args.collect::<Vec<_>>(), map(&[("ETCD_NAME", "b"), ("ETCD_WAL_DIR", "")]))?;
    let expected = [
        ("ETCD_CORS", "x=y"),
        ("ETCD_DEBUG", "true"),
        ("ETCD_ENABLE_PPROF", "true"),
        ("ETCD_NAME", "a"),
        ("ETCD_QUOTA_BACKEND_BYTES", "-1"),
    ];
    assert_eq!(options.0, map(&expected));
    Ok(())
}

#[test]
fn a_configuration_file_replaces_flags_and_variables() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let text = "\u{feff}wal-dir:\r\nelection-timeout: 2000\r\ngrpc-keepalive-timeout: 20000000000\r\n\
        log-outputs: [stderr, stdout]\r\npeer-transport-security:\r\n  cert-file: /a.crt\r\n  key-file:\r\n  allowed-cn: [etcd]\r\n";
    std::fs::write(&file, text)?;
    let mut options = Options(map(&[("ETCD_NAME", "ignored"), ("GOGC", "50")]));
    options.replace_with_file(file.path())?;
    let expected = [
        ("ETCD_ELECTION_TIMEOUT", "2000"),
        ("ETCD_GRPC_KEEPALIVE_TIMEOUT", "20000000000ns"),
        ("ETCD_LOG_OUTPUTS", "stderr,stdout"),
        ("ETCD_PEER_CERT_ALLOWED_CN", "etcd"),
        ("ETCD_PEER_CERT_FILE", "/a.crt"),
        ("GOGC", "50"),
    ];
    assert_eq!(options.0, map(&expected));
    Ok(())
}

#[test]
fn a_units_own_settings_are_named() {
    let text = "\u{feff}[Service]\r\nType=notify\r\nExecStart=/usr/bin/etcd \\\r\n# why\r\n  --name=a\r\n Nice = -5\r\n\
        ExecStartPre=/bin/true\r\nExecStop=sync\r\nLimitNOFILE=infinity\r\n[Install]\r\nAlias=etcd2.service\r\n[Service]\r\nExecStartPre=\r\n";
    let findings = unit::sort_settings(text);
    assert_eq!(findings.losses.keys().collect::<Vec<_>>(), ["ExecStop"]);
    assert_eq!(findings.unit_tuning.lines(), ["LimitNOFILE=infinity", "Nice=-5"]);
    assert_eq!(findings.replaced, ["Type"]);
}

#[test]
fn a_later_member_loses_only_what_the_clusters_spec_lacks() -> Result<()> {
    let first = with_flags("--enable-pprof")?.spec;
    let mut later = with_flags("--snapshot-count=5 --heartbeat-interval=200")?;
    later.spec.pod.resources.limits.insert("memory".into(), "1Gi".into());
    later.compare_with(&first);
    assert_eq!(losses(&later), ["heartbeat-interval", "pod.resources.limits.memory", "snapshot-count"]);
    Ok(())
}

#[test]
fn a_node_that_a_later_kubeadm_has_joined_loses_nothing_to_the_old_names_of_its_settings() -> Result<()> {
    let earlier = KUBEADM
        .replace("--feature-gates=InitialCorruptCheck", "--experimental-initial-corrupt-check")
        .replace("--watch-progress", "--experimental-watch-progress");
    let mut later = derive_manifest(KUBEADM)?;
    later.compare_with(&derive_manifest(&earlier)?.spec);
    assert_eq!(losses(&later), [""; 0]);
    Ok(())
}

#[test]
fn a_copy_of_the_manifest_that_the_kubelet_would_read_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (file, is_refused) in [("etcd.yaml", false), (".etcd.yaml.swp", false), ("etcd.yaml.bak", true)] {
        std::fs::write(folder.path().join(file), KUBEADM)?;
        let error = read_manifest(&folder.path().join("etcd.yaml")).err().map(|error| format!("{error:#}"));
        assert_eq!(error.is_some_and(|error| error.contains("etcd.yaml.bak is the same pod")), is_refused);
    }
    Ok(())
}

#[tokio::test]
async fn a_parked_manifest_is_not_put_back_on_a_directory_with_no_data() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (manifest, parked) = (folder.path().join("etcd.yaml"), folder.path().join("parked.yaml"));
    let place = Place::Pod { manifest: manifest.clone(), name: None };
    let standalone =
        Standalone { place, parked, data_dir: folder.path().join("data"), wal_dir: None, owner: (0, 0) };
    standalone.keep_manifest(KUBEADM.as_bytes())?;
    assert!(standalone.start().await.unwrap_err().to_string().contains("holds no member's data"));
    assert!(standalone.is_parked()? && !manifest.exists());
    Ok(())
}

#[test]
fn a_units_ties_to_other_units_are_named() {
    let text = "[Unit]\nDescription=etcd\nAfter=network.target wg-quick@wg0.service\nWants=network-online.target\n\
                Before=kube-apiserver.service\nConditionPathExists=/srv\n[Install]\nWantedBy=multi-user.target\n";
    assert_eq!(unit::sort_settings(text).losses.keys().collect::<Vec<_>>(), ["After", "ConditionPathExists"]);
}
