//! Founding a cluster, and asking questions of it.

mod age;
mod data;
mod faults;
mod output;
mod s3;
pub mod stores;

use std::fs;
use std::time::{Duration, Instant};

pub use anyhow::{Context, Result, bail, ensure};
pub use etcd_warden::lab::*;
use serde_json::Value;

pub use self::age::*;
pub use self::data::*;
pub use self::faults::*;
pub use self::output::*;
pub use self::s3::*;
pub use crate::support::{
    KilledOnDrop, ROOT, SPEC, STATE, alongside, connect_tls, kill_wardens, output, path_in, power_off, seal,
    signal, variable, wrong_clock,
};

/// The shortest `replaceAfter` that a healthy member on a busy machine does not run into.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(6);

/// Runs `test` in a fresh lab. A failure comes with each warden's status and the end of its log.
pub fn on(version: &str, test: impl FnOnce(&mut Lab) -> Result<()>) -> Result<()> {
    let Some(mut lab) = crate::support::lab(version) else { return Ok(()) };
    test(&mut lab).inspect_err(|_| eprintln!("{}", lab.report()))
}

/// Runs `test` in a fresh lab, and hands it as many nodes as it names.
pub fn on_nodes<const N: usize>(
    version: &str,
    test: impl FnOnce(&Lab, [&Node; N]) -> Result<()>,
) -> Result<()> {
    on(version, |lab| test(lab, nodes(lab)))
}

/// Runs `test` on a cluster with a member on each node that it names, under a writer that must lose nothing.
pub fn on_cluster<const N: usize, T>(
    version: &str,
    test: impl FnOnce(&Lab, [&Node; N], &Writer) -> Result<T>,
) -> Result<()> {
    on_nodes(version, |lab, all| {
        let writer = found(lab, &all, N, |_| {})?;
        test(lab, all, &writer)?;
        writer.finish()?.check()
    })
}

pub fn nodes<const N: usize>(lab: &Lab) -> [&Node; N] {
    std::array::from_fn(|index| lab.node(index as u8 + 1))
}

/// Gives every node the same `--join`, which lists them all.
pub fn introduce(lab: &Lab, nodes: &[&Node]) {
    let urls: Vec<_> = nodes.iter().map(|node| lab.client_url(node)).collect();
    nodes.iter().for_each(|node| add_flags(node, &["--join", &urls.join(",")]));
}

pub fn join_through(lab: &Lab, node: &Node, member: &Node) {
    add_flags(node, &["--join", &lab.client_url(member)]);
}

pub fn add_flags(node: &Node, flags: &[&str]) {
    node.setup().flags.extend(flags.iter().map(ToString::to_string));
}

pub fn start(nodes: &[&Node]) -> Result<()> {
    nodes.iter().try_for_each(|node| node.start())?;
    nodes.iter().try_for_each(|node| node.await_status("a first answer", |_| true).map(drop))
}

/// Founds a cluster with members on the first `size` of `nodes`, and starts a writer. The rest are spares.
pub fn found(lab: &Lab, nodes: &[&Node], size: usize, edit: impl FnOnce(&mut Spec)) -> Result<Writer> {
    lab.write_spec(|spec| {
        spec.size = size;
        edit(spec);
    })?;
    introduce(lab, nodes);
    let (members, spares) = nodes.split_at(size);
    start(members)?;
    // It refuses for as long as a peer is too slow to answer.
    until_ok("a founding", || nodes[0].command(&["init"]))?;
    let writer = lab.start_writer()?;
    nodes[0].await_ready(size)?;
    start(spares)?;
    nodes[0].await_status("every node", |status| status.ready && status.nodes.len() == nodes.len())?;
    await_writes(&writer)?;
    Ok(writer)
}

/// Writes an edited copy of the spec file, which no warden watches, and returns its path.
pub fn edited_spec(lab: &Lab, edit: impl FnOnce(&mut Value)) -> Result<String> {
    let mut document: Value = serde_json::from_slice(&fs::read(lab.dir().join("spec/cluster.json"))?)?;
    edit(&mut document["spec"]);
    let path = path_in(lab, "edited.json");
    fs::write(&path, document.to_string())?;
    Ok(path)
}

pub fn await_writes(writer: &Writer) -> Result<()> {
    let so_far = writer.acknowledged();
    until("more writes", || Ok(writer.acknowledged() >= so_far + 20))
}

pub fn pids(nodes: &[&Node]) -> Result<Vec<Option<u32>>> {
    nodes.iter().map(|node| node.member_pid()).collect()
}

/// The environment of the node's member, with a NUL after each variable.
pub fn environment(node: &Node) -> Result<String> {
    let pid = node.member_pid()?.context("no member")?;
    Ok(fs::read_to_string(format!("/proc/{pid}/environ"))?)
}

/// The program and the arguments of the node's member.
pub fn command_line(node: &Node) -> Result<Vec<String>> {
    let pid = node.member_pid()?.context("no member")?;
    Ok(fs::read_to_string(format!("/proc/{pid}/cmdline"))?.split_terminator('\0').map(String::from).collect())
}

pub fn member_on<'a>(status: &'a Status, node: &Node) -> Result<&'a MemberStatus> {
    let found = status.members.iter().find(|member| member.node.as_ref() == Some(&node.name));
    found.with_context(|| format!("{} has no member: {:?}", node.name, status.members))
}

/// All that `status` has to say in words.
pub fn words(status: &Status) -> String {
    let errors = status.members.iter().filter_map(|member| member.error.as_deref());
    let activity = [status.activity.message.as_str()].into_iter().chain(status.activity.fix.as_deref());
    activity.chain(errors).chain(status.warnings.iter().map(String::as_str)).collect::<Vec<_>>().join("\n")
}

pub fn await_words(node: &Node, wanted: &[&str]) -> Result<Status> {
    node.await_status(&format!("{wanted:?}"), |status| wanted.iter().all(|part| words(status).contains(part)))
}

pub fn await_all_ready(nodes: &[&Node], size: usize) -> Result<()> {
    nodes.iter().try_for_each(|node| node.await_ready(size).map(drop))
}

/// Waits until `gone` has left and the cluster is ready with `size` members.
pub fn await_replacement(witness: &Node, gone: MemberId, size: usize) -> Result<Status> {
    witness.await_status(&format!("the replacement of {gone}"), |status| {
        status.is_ready_with(size) && !ids(status).contains(&gone)
    })
}

/// Waits until all of `nodes` have a member in one ready cluster of that epoch.
pub fn await_epoch(nodes: &[&Node], epoch: u32) -> Result<Status> {
    let is_whole = |status: &Status| status.epoch == epoch && status.is_ready_with(nodes.len());
    let seen = nodes.iter().map(|node| node.await_status(&format!("epoch {epoch}"), is_whole));
    let mut seen = seen.collect::<Result<Vec<_>>>()?;
    let last = seen.pop().context("no node")?;
    ensure!(seen.iter().all(|status| status.cluster_id == last.cluster_id), "there is more than one cluster");
    Ok(last)
}

/// For what must not happen: there is no condition to wait for, so it is given its chance.
pub fn throughout(period: Duration, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < period {
        check()?;
        std::thread::sleep(Duration::from_millis(250));
    }
    check()
}

/// How many members' data the node has moved aside.
pub fn retired(node: &Node) -> usize {
    let folders = node.state_dir().join("data/retired").read_dir().into_iter().flatten().flatten();
    folders.filter(|folder| folder.path().join("member/snap/db").exists()).count()
}
