//! Checks of the cluster as it is or, before there is one, as the spec would have it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::remark::{GIVE_A_SPEC, Remark, ok};
use crate::doctor::Grade::{Failed, Unknown, Warning};
use crate::doctor::examine::Facts;
use crate::model::{Alarm, Cluster, Member, Probe, View, Wait, World};
use crate::plan::{failure_tolerance, format, no_quorum};
use crate::problem::Problem;
use crate::spec::{Bytes, Span, Spec};

const NEARLY_FULL_PERCENT: u64 = 80;

fn answering(world: &World) -> impl Iterator<Item = (&Member, &Probe)> + Clone {
    let members = world.cluster_view.any().into_iter().flat_map(|view| &view.members);
    members.filter_map(|member| Some((member, member.probe.as_ref().ok()?)))
}

fn denied() -> Remark {
    Unknown.with("etcd refuses this node's requests", "see the check auth")
}

/// The spec of a cluster that is yet to be founded, or why nothing can be said of the cluster.
fn planned_spec(world: &World) -> Result<&Spec, Remark> {
    match world.spec() {
        _ if world.denial().is_some() => Err(denied()),
        Some(spec) if world.node_state.cluster.is_none() && world.cluster_view.any().is_none() => Ok(spec),
        Some(_) => Err(Unknown.with("no member answers", "see the other checks, and `etcd-warden status`")),
        None => Err(Unknown.with("this node has no spec and knows no cluster", GIVE_A_SPEC)),
    }
}

pub fn quota(Facts { world, quotas, .. }: &Facts) -> Remark {
    let usage = answering(world).map(|(member, probe)| {
        let quota = quotas.get(&member.id).copied().unwrap_or_else(|| world.quota_in_spec());
        (probe.db_size.saturating_mul(100) / quota.max(1), probe.db_size, quota, member.label())
    });
    let Some((percent, size, quota, name)) = usage.max() else {
        let planned = |spec: &Spec| ok(format!("each database may grow to {}", Bytes(spec.quota())));
        return planned_spec(world).map_or_else(|unknown| unknown, planned);
    };
    let of = match quota {
        u64::MAX => "and has no quota".into(),
        _ => format!("of {} ({percent}%)", Bytes(quota)),
    };
    let fullest = format!("the fullest database, {name}'s, takes {} {of}", Bytes(size));
    match world.cluster_view.any().and_then(View::alarm) {
        Some(alarm) => {
            let cause = if matches!(alarm, Alarm::NoSpace) { format!("; {fullest}") } else { String::new() };
            let fix = "`etcd-warden status` says whether the wardens can lift it, and what to do if not";
            Failed.with(format!("etcd refuses writes under a {alarm} alarm{cause}"), fix)
        }
        None if percent >= NEARLY_FULL_PERCENT => Warning.with(
            fullest,
            "run `etcd-warden defrag`; if that frees little, raise ETCD_QUOTA_BACKEND_BYTES in pod.etcdEnv",
        ),
        None => ok(fullest),
    }
}

pub fn versions(Facts { world, program, .. }: &Facts) -> Vec<Remark> {
    let running: BTreeSet<_> = answering(world).map(|(_, probe)| probe.version).collect();
    let listed = running.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
    let members = if running.is_empty() { String::new() } else { format!("; the members run {listed}") };
    let mut remarks = vec![match program {
        Some(Ok((path, version))) => {
            ok(format!("this node has etcd {version} at {}{members}", path.display()))
        }
        Some(Err(error)) => Failed.of(error.clone()),
        None if running.is_empty() => Unknown.with(
            "the member runs from an image, which only a warden can try",
            "`etcd-warden status` says if it cannot be pulled",
        ),
        None => ok(format!("the members run etcd {listed}")),
    }];
    let fix = "`etcd-warden status` says whether a rollout is under way, or what it waits for";
    let wanted = world.spec().and_then(|spec| spec.version);
    if let Some(wanted) = wanted.filter(|wanted| running.iter().any(|version| !wanted.accepts(*version))) {
        remarks.push(Warning.with(format!("the spec asks for etcd {wanted}{members}"), fix));
    } else if running.first().map(|it| it.minor) != running.last().map(|it| it.minor) {
        remarks.push(Warning.with(format!("the members run different minor versions, {listed}"), fix));
    }
    let own = program.iter().flatten().map(|(_, version)| *version);
    let faults = running.into_iter().chain(own).collect::<BTreeSet<_>>().into_iter();
    remarks.extend(faults.filter_map(|version| {
        let Problem { message, fix } = version.known_fault()?;
        Some(Warning.with(message, format!("{}: install it on each node, and name it in the spec", fix?)))
    }));
    remarks
}

