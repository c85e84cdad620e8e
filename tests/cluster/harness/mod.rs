//! Founding a cluster, and asking questions of it.

mod ballast;
mod epochs;
mod faults;
mod output;
mod s3;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use etcd_warden::lab::*;

pub use self::ballast::*;
pub use self::epochs::*;
pub use self::faults::*;
pub use self::output::*;
pub use self::s3::*;
pub use crate::support::{KilledOnDrop, await_new_process, path_in, signal, until_ok, variable, wrong_clock};

/// The shortest `replaceAfter` that a healthy member on a busy machine does not run into.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(6);

/// Runs `test` in a fresh lab. A failure comes with each warden's status and the end of its log.
pub fn on(version: &str, test: impl FnOnce(&mut Lab) -> Result<()>) -> Result<()> {
    let Some(mut lab) = crate::support::lab(version) else { return Ok(()) };
    test(&mut lab).inspect_err(|_| eprintln!("{}", lab.report()))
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

pub fn await_writes(writer: &Writer) -> Result<()> {
    let so_far = writer.acknowledged();
    until("more writes", || Ok(writer.acknowledged() >= so_far + 20))
}

pub fn ids(status: &Status) -> BTreeSet<MemberId> {
    status.members.iter().map(|member| member.id).collect()
}

pub fn pids(nodes: &[&Node]) -> Result<Vec<Option<u32>>> {
    nodes.iter().map(|node| node.member_pid()).collect()
}

/// The environment of the node's member, with a NUL after each variable.
pub fn environment(node: &Node) -> Result<String> {
    let pid = node.member_pid()?.context("no member")?;
    Ok(std::fs::read_to_string(format!("/proc/{pid}/environ"))?)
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
        status.ready && status.members.len() == size && !ids(status).contains(&gone)
    })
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

/// Repeats `step` in a thread, with that pause after each, for as long as `work` runs or until a step fails.
pub fn alongside(
    pause: Duration,
    mut step: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let steps = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                step()?;
                std::thread::sleep(pause);
            }
            Ok(())
        });
        let outcome = work();
        is_over.store(true, Ordering::Relaxed);
        outcome.and(steps.join().ok().context("a step panicked")?)
    })
}

/// Fails unless `text` has all of `parts`, in that order.
pub fn in_order(text: &str, parts: &[&str]) -> Result<()> {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).with_context(|| format!("{part:?} of {parts:?} is not in:\n{text}"))?.1;
    }
    Ok(())
}

pub fn lacks(text: &str, part: &str) -> Result<()> {
    ensure!(!text.contains(part), "{part:?} is in:\n{text}");
    Ok(())
}

/// How many members' data the node has moved aside.
pub fn retired(node: &Node) -> usize {
    let folders = node.state_dir().join("data/retired").read_dir().into_iter().flatten().flatten();
    folders.filter(|folder| folder.path().join("member/snap/db").exists()).count()
}

/// From etcd itself, not from a warden.
pub fn member_count(lab: &Lab, url: &str) -> Result<usize> {
    Ok(lab.call(url, async |client| client.members().await)?.members.len())
}
