//! Renders the status, the members and the nodes as text.

use std::fmt::Write;
use std::time::Duration;

use comfy_table::Table;

use crate::api::status::{MaintenanceStatus, MemberStatus, NodeCondition, NodeStatus, Status};
use crate::paint::{self, Paint};
use crate::spec::{Bytes, Span};

/// A status older than this is shown with its age.
const FRESH_SECONDS: i64 = 5;

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn members(members: &[MemberStatus]) -> String {
    let row = |member: &MemberStatus| {
        let role = if member.leader { "leader".into() } else { member.role.to_string() };
        let health = match (member.healthy, &member.error, member.version) {
            (true, ..) => "healthy",
            (_, None, _) => "catching up",
            (_, _, None) if member.running => "not serving",
            (_, _, None) => "unreachable",
            (_, _, Some(_)) => "unhealthy",
        };
        let node = member.node.as_deref().or(member.boot.then_some("(boot)"));
        let (version, lag, size) =
            (or_dash(member.version), or_dash(member.lag), or_dash(member.db_size.map(Bytes)));
        [member.name.clone(), member.id.to_string(), or_dash(node), role, health.into(), version, lag, size]
    };
    let header = ["MEMBER", "ID", "NODE", "ROLE", "HEALTH", "VERSION", "LAG", "DB SIZE"];
    // Colour is added afterwards, since the table would count the escapes as text.
    let words = [
        ("healthy", paint::GOOD),
        ("catching up", paint::DOUBTFUL),
        ("not serving", paint::BAD),
        ("unreachable", paint::BAD),
        ("unhealthy", paint::BAD),
    ];
    words.into_iter().fold(table(header, members.iter().map(row)), |text, (word, colour)| {
        text.replace(&format!(" {word} "), &format!(" {} ", Paint::stdout().apply(colour, word)))
    })
}

/// What the backups would bring back, and what the drills have proved.
fn way_back(maintenance: &MaintenanceStatus) -> impl Iterator<Item = String> {
    let loss = match maintenance.unsaved_seconds {
        None => "everything".into(),
        Some(0) => "at most the last second of writes".into(),
        Some(seconds) => format!("at most the last {} of writes", Span(Duration::from_secs(seconds + 1))),
    };
    let place = if maintenance.off_masters { "" } else { " No backup is known to be off the masters." };
    let drills = maintenance.drills.iter().filter(|drill| drill.result.is_good());
    let drills =
        drills.map(|it| format!("Last drill: {:.0}, on {}, {}: {}", it.time, it.node, it.result, it.message));
    [format!("If every member were gone, {loss} would be lost.{place}")].into_iter().chain(drills)
}

pub fn status(status: &Status) -> String {
    let (mut text, paint) = (format!("{}\n\n", headline(status)), Paint::stdout());
    if !status.members.is_empty() {
        _ = writeln!(text, "{}\n", members(&status.members));
    }
    let age = status.age().as_secs();
    if age > FRESH_SECONDS {
        _ = writeln!(text, "This was observed {age} s ago: the warden is busy with a long step.");
    }
    _ = match (status.quorum, status.failure_tolerance) {
        (false, _) if status.cluster_id.is_none() || status.is_denied() => Ok(()),
        (false, _) => {
            let alarm = paint.apply(paint::BAD, "NO QUORUM:");
            writeln!(text, "{alarm} the cluster cannot be read or written from this node.")
        }
        (true, 0) => writeln!(text, "The cluster has quorum, and cannot survive the failure of a member."),
        (true, 1) => writeln!(text, "The cluster has quorum, and can survive 1 failure."),
        (true, more) => writeln!(text, "The cluster has quorum, and can survive {more} failures."),
    };
    status.fleet.iter().filter_map(|fleet| fleet.summary()).for_each(|line| _ = writeln!(text, "{line}"));
    status.tls.iter().for_each(|tls| _ = writeln!(text, "{tls}"));
    if let Some(last) = &status.maintenance.last_backup {
        _ = writeln!(text, "Last backup: {:.0}, by {}, to {}", last.time, last.node, last.location);
    }
    if status.quorum {
        way_back(&status.maintenance).for_each(|line| _ = writeln!(text, "{line}"));
    }
    status.last_known().iter().for_each(|note| _ = writeln!(text, "The {note}."));
    if !status.spec_drift.is_empty() {
        let changes = status.spec_drift.join(", ");
        _ = writeln!(
            text,
            "This node's spec file differs from the live spec. Applying it would change {changes}."
        );
    }
    _ = writeln!(text, "Now: {}", status.activity.message);
    if let Some((since, deadline)) = status.activity.since.zip(status.activity.deadline) {
        let left = Duration::from_secs(
            deadline.duration_since(status.observed_at).as_secs().try_into().unwrap_or(0),
        );
        _ = writeln!(text, "  since {since:.0}, with {} left", Span(left));
    }
    if let Some(fix) = &status.activity.fix {
        _ = writeln!(text, "  fix: {fix}");
    }
    for (member, error) in status.members.iter().filter_map(|member| Some((member, member.error.as_ref()?))) {
        if !status.activity.message.contains(error) {
            _ = writeln!(text, "{}: {error}", member.name);
        }
    }
    let label = paint.apply(paint::DOUBTFUL, "warning:");
    status.warnings.iter().for_each(|warning| _ = writeln!(text, "{label} {warning}"));
    text
}

fn headline(status: &Status) -> String {
    use NodeCondition::{Cordoned, Drained, Retired, Retiring, Silent, Spare};
    // A retired host that is switched off is of no more interest.
    let nodes = status.all_nodes().into_iter().filter(|node| !(node.is(Retired) && node.is(Silent)));
    let nodes = [Spare, Drained, Cordoned, Retiring, Retired, Silent].map(|condition| {
        let names: Vec<_> = nodes.clone().filter(|node| node.is(condition)).map(|node| &*node.name).collect();
        (!names.is_empty()).then(|| format!("{condition} {}", names.join(" ")))
    });
    let parts = [
        Some(status.cluster.clone().unwrap_or("no spec".into())),
        Some(status.cluster_id.map_or("no cluster yet".into(), |id| format!("ID {id}"))),
        (status.epoch > 0).then(|| format!("epoch {}", status.epoch)),
        status.size.map(|size| format!("size {size}")),
        status.paused.then(|| "paused".into()),
        status.coordinator.as_ref().map(|node| format!("coordinator {node}")),
    ];
    parts.into_iter().chain(nodes).flatten().collect::<Vec<_>>().join(", ")
}

pub fn nodes(status: &Status) -> String {
    let row = |node: &NodeStatus| {
        let member = status.members.iter().find(|member| Some(member.id) == node.member).map(|it| &it.name);
        let why = node.unfit.as_ref().filter(|_| node.is(NodeCondition::Unfit));
        let address = Some(&node.address).filter(|it| !it.is_empty());
        let states = Some(node.states.join(",")).filter(|it| !it.is_empty());
        let (version, why) =
            (or_dash(node.version.as_ref()), why.cloned().unwrap_or_default().replace('\n', " "));
        [node.name.clone(), or_dash(address), or_dash(states), or_dash(member), version, why]
    };
    table(["NODE", "ADDRESS", "STATE", "MEMBER", "WARDEN", ""], status.all_nodes().into_iter().map(row))
}
