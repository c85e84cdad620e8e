//! The demo's scenario, chapter by chapter. Every claim that it prints is checked first.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::lab::{Lab, MemberStatus, Node, Status, ids, until};

const SEEDED_KEYS: usize = 100;

pub fn play(lab: &Lab) -> Result<()> {
    let story = Story { lab, worker: lab.worker(), late: lab.node(5) };
    say!("etcd {} on {}, files in {}", lab.version, lab.node(1).address(), lab.dir().display());

    chapter(1, "A plain etcd with data runs as the boot member");
    lab.start_boot(&["boot-etcd"])?;
    let writer = lab.start_writer()?;
    until("the first keys to be written", || Ok(writer.acknowledged() >= SEEDED_KEYS))?;
    say!("   it holds {SEEDED_KEYS} keys, and a client goes on writing until the end");

    story.pivot()?;
    story.kill_every_warden()?;
    story.grow()?;
    story.heal()?;
    story.shrink()?;
    story.power_cut()?;

    let tally = writer.finish()?;
    say!("\n{}", story.worker.command(&["status"])?);
    let gap = tally.longest_gap().as_secs_f32();
    say!("the longest gap between writes, the power cut included, was {gap:.1} s");
    say!("{} writes acknowledged, {} lost", tally.acknowledged, tally.lost);
    tally.check()
}

fn chapter(number: u8, title: &str) {
    say!("\n{number}. {title}");
}

fn done(since: Instant, what: &str) {
    say!("   {:4.1} s  {what}", since.elapsed().as_secs_f32());
}

fn placement(status: &Status) -> String {
    let place = |it: &MemberStatus| format!("{} on {}", it.name, it.node.as_deref().unwrap_or("?"));
    status.members.iter().map(place).collect::<Vec<_>>().join(", ")
}

struct Story<'a> {
    lab: &'a Lab,
    /// The node from which the cluster is watched, since it never has a member and so is never the victim.
    worker: &'a Node,
    /// A master that starts only after the cluster has grown.
    late: &'a Node,
}

