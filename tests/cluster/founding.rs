//! `init` and `--join`: a cluster is founded once, and only by a person.

use std::net::TcpStream;
use std::time::Duration;

use crate::harness::*;

#[test]
fn init_founds_once_and_five_nodes_that_start_together_all_join() -> Result<()> {
    on_nodes::<5>("3.5", |lab, all @ [first, second, ..]| {
        lab.write_spec(|spec| spec.size = 5)?;
        introduce(lab, &all);
        start(&all)?;
        for node in all {
            await_words(node, &["no cluster has been founded", "etcd-warden init"])?;
        }
        expect(first, "status", 1, &["no cluster yet"])?;

        expect(first, "init", 0, &["founded kube-etcd with ID"])?;
        let writer = lab.start_writer()?;
        expect(first, "init", 0, &["unchanged"])?;
        let cluster = first.await_ready(5)?.cluster_id;
        expect(second, "init", 0, &["unchanged"])?;
        for node in all {
            ensure!(node.await_ready(5)?.cluster_id == cluster, "{} has another cluster", node.name);
        }
        expect(first, "status", 0, &["can survive 2 failures"])?;
        writer.finish()?.check()
    })
}

#[test]
fn init_on_two_hosts_at_once_founds_one_cluster() -> Result<()> {
    on_nodes::<2>("3.5", |lab, both| {
        lab.write_spec(|spec| spec.size = 2)?;
        introduce(lab, &both);
        start(&both)?;
        let writer = lab.start_writer()?;
        // Each may yield to the other, and then says to try again.
        until("a founding", || {
            let outcomes = std::thread::scope(|scope| {
                both.map(|node| scope.spawn(|| node.command(&["init"]))).map(|init| init.join())
            });
            Ok(outcomes.iter().any(|outcome| matches!(outcome, Ok(Ok(_)))))
        })?;
        let cluster = both[0].await_ready(2)?.cluster_id;
        ensure!(both[1].await_ready(2)?.cluster_id == cluster, "there are two clusters");
        writer.finish()?.check()
    })
}

#[test]
fn init_waits_for_a_silent_warden_and_does_not_take_itself_for_a_peer() -> Result<()> {
    on_nodes("3.5", |lab, [founder, other]| {
        lab.write_spec(|_| {})?;
        introduce(lab, &[founder, other]);
        // Another spelling of its own address, which its certificates must name too.
        let alias = format!("::ffff:{}", founder.address());
        let pki_init = format!("pki init --secrets-dir {}/secrets --host {alias}", lab.dir().display());
        expect(founder, &pki_init, 0, &[])?;
        let own_url = lab.client_url(founder).replace(&founder.address(), &format!("[{alias}]"));
        add_flags(founder, &["--join", &own_url]);
        start(&[founder, other])?;

        signal(other.warden_pid(), Signal::SIGSTOP)?;
        let says = ["there may be a cluster already", &other.address(), "is silent", "fix:"];
        expect(founder, "init", 1, &says)?;
        signal(other.warden_pid(), Signal::SIGCONT)?;
        expect(founder, "init", 0, &["founded"]).map(drop)
    })
}

#[test]
fn a_reimaged_first_node_founds_nothing_while_its_peers_are_silent_and_then_rejoins() -> Result<()> {
    on_cluster("3.5", |lab, [first, second, third], _| {
        let before = first.await_ready(3)?;
        let pids = [second.warden_pid(), third.warden_pid(), second.member_pid()?, third.member_pid()?];

        reimage(first)?;
        pids.into_iter().try_for_each(|pid| signal(pid, Signal::SIGSTOP))?;
        start(&[first])?;
        expect(first, "init", 1, &["there may be a cluster already", "is silent"])?;
        let client_address = lab.client_url(first).replace("https://", "");
        throughout(Duration::from_secs(1), || {
            ensure!(first.member_pid()?.is_none(), "it runs a member");
            ensure!(TcpStream::connect(&client_address).is_err(), "it serves");
            Ok(())
        })?;

        pids.into_iter().try_for_each(|pid| signal(pid, Signal::SIGCONT))?;
        let after = await_replacement(first, member_on(&before, first)?.id, 3)?;
        ensure!(after.cluster_id == before.cluster_id, "it is in another cluster");
        ensure!(member_on(&after, first)?.name != member_on(&before, first)?.name, "a name was reused");
        expect(first, "init", 0, &["unchanged"])
    })
}