pub fn tolerance(Facts { world, .. }: &Facts) -> Remark {
    let grow = "start wardens on three nodes, and set the size to 3";
    let Some(view) = world.cluster_view.current() else {
        if world.denial().is_some() {
            return denied();
        }
        if world.node_state.cluster.is_some() || world.cluster_view.any().is_some() {
            let wait = no_quorum(world);
            // Its advice is `recover`, which is for a warden that can read what it would replace.
            let fix = format::require_readable(world).err().as_ref().unwrap_or(&wait).fix();
            return Failed.with(wait.to_string(), fix.unwrap_or_default());
        }
        return match planned_spec(world).map(|spec| spec.size) {
            Ok(size @ ..3) => Warning.with(format!("a cluster of {size} will survive no failure"), grow),
            Ok(size) => ok(format!("a cluster of {size} will survive the failure of {}", (size - 1) / 2)),
            Err(unknown) => unknown,
        };
    };
    let (voters, troubles) = (view.voters().count(), view.troubles());
    let unsupervised = voters.saturating_sub(troubles.len()).saturating_sub(voters / 2 + 1);
    let cluster = Cluster::current(world);
    let spare = cluster.map_or(unsupervised, failure_tolerance);
    // Its member answers, and is counted as down all the same.
    let hold = cluster.and_then(|cluster| cluster.state.slot.as_ref());
    let hold = hold.map(|hold| Wait::behind(hold).to_string());
    let state = match spare {
        0 if voters == 1 => "the failure of the only voter would end quorum".into(),
        0 => format!("the failure of one of the {voters} voters would end quorum"),
        spare => format!("{spare} of the {voters} voters can fail"),
    };
    match (spare, troubles.is_empty()) {
        (0, true) if voters < 3 => Warning.with(state, grow),
        (1.., true) => ok(state),
        _ => Warning.with(
            [state].into_iter().chain(troubles).chain(hold).collect::<Vec<_>>().join("; "),
            "`etcd-warden status` says whether that mends itself; if not, bring the member back or add a spare node",
        ),
    }
}

pub fn backups(Facts { world, .. }: &Facts) -> Remark {
    let Some(spec) = world.spec() else {
        return Unknown.with("no spec says whether any are scheduled", GIVE_A_SPEC);
    };
    let Some(backup) = &spec.backup else {
        let found = if spec.has_local_backups() { "none leave the masters" } else { "none are taken" };
        return Warning.with(found, "set backup.destination in the spec");
    };
    let (place, interval) = (&backup.destination, Span(backup.interval()));
    let records = world.cluster_view.any().and_then(|view| view.records.as_ref().ok());
    let Some(maintenance) = records.and_then(|records| Some(&records.state.as_ref()?.maintenance)) else {
        return match planned_spec(world) {
            Err(unknown) if records.is_none() => unknown,
            _ => ok(format!("one will go to {place} every {interval}")),
        };
    };
    let fix = "`etcd-warden backup save` tries one now, and says what is wrong";
    let last = maintenance.last_backup.as_ref().filter(|last| last.destination == *place);
    let age = last.map(|last| world.now.duration_since(last.time).as_secs().try_into().unwrap_or_default());
    let age = age.map(Duration::from_secs);
    let newest = match last.zip(age) {
        Some((last, age)) => format!("the last is {} old, at {}", Span(age), last.location),
        None => format!("none has gone to {place} yet"),
    };
    match (&maintenance.backup_failure, age) {
        (Some(why), _) => {
            let why = why.lines().next().unwrap_or_default();
            Failed.with(format!("the last attempt failed {why}; {newest}"), fix)
        }
        (None, Some(age)) if age > backup.overdue_after() => {
            Failed.with(format!("one is due every {interval}, and {newest}"), fix)
        }
        (None, Some(_)) => ok(newest),
        (None, None) => Warning.with(newest, fix),
    }
}