impl Story<'_> {
    fn first_nodes(&self) -> impl DoubleEndedIterator<Item = &Node> {
        (1..=4).map(|number| self.lab.node(number)).chain([self.worker])
    }

    fn member_pids(&self) -> Result<Vec<Option<u32>>> {
        self.first_nodes().chain([self.late]).map(Node::member_pid).collect()
    }

    fn pivot(&self) -> Result<()> {
        chapter(2, "Wardens start on four masters and a worker, and pivot");
        self.lab.write_spec(|spec| spec.size = 1)?;
        let began = Instant::now();
        self.first_nodes().try_for_each(Node::start)?;
        let status = self.worker.await_ready(1)?;
        let first = format!("{}-0000", self.lab.cluster.name);
        let is_pivoted = status.members.iter().all(|member| member.name == first && member.leader);
        ensure!(is_pivoted, "the pivot ended with {}", placement(&status));
        done(began, &format!("{} leads, and the boot member is removed", placement(&status)));
        self.lab.kill_boot()
    }

    fn kill_every_warden(&self) -> Result<()> {
        chapter(3, "Every warden is killed with SIGKILL and started again");
        let before = self.member_pids()?;
        self.first_nodes().try_for_each(Node::kill)?;
        let began = Instant::now();
        self.first_nodes().try_for_each(Node::start)?;
        self.first_nodes().try_for_each(|node| node.await_ready(1).map(drop))?;
        ensure!(self.member_pids()? == before, "an etcd process was restarted");
        done(began, "all five have found the cluster again, and etcd has the same PID");
        Ok(())
    }

    fn grow(&self) -> Result<()> {
        chapter(4, "scale 4");
        let began = Instant::now();
        self.worker.command(&["scale", "4"])?;
        let status = self.worker.await_ready(4)?;
        ensure!(self.worker.member_pid()?.is_none(), "the worker got a member");
        done(began, &placement(&status));

        let began = Instant::now();
        self.late.set_flags(&["--join", &self.lab.client_url(self.lab.node(1))]);
        self.late.start()?;
        self.worker.await_status("the late node to register", |status| {
            status.nodes.iter().any(|node| node.name == self.late.name)
        })?;
        done(began, &format!("{} starts only now, comes in by --join, and is a spare", self.late.name));
        Ok(())
    }

    fn follower(&self, nth: usize) -> Result<(Status, MemberStatus, &Node)> {
        let status = self.worker.await_ready(4)?;
        let mut followers = status.members.iter().filter(|member| !member.leader);
        let member = followers.nth(nth).context("too few followers")?.clone();
        let node = self.lab.node_of(&member)?;
        Ok((status, member, node))
    }

    fn heal(&self) -> Result<()> {
        chapter(5, "One member is killed, and another's data is wiped");
        let (before, member, node) = self.follower(0)?;
        node.kill_member()?;
        let began = Instant::now();
        ensure!(ids(&self.worker.await_ready(4)?) == ids(&before), "the killed member was replaced");
        done(began, &format!("{} is back in place", member.name));

        let (_, member, node) = self.follower(1)?;
        node.wipe_data()?;
        let began = Instant::now();
        let is_replaced = |status: &Status| status.ready && !ids(status).contains(&member.id);
        let after = self.worker.await_status("the replacement", is_replaced)?;
        let is_new = |new: &&MemberStatus| before.members.iter().all(|old| old.name != new.name);
        let new: Vec<_> = after.members.iter().filter(is_new).collect();
        let ([new], 4) = (&new[..], after.members.len()) else {
            anyhow::bail!("the cluster is now {}", placement(&after))
        };
        done(began, &format!("{} is replaced by {}", member.name, new.name));
        Ok(())
    }

    fn shrink(&self) -> Result<()> {
        chapter(6, "scale 3, and the coordinator is killed in the middle");
        let is_coordinated = |status: &Status| status.ready && status.coordinator.is_some();
        let before = self.worker.await_status("a coordinator", is_coordinated)?;
        let victim = self.lab.node_named(before.coordinator.as_deref().unwrap_or_default())?;
        let witness = self.first_nodes().rfind(|node| node.name != victim.name).context("no other node")?;
        let in_flight = std::thread::scope(|scope| {
            let (watching, is_watching) = std::sync::mpsc::channel();
            let killer = scope.spawn(|| self.lab.kill_once_an_operation_begins(victim, watching));
            if is_watching.recv().is_ok() {
                witness.command(&["scale", "3"])?;
            }
            killer.join().ok().context("the killer panicked")?
        })?;
        let began = Instant::now();
        say!("           {} dies while {in_flight}", victim.name);

        let taken_over = witness.await_status("a successor", |status| {
            status.coordinator.as_ref().is_some_and(|name| *name != victim.name)
        })?;
        done(began, &format!("{} coordinates", taken_over.coordinator.unwrap_or_default()));
        let after = witness.await_ready(3)?;
        ensure!(ids(&after).is_subset(&ids(&before)), "the cluster is now {}", placement(&after));
        done(began, &format!("exactly one member has left: {}", placement(&after)));
        victim.start()?;
        victim.await_ready(3).map(drop)
    }

    fn power_cut(&self) -> Result<()> {
        chapter(7, "Everything is killed, and started in another order");
        let before = self.worker.await_ready(3)?;
        let nodes = || self.first_nodes().chain([self.late]);
        nodes().try_for_each(Node::kill)?;
        nodes().try_for_each(Node::kill_member)?;
        let began = Instant::now();
        nodes().rev().try_for_each(Node::start)?;
        for node in nodes() {
            let after = node.await_ready(3)?;
            let is_same = after.cluster_id == before.cluster_id && ids(&after) == ids(&before);
            ensure!(is_same, "{} sees {}", node.name, placement(&after));
        }
        done(began, "the same cluster ID and the same member IDs, with no boot member");
        Ok(())
    }
}
