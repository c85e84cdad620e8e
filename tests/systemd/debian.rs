//! Members that no warden runs, started as Debian's etcd-server starts them.

use anyhow::Result;
use etcd_warden::lab::Writer;

use crate::host::Host;
use crate::site::Site;

pub const DATA: &str = "/var/lib/etcd/default";
/// The settings of the package's unit.
const UNIT: &str = "[Unit]
Documentation=man:etcd
After=network.target
Wants=network-online.target

[Service]
Environment=DAEMON_ARGS= ETCD_NAME=%H ETCD_DATA_DIR=/var/lib/etcd/default
EnvironmentFile=-/etc/default/%p
Type=notify
User=etcd
PermissionsStartOnly=true
ExecStart=/usr/bin/etcd $DAEMON_ARGS
Restart=on-abnormal
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
Alias=etcd2.service
";

pub fn url(host: &Host) -> String {
    format!("https://{}:2379", host.address)
}

pub fn start_writer(site: &Site) -> Result<Writer> {
    site.lab.start_writer_at(site.hosts.iter().map(url).collect())
}

/// The first host has its settings in variables, the second in flags, and the third in a configuration file.
pub fn start_debian(site: &Site) -> Result<Writer> {
    site.lab.secrets()?;
    let peers = site.hosts.iter().map(|host| format!("{}=https://{}:2380", host.name, host.address));
    let peers = peers.collect::<Vec<_>>().join(",");
    for (index, host) in site.hosts.iter().enumerate() {
        let (client, peer) = (url(host), format!("https://{}:2380", host.address));
        let settings = [
            ("listen-client-urls", format!("{client},https://127.0.0.1:2379")),
            ("advertise-client-urls", client),
            ("listen-peer-urls", peer.clone()),
            ("initial-advertise-peer-urls", peer),
            ("initial-cluster", peers.clone()),
            ("snapshot-count", "5000".into()),
        ];
        let files = |side: &str, stem: &str| {
            [("cert", ".crt"), ("key", ".key"), ("trusted-ca", "-ca.crt")]
                .map(|(flag, end)| (format!("{side}{flag}-file"), format!("/etc/etcd/{stem}/{stem}{end}")))
        };
        let plain = settings.iter().map(|(flag, value)| (flag.to_string(), value.clone()));
        let all = plain.clone().chain(files("", "server")).chain(files("peer-", "peer"));
        let yaml = |indent: &str, pairs: &[(String, String)]| {
            pairs.iter().map(|(key, value)| format!("{indent}{key}: {value}\r\n")).collect::<String>()
        };
        let as_variable = |flag: &str| flag.to_uppercase().replace('-', "_");
        let defaults: String = match index {
            0 => all.map(|(flag, value)| format!("ETCD_{}=\"{value}\" \r\n", as_variable(&flag))).collect(),
            1 => {
                host.write(
                    "/etc/systemd/system/etcd.service.d/before.conf",
                    "[Service]\nExecStartPre=true\n",
                )?;
                let flags: String = all.map(|(flag, value)| format!("--{flag} {value} ")).collect();
                format!("DAEMON_ARGS=\"{flags}\"\n")
            }
            _ => {
                let top = yaml("", &plain.collect::<Vec<_>>());
                let [server, peer] = ["server", "peer"].map(|stem| yaml("  ", &files("", stem)));
                let tls = format!("client-transport-security:\n{server}peer-transport-security:\n{peer}");
                let config = format!("\u{feff}name: {}\ndata-dir: {DATA}\n{top}{tls}", host.name);
                host.write("/etc/etcd/etcd.yaml", &config)?;
                "DAEMON_ARGS=--config-file=/etc/etcd/etcd.yaml\n".into()
            }
        };
        host.sh("mkdir -p /etc/etcd")?;
        for stem in ["server", "peer"] {
            let secret = site.lab.dir().join(format!("secrets/etcd-{stem}-tls"));
            host.receive(&secret, &format!("/etc/etcd/{stem}"))?;
        }
        install_debian(host, &defaults)?;
    }
    site.hosts.iter().try_for_each(|host| host.await_property("etcd", "SubState", "running"))?;
    start_writer(site)
}

pub fn install_debian(host: &Host, defaults: &str) -> Result<()> {
    host.write("/etc/default/etcd", defaults)?;
    host.write("/usr/lib/systemd/system/etcd.service", UNIT)?;
    host.sh("useradd --system --user-group etcd; install -d -m 700 -o etcd -g etcd /var/lib/etcd
        mkdir -p /etc/etcd; chown -R etcd /etc/etcd
        mv /usr/local/bin/etcd /usr/bin; systemctl enable --now --no-block etcd")
        .map(drop)
}
