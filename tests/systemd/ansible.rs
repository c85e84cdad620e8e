//! The Ansible role, under the real `ansible-playbook`. `nsenter` stands in for ssh.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use etcd_warden::lab::ids;
use serde_json::{Value, json};

use crate::debian::url;
use crate::host::{Host, MEMBER};
use crate::site::{Site, has, on_hosts, package};
use crate::support::{ROOT, WARDEN};

const SSH: &str = r#"#!/bin/bash
init=$(cat "${0%/*}/${*: -2:1}.init")
[ "$(cat "/proc/$init/comm" 2>/dev/null)" = systemd ] || exit 255
exec env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin nsenter --all --target "$init" sh -c "${*: -1}"
"#;
const LIMIT: Duration = Duration::from_mins(10);

/// Runs the playbook, and boots each host that shuts down meanwhile. Returns the hosts that did, and the output.
fn play(site: &Site, variables: &Value) -> Result<(Vec<String>, String)> {
    let (dir, mut rebooted, began) = (site.lab.dir(), vec![], Instant::now());
    let announce =
        |host: &Host| fs::write(dir.join(format!("{}.init", host.address)), host.init().to_string());
    site.hosts.iter().try_for_each(announce)?;
    let log = File::create(dir.join("ansible.log"))?;
    let mut playbook = Command::new("ansible-playbook")
        .args(["-i", "inventory.json", "-e", &variables.to_string()])
        .arg(Path::new(ROOT).join("ansible/site.yml"))
        .envs([("HOME", dir), ("LC_ALL", "C.UTF-8".as_ref()), ("ANSIBLE_SSH_ARGS", "-C".as_ref())])
        .current_dir(dir)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    while playbook.try_wait()?.is_none() && began.elapsed() < LIMIT {
        for host in &site.hosts {
            if host.boot_if_off()? {
                announce(host)?;
                rebooted.push(host.name.clone());
            }
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    let said = fs::read_to_string(dir.join("ansible.log"))?;
    ensure!(playbook.try_wait()?.is_some_and(|exit| exit.success()), "the playbook has failed:\n{said}");
    Ok((rebooted, said))
}

fn write_inventory(site: &Site) -> Result<()> {
    let ssh = site.lab.dir().join("ssh");
    fs::write(&ssh, SSH)?;
    fs::set_permissions(&ssh, fs::Permissions::from_mode(0o755))?;
    let hosts: Value = site.hosts.iter().map(|it| (&it.name, json!({"ansible_host": it.address}))).collect();
    let vars = json!({
        "ansible_ssh_executable": ssh, "ansible_ssh_transfer_method": "piped", "ansible_pipelining": true,
        "ansible_become": false, "ansible_python_interpreter": "/usr/bin/python3",
        "etcd_warden_package": package()?, "etcd_warden_program": WARDEN, "etcd_warden_timeout": "3m",
        "etcd_warden_secrets_dir": site.lab.dir().join("secrets"),
        "etcd_warden_env": {"ETCD_WARDEN_LABEL": "node-role.kubernetes.io/master="},
        "etcd_warden_reboot_command": "systemctl --no-block start exit.target",
        "etcd_warden_boot_time_command": "systemctl show --property UserspaceTimestampMonotonic",
    });
    Ok(fs::write(
        site.lab.dir().join("inventory.json"),
        json!({"etcd": {"hosts": hosts, "vars": vars}}).to_string(),
    )?)
}

#[test]
fn the_role_installs_founds_changes_and_reboots_a_cluster_and_a_second_run_changes_nothing() -> Result<()> {
    if !has(&["ansible-playbook"]) {
        return Ok(());
    }
    on_hosts("3.6", |site, hosts @ [first, _, _]| {
        write_inventory(site)?;
        hosts.iter().try_for_each(|host| host.sh("dpkg --no-triggers --purge etcd-warden").map(drop))?;
        site.step("install and found");
        play(site, &json!({"etcd_warden_found": true}))?;
        let founded = first.await_ready(3)?;
        ensure!(
            !first.file("/etc/etcd-warden/secrets/etcd-ca").exists(),
            "the CA's key has left the controller"
        );
        site.lab.restart_clients_on(&site.lab.dir().join("secrets/etcd-client-tls"))?;
        let writer = site.lab.start_writer_at(hosts.iter().map(url).collect())?;

        site.step("change and reboot");
        let spec = json!({"size": 3, "pod": {"etcdEnv": [{"name": "ETCD_SNAPSHOT_COUNT", "value": "7777"}]}});
        let variables = json!({"etcd_warden_found": true, "etcd_warden_spec": spec});
        hosts.iter().try_for_each(|host| host.write("/run/reboot-required", ""))?;
        let (rebooted, _) = play(site, &variables)?;
        ensure!(rebooted == ["master-1", "master-2", "master-3"], "{rebooted:?} have rebooted");
        for host in hosts {
            host.sh(&format!("grep -qz SNAPSHOT_COUNT=7777 /proc/{}/environ", host.pid(MEMBER)?))?;
        }

        site.step("again");
        let state =
            || anyhow::Ok((hosts.each_ref().map(|host| host.pid(MEMBER).ok()), first.status()?.generation));
        let before = state()?;
        let (rebooted, said) = play(site, &variables)?;
        ensure!(
            rebooted.is_empty() && said.matches("changed=0").count() == 3 && state()? == before,
            "{said}"
        );
        let history = first.sh("etcd-warden history")?;
        ensure!(
            history.matches("root ran `drain").count() == 3 && !history.contains("quorum is lost"),
            "{history}"
        );
        ensure!(ids(&first.await_ready(3)?) == ids(&founded), "a member was replaced");
        writer.finish()?.check()
    })
}
