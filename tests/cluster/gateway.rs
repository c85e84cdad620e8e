//! The gateway, under a real API server and under plain clients.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use test_case::test_case;

use crate::harness::*;
use crate::support::api_server::ApiServer;
use crate::support::await_new_process;

fn start_gateway(node: &Node, flags: &[&str]) -> Result<KilledOnDrop> {
    node.start_gateway(flags).map(KilledOnDrop)
}

/// The member that a new connection through the node's gateway reaches.
fn reached(lab: &Lab, node: &Node) -> Result<MemberId> {
    Ok(MemberId(lab.call(&lab.gateway_url(node), async |client| client.status().await)?.member))
}

fn await_reached(lab: &Lab, node: &Node, what: &str, is_wanted: impl Fn(MemberId) -> bool) -> Result<()> {
    until(what, || reached(lab, node).map(&is_wanted))
}

fn id_on(node: &Node) -> Result<MemberId> {
    Ok(member_on(&node.status()?, node)?.id)
}

fn lead_from(node: &Node) -> Result<()> {
    until_ok("the handover", || node.command(&["member", "move-leader", &id_on(node)?.to_string()])).map(drop)
}

#[test]
fn an_api_server_fails_no_request_through_a_pivot_a_rollout_and_a_replacement_of_its_leader() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second, third]| {
        let Some(mut api) = ApiServer::beside(lab)? else { return Ok(()) };
        lab.start_boot(&["boot-etcd"])?;
        let spec = |setting: u32| {
            let env = vec![variable("GOGC", setting)];
            lab.write_spec(|spec| (spec.size, spec.pod.etcd_env) = (1, env))
        };
        spec(100)?;
        let _gateway = start_gateway(first, &["--endpoints", &lab.client_urls()[0]])?;
        (api.watch_cache, api.pause) = (true, 250..251);
        api.restart(&[lab.gateway_url(first)], &lab.dir().join("secrets/etcd-client-tls"))?;
        until_ok("every watch cache", || api.request("GET", "/readyz", ""))?;
        let lists = api.cache_lists()?;
        let unnoticed = |what: &str, act: &dyn Fn() -> Result<()>| {
            let requests = api.under_load(act)?;
            println!("{what}: {} requests, the slowest {:.2?}", requests.created.len(), requests.slowest);
            ensure!(requests.failures.is_empty(), "{what}: {:#?}", requests.failures);
            Ok(())
        };

        unnoticed("the pivot", &|| {
            first.start()?;
            first.await_status("the pivot", |it| it.is_ready_with(1) && !it.members[0].boot).map(drop)
        })?;
        unnoticed("the restart of the only member", &|| {
            let old = first.member_pid()?;
            spec(90)?;
            await_new_process(first, old)?;
            first.await_ready(1).map(drop)
        })?;
        unnoticed("the growth", &|| {
            [second, third].iter().for_each(|node| join_through(lab, node, first));
            start(&[second, third])?;
            until_ok("the scaling", || first.command(&["scale", "3"]))?;
            await_all_ready(&all, 3)
        })?;
        lead_from(first)?;
        unnoticed("the replacement", &|| {
            let old = id_on(first)?;
            first.command(&["member", "replace", &old.to_string()])?;
            await_replacement(second, old, 3).map(drop)
        })?;
        unnoticed("the rollout", &|| {
            let old = pids(&all)?;
            spec(80)?;
            all.iter().zip(old).try_for_each(|(node, old)| await_new_process(node, old))?;
            await_all_ready(&all, 3)
        })?;
        lead_from(first)?;
        unnoticed("the defragmentation", &|| first.command(&["defrag"]).map(drop))?;
        let again: Vec<_> = api.cache_lists()?.into_iter().filter(|line| !lists.contains(line)).collect();
        ensure!(again.is_empty(), "watch caches were listed again: {again:#?}");
        Ok(())
    })
}

#[test_case("3.2")]
#[test_case("3.5")]
fn with_no_warden_it_starts_from_the_disk_and_avoids_a_dead_or_frozen_member(version: &str) -> Result<()> {
    on_nodes(version, |lab, all @ [first, ..]: [&Node; 3]| {
        found(lab, &all, 3, |_| {})?.finish()?.check()?;
        await_all_ready(&all, 3)?;
        let own = id_on(first)?;
        kill_wardens(&all)?;
        let _gateway = start_gateway(first, &[])?;
        ensure!(reached(lab, first)? == own, "it passes the local voter over");
        let writer = lab.start_writer_at(vec![lab.gateway_url(first)])?;

        signal(first.member_pid()?, Signal::SIGSTOP)?;
        await_reached(lab, first, "another than the frozen member", |id| id != own)?;
        await_writes(&writer)?;
        signal(first.member_pid()?, Signal::SIGCONT)?;
        await_reached(lab, first, "the local member again", |id| id == own)?;

        first.kill_member()?;
        ensure!(reached(lab, first)? != own);
        await_writes(&writer)?;
        writer.finish()?.check()
    })
}

#[test]
fn a_drain_returns_once_an_open_connection_has_moved_and_it_comes_back_afterwards() -> Result<()> {
    on_cluster("3.5", |lab, [first, _, _], _| {
        let (own, _gateway) = (id_on(first)?, start_gateway(first, &[])?);
        // One client throughout, which redials only when its connection is closed.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(lab.client(&lab.gateway_url(first)))?;
        let serving = || until_ok("an answer", || Ok(MemberId(runtime.block_on(client.status())?.member)));
        ensure!(serving()? == own);
        first.command(&["drain", "--timeout", "2m"])?;
        ensure!(serving()? != own, "the connection is still on the drained member");
        first.command(&["undrain"])?;
        // Only an idle connection is moved without a need.
        poll(
            "the return",
            Duration::from_mins(2),
            |_| Duration::from_secs(3),
            || Ok((serving()? == own).then_some(())),
        )
    })
}

#[test]
fn a_connection_waits_for_a_member_to_listen_but_not_for_ever() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        let (member, own) = (format!("{}:22379", node.address()), lab.gateway_url(node));
        let _gateway = start_gateway(node, &["--endpoints", &format!("{own},http://{member}")])?;
        let connect = || {
            let stream = TcpStream::connect(own.trim_start_matches("https://"))?;
            stream.set_read_timeout(Some(Duration::from_mins(1)))?;
            anyhow::Ok(stream)
        };
        let began = Instant::now();
        ensure!(connect()?.read(&mut [0])? == 0 && began.elapsed() >= Duration::from_secs(15));

        let (mut client, mut said) = (connect()?, String::new());
        client.write_all(b"early")?;
        client.shutdown(std::net::Shutdown::Write)?;
        let listener = TcpListener::bind(&member)?;
        // The gateway's probes arrive there too.
        for mut stream in listener.incoming().flatten() {
            let mut first = [0; 5];
            if stream.read_exact(&mut first).is_ok() && first == *b"early" {
                stream.write_all(b"late")?;
                break;
            }
        }
        client.read_to_string(&mut said)?;
        ensure!(said == "late", "{said:?}");
        Ok(())
    })
}

#[test]
fn a_bad_or_taken_address_is_refused() -> Result<()> {
    on_nodes("3.5", |_, [node]| {
        expect(node, "gateway --listen localhost", 2, &["such as 127.0.0.1:2378"])?;
        let taken = TcpListener::bind((node.address(), 0))?;
        expect(node, &format!("gateway --listen {}", taken.local_addr()?), 1, &["check --listen"]).map(drop)
    })
}
