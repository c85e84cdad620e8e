//! The metrics, the alert rules and the dashboard, under promtool and a real Prometheus.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::*;

const PORT: u16 = 22909;

fn program(name: &str) -> Option<Command> {
    crate::support::tool(&format!("prometheus/{name}")).map(Command::new)
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(ROOT).join(path)
}

/// The distinct words of `text` that begin with `prefix`.
fn words_from<'a>(text: &'a str, prefix: &str) -> std::collections::BTreeSet<&'a str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with(prefix)).collect()
}

#[test]
fn each_alert_has_a_test_in_which_it_fires_and_an_entry_in_the_manual() -> Result<()> {
    let Some(mut promtool) = program("promtool") else { return Ok(()) };
    let tests = in_checkout("tests/fixtures/alerts-test.yaml");
    judge(promtool.args(["test", "rules"]).arg(&tests).output()?, 0, &["SUCCESS"])?;
    let rules = fs::read_to_string(in_checkout("manifests/prometheus/alerts.yaml"))?;
    let (tests, manual) =
        (fs::read_to_string(tests)?, fs::read_to_string(in_checkout("docs/monitoring.md"))?);
    for alert in words_from(&rules, "Etcd") {
        ensure!(tests.contains(&format!("- alertname: {alert}\n")), "{alert} fires in no test");
    }
    ensure!(words_from(&rules, "Etcd") == words_from(&manual, "Etcd"), "docs/monitoring.md has other alerts");
    Ok(())
}

struct Prometheus {
    address: String,
    _process: KilledOnDrop,
}

impl Prometheus {
    /// On the shipped configuration, with the lab's address and a faster pace.
    fn start(mut program: Command, lab: &Lab, node: &Node, member: &Node) -> Result<Self> {
        let dir = lab.dir();
        let config = fs::read_to_string(in_checkout("manifests/prometheus/prometheus.yaml"))?;
        let shipped = |port| [11, 12, 13].map(|host| format!("10.0.0.{host}:{port}")).join(", ");
        let config = config
            .replace("15s", "1s")
            .replace(&shipped(2390), &format!("{}:22390", node.address()))
            .replace(&shipped(2381), &format!("{}:22381", member.address()));
        ensure!(!config.contains("10.0.0."), "an example's address is left: {config}");
        fs::write(dir.join("prometheus.yaml"), config)?;
        fs::copy(in_checkout("manifests/prometheus/alerts.yaml"), dir.join("alerts.yaml"))?;
        fs::copy(node.state_dir().join("client/etcd-client-ca.crt"), dir.join("etcd-client-ca.crt"))?;
        let address = format!("{}:{PORT}", node.address());
        program.current_dir(dir).args(["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb"]);
        program.arg(format!("--web.listen-address={address}"));
        program.stderr(File::create(dir.join("prometheus.log"))?);
        Ok(Self { address, _process: KilledOnDrop(program.spawn()?) })
    }

    fn get(&self, path: &str) -> Result<Value> {
        let (mut stream, mut response) = (TcpStream::connect(&self.address)?, String::new());
        write!(stream, "GET /api/v1/{path} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut response)?;
        let (_, body) = response.split_once("\r\n\r\n").context("no body")?;
        Ok(serde_json::from_str::<Value>(body)?["data"].take())
    }

    /// Waits until each query of the dashboard, and of its variables, has a result.
    fn fill_dashboard(&self) -> Result<()> {
        let dashboard = fs::read_to_string(in_checkout("manifests/grafana/etcd-warden.json"))?;
        let mut dashboard = dashboard.replace("$__rate_interval", "1m");
        let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
        for variable in list(&serde_json::from_str::<Value>(&dashboard)?["templating"]["list"]) {
            let query = variable["query"].as_str().and_then(|it| it.strip_prefix("label_values("));
            let Some(metric) = query.and_then(|it| it.strip_suffix(", job)")) else { continue };
            let job = until_ok(metric, || {
                let jobs = self.get(&format!("label/job/values?match[]={metric}"))?;
                jobs[0].as_str().map(String::from).context("no job has it")
            })?;
            dashboard =
                dashboard.replace(&format!("${}", variable["name"].as_str().context("no name")?), &job);
        }
        let panels = list(&serde_json::from_str::<Value>(&dashboard)?["panels"]);
        let targets: Vec<_> = panels.iter().flat_map(|panel| list(&panel["targets"])).collect();
        ensure!(!panels.is_empty() && targets.len() >= panels.len(), "a panel has no query");
        targets.iter().try_for_each(|target| {
            let query = target["expr"].as_str().context("no query")?;
            let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
            until(query, || Ok(!list(&self.get(&format!("query?query={escaped}"))?["result"]).is_empty()))
        })
    }
}

#[test]
fn the_metrics_pass_promtool_and_a_real_prometheus_fills_the_dashboard_and_sees_the_loss_of_quorum()
-> Result<()> {
    let Some(mut promtool) = program("promtool") else { return Ok(()) };
    let Some(server) = program("prometheus") else { return Ok(()) };
    on_nodes("3.5", |lab, [first, spare]| {
        let backup = Some(Backup { destination: path_in(lab, "backups"), ..Backup::default() });
        found(lab, &[first, spare], 1, |spec| spec.backup = backup)?.finish()?.check()?;
        spare.await_status("a backup", |status| status.ready && status.maintenance.last_backup.is_some())?;
        let prometheus = Prometheus::start(server, lab, spare, first)?;

        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--cacert"]).arg(lab.dir().join("etcd-client-ca.crt"));
        let page = judge(curl.arg(format!("https://{}:22390/metrics", spare.address())).output()?, 0, &[])?;
        // promtool lints the format before OpenMetrics, in which a counter's family has the suffix too.
        let counters = page.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
        let suffixed = |page: String, name| page.replace(&format!(" {name} "), &format!(" {name}_total "));
        fs::write(lab.dir().join("metrics"), counters.fold(page.clone(), suffixed))?;
        let page_file = Stdio::from(File::open(lab.dir().join("metrics"))?);
        judge(promtool.args(["check", "metrics"]).stdin(page_file).output()?, 0, &[])?;

        let series: String =
            page.lines().filter(|line| !line.starts_with('#')).flat_map(|it| [it, "\n"]).collect();
        let served = words_from(&series, "etcd_warden_");
        let manual = fs::read_to_string(in_checkout("docs/monitoring.md"))?;
        let listed = words_from(&manual, "etcd_warden_");
        ensure!(listed == served, "docs/monitoring.md does not list {served:#?}");
        let rules = fs::read_to_string(lab.dir().join("alerts.yaml"))?;
        ensure!(words_from(&rules, "etcd_warden_").is_subset(&served), "a rule reads what is not served");

        until("a scrape of every metric", || {
            let names = prometheus.get("label/__name__/values")?.to_string();
            Ok(words_from(&names, "etcd_warden_") == served)
        })?;
        prometheus.fill_dashboard()?;
        let is_pending = |alert| anyhow::Ok(prometheus.get("alerts")?.to_string().contains(alert));
        until("a quiet spell", || Ok(!is_pending("EtcdNoQuorum")?))?;
        fs::write(lab.dir().join("spec/cluster.json"), "sise: 1")?;
        until("the alert of the file", || is_pending("EtcdSpecRefused"))?;
        power_off(&[first])?;
        until("the alert", || is_pending("EtcdNoQuorum"))?;
        lacks(&prometheus.get("rules")?.to_string(), "lastError")
    })
}
