//! Bad input is told its real cause and a fix, before any membership change.

use std::fs;
use std::net::TcpListener;

use crate::harness::*;

#[test]
fn each_obstacle_to_a_pivot_is_named_and_the_boot_member_is_left_alone() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        lab.start_boot(&["boot-etcd"])?;
        let (writer, boot) = (lab.start_writer()?, lab.client_urls().remove(0));
        let dir = lab.dir().display();
        // Each case is a fresh node's first start.
        let refused = |flags: &[&str], cause_and_fix: &[&str]| {
            node.set_flags(flags);
            node.start()?;
            await_words(node, cause_and_fix)?;
            ensure!(member_count(lab, &boot)? == 1, "the membership changed despite {cause_and_fix:?}");
            reimage(node)
        };

        let nowhere = lab.client_url(lab.node(8));
        lab.write_spec(|spec| {
            spec.self_hosted.get_or_insert_default().boot_member_client_endpoint = Some(nowhere.clone());
        })?;
        refused(&[], &[&nowhere, "connection refused", "correct selfHosted.bootMemberClientEndpoint"])?;
        lab.write_spec(|_| {})?;

        let other = format!("{dir}/other-secrets");
        let flags = ["--secrets-dir", &other];
        refused(&flags, &["etcd-peer-tls does not exist", "pki init"])?;
        node.command(&["pki", "init", "--secrets-dir", &other, "--host", &node.address()])?;
        refused(&flags, &["not signed by the CA", "the cluster's own CA"])?;
        fs::remove_file(format!("{other}/etcd-server-tls/server.key"))?;
        refused(&flags, &["lacks server.key", "add what is missing"])?;

        let unnamed = format!("{}00", node.address());
        refused(&["--address", &unnamed], &[&format!("does not name {unnamed}"), "fix:"])?;

        node.setup().env.push(("PATH".into(), String::new()));
        let says = ["no etcd 3.5 is installed", "put it in --etcd-dir"];
        refused(&["--etcd-dir", &format!("{dir}/spec")], &says)?;
        node.setup().env.clear();

        let squatter = TcpListener::bind(lab.client_url(node).replace("https://", ""))?;
        refused(&[], &["cannot listen on", "change --client-port"])?;
        drop(squatter);

        let says = ["takes 1 eligible node", "broken", "start a warden on another"];
        refused(&["--taint", "broken:NoSchedule"], &says)?;

        node.set_flags(&[]);
        node.start()?;
        ensure!(member_on(&node.await_ready(1)?, node)?.name == "kube-etcd-0000", "a join was begun before");
        writer.finish()?.check()
    })
}

#[test]
fn run_refuses_what_it_cannot_start_from() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        expect(node, "status", 1, &["no warden is running", "fix:"])?;
        expect(node, "run", 2, &["holds no cluster to resume", "fix: pass --spec FILE", "--join URL"])?;
        expect(node, "run --join master-1:2379", 2, &["https://HOST:PORT"])?;

        let spec = lab.write_spec(|_| {})?;
        fs::write(node.state_dir().join("state.json"), r#"{"format":1,"crc32":7,"rec"#)?;
        judge(node.run_command().output()?, 1, &["state.json", "damaged", "fix:"])?;
        fs::remove_file(node.state_dir().join("state.json"))?;
        fs::write(spec, "sise: 3")?;
        judge(node.run_command().output()?, 2, &["sise", "size"]).map(drop)
    })
}
