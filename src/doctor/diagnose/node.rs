//! Checks of this node by itself: its warden, its certificates and its disk.

use std::time::Duration;

use super::remark::{GIVE_A_SPEC, Remark, milliseconds, ok, or_else};
use crate::api::status::{expiry_warning, refused_setting};
use crate::doctor::Grade::{Failed, Unknown, Warning};
use crate::doctor::examine::{Disk, Facts};
use crate::model::{Cluster, LOG_SPACE, Wait};
use crate::node::preflight::space_to_join;
use crate::plan::format;
use crate::problem::Problem;
use crate::spec::Bytes;

/// The limit that etcd's makers set for the 99th percentile of sync times.
const SLOW_SYNC: Duration = Duration::from_millis(10);

pub fn warden(Facts { world, warden, way_to_start, .. }: &Facts) -> Remark {
    let (name, host) = (&world.node.name, &world.node.site.host);
    if let Err(wait) = format::require_readable(world) {
        return Failed.of(wait.problem());
    }
    let namesake =
        Cluster::current(world).and_then(|cluster| cluster.node(name)).map(|other| &other.node.site);
    if let Some(other) =
        namesake.filter(|other| (&other.host, other.warden_port) != (host, world.node.site.warden_port))
    {
        let taken = Wait::NameTaken { name: name.clone(), host: other.host.clone() };
        return Failed.of(taken.problem());
    }
    match warden {
        Ok(true) => ok(format!("running on {name}, at {host}")),
        Ok(false) if world.node_state.cluster.is_none() => {
            ok(format!("not running yet; {name} is checked for a first start at {host}"))
        }
        Ok(false) => Warning.with(
            format!(
                "none is running on {name}, so its member is not healed, upgraded or given new certificates"
            ),
            format!("start it: {way_to_start}"),
        ),
        Err(why) => Unknown.with(why, "read its log, and restart it; that leaves etcd running"),
    }
}

pub fn spec(Facts { world, spec_problem, .. }: &Facts) -> impl Iterator<Item = Remark> {
    let not_in_force = spec_problem.clone().map(|it| Failed.of(it.or_fix("correct the spec")));
    not_in_force.into_iter().chain(refused_setting(world).map(|it| Warning.of(it)))
}

pub fn certificates(Facts { world, secrets, .. }: &Facts) -> Vec<Remark> {
    if !world.needs_certificates() {
        return vec![match world.spec() {
            None => Unknown.with("no spec says which secrets to check", GIVE_A_SPEC),
            Some(_) => Warning.with(
                "the spec has no TLS, so whoever reaches the ports can read and write every key",
                "add TLS to the spec before the cluster is founded; `etcd-warden pki init` makes the secrets",
            ),
        }];
    }
    let fault = secrets.fault.clone().map(|fault| match secrets.has_good_copy {
        true => Warning.of(Problem { message: fault.message + "; the last good set stays in use", ..fault }),
        false => Failed.of(fault),
    });
    let are_in_use = secrets.fault.is_none() || secrets.has_good_copy;
    let expiry = expiry_warning(&secrets.lifetimes, world.now).filter(|_| are_in_use);
    let expiry = expiry.map(|warning| Warning.of(warning));
    or_else(fault.into_iter().chain(expiry), || {
        let end = secrets.lifetimes.iter().map(|lifetime| lifetime.not_after).min();
        let until = end.map(|end| format!(" until {end:.0}")).unwrap_or_default();
        ok(format!("valid for {}{until}", world.node.site.host))
    })
}

pub fn fsync(Facts { disk, wal_disk, has_wal_with_data, .. }: &Facts) -> Remark {
    if wal_disk.is_some() && *has_wal_with_data {
        let fix = "`etcd-warden member replace` it, and its successor's is in --wal-dir";
        return Warning.with("this node's member has its log with its data, and not in --wal-dir", fix);
    }
    let (disk, flag) = wal_disk.as_ref().map_or((disk, "--data-dir"), |disk| (disk, "--wal-dir"));
    let path = disk.path.display();
    let fix = format!("put {flag} on a local SSD that nothing else keeps busy");
    let syncs = match &disk.syncs {
        Ok(syncs) => syncs,
        Err(error) => {
            let fix = format!("run this as the warden's user; if this is that user, change {flag}");
            return Failed.with(format!("cannot write to {path}: {error}"), fix);
        }
    };
    let percentile =
        |rank| syncs.get(syncs.len().saturating_sub(1) * rank / 100).copied().unwrap_or_default();
    let slow = percentile(99);
    let (tail, median) = (milliseconds(slow), milliseconds(percentile(50)));
    let figures = format!("{tail} at the 99th percentile and {median} at the median, in {path}");
    if disk.is_memory {
        Warning.with(format!("{figures}, which is in memory, so a reboot loses the member's data"), fix)
    } else if slow > SLOW_SYNC {
        Warning.with(format!("{figures}; etcd wants under {}", milliseconds(SLOW_SYNC)), fix)
    } else {
        ok(figures)
    }
}

pub fn disk(facts: &Facts) -> Remark {
    let (world, path) = (&facts.world, facts.disk.path.display());
    let free = match &facts.disk.free {
        Ok(free) => *free,
        Err(error) => {
            return Unknown.with(format!("cannot measure {path}: {error}"), "check --data-dir");
        }
    };
    if let Some(Disk { path, free: Ok(free), .. }) = &facts.wal_disk
        && *free < LOG_SPACE
    {
        let has =
            format!("{} free in {}, and the log needs {}", Bytes(*free), path.display(), Bytes(LOG_SPACE));
        return Failed.with(has, "make room on that disk, or put --wal-dir on a larger one");
    }
    let own = world.node_state.member.as_ref();
    // A member that is there needs room only for its log.
    let needed = space_to_join(world.cluster_view.any().filter(|_| own.is_none()));
    let probe = own.and_then(|own| world.listed(own.id)?.probe.as_ref().ok());
    let held = probe.map_or(0, |probe| probe.db_size);
    // A defragmentation writes a second copy.
    let wanted = world.quota_in_spec().checked_mul(2).unwrap_or_default().saturating_sub(held);
    let has = format!("{} free in {path}", Bytes(free));
    let fix = "make room on that disk, or put --data-dir on a larger one";
    if free < needed {
        Failed.with(format!("{has}, and a member needs {}", Bytes(needed)), fix)
    } else if free < wanted {
        let why = "to grow to its quota and still be defragmented";
        Warning.with(format!("{has}, and the database needs {} {why}", Bytes(wanted)), fix)
    } else {
        ok(has)
    }
}
