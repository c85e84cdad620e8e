//! Whether a `restore`, a `recover` or a peer's call to stop is accepted, and what the operator is told.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::inventory::Inventory;
use super::recovery_status::{busy_with, objection, recovery_status};
use super::{advance, survivors};
use crate::model::{
    Authority, Data, DataStatus, Desired, Epoch, EpochId, Exclusion, Fence, KnownCluster, Node, Order,
    Origin, RecoveryPhase, RecoveryStatus, TransportChange, View, Wait, World,
};
use crate::plan::format;
use crate::plan::request::{Refusal, RequestDecision};
use crate::problem::Problem;
use crate::spec::{self, Bytes, Spec, VersionReq};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryRequest {
    /// Drawn at random by the command, so that asking twice begins one epoch.
    pub id: EpochId,
    pub confirm: String,
    pub assumed_down: BTreeSet<String>,
    /// The snapshot to restore. `None` is `recover`.
    pub snapshot: Option<Snapshot>,
}

/// The snapshot that a `restore` starts from, with the command's options for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub source: String,
    pub has_hash: bool,
    pub version: Option<VersionReq>,
    pub quota: Option<u64>,
    /// The size of the file, once it has been fetched.
    pub size: Option<u64>,
}

/// What the operator is told of a restore or a recovery. It is shown with a refusal too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
}

/// A restore or a recovery begins only if `--confirm` names the cluster, no node is busy with another, there
/// is data to start from, and every node is reached or assumed down.
pub fn begin(world: &World, request: &RecoveryRequest, briefing: &mut Briefing) -> RequestDecision {
    format::require_readable(world)?;
    world.denial().map_or(Ok(()), Err)?;
    let inventory = Inventory::take(world);
    let mut desired = inventory.spec_in_force().ok_or(Wait::NoSpec)?;
    if request.confirm != desired.name {
        let (name, given) = (&desired.name, &request.confirm);
        return Err(Refusal::Invalid(format!("this cluster is {name}, and --confirm says {given:?}")));
    }
    if let Some(why) = inventory.reached().find_map(busy_with).or_else(|| awaited_heir(&inventory)) {
        return Err(Problem::new(why, "wait for that to end; `status` there shows it").into());
    }
    keep_to_proven_configuration(world, &mut desired, briefing);
    let origin = match &request.snapshot {
        Some(snapshot) => from_snapshot(world, &inventory, snapshot, &mut desired, briefing)?,
        None => from_survivors(&inventory, &request.assumed_down, briefing)?,
    };
    if let Some(problem) = inventory.unaccounted(&request.assumed_down) {
        return Err(problem.into());
    }
    brief(&inventory, request, &desired, briefing);
    let fence = Fence {
        cluster: desired.name.clone(),
        by: world.node.name.clone(),
        site: world.node.site.clone(),
        epoch: Arc::new(next_epoch(world, &inventory, request)),
    };
    let rotation = best_informed(&inventory).and_then(|known| known.rotation.clone());
    let transport = transport_in_force(world, &inventory);
    let order = Order {
        fence: Arc::new(fence),
        origin,
        desired,
        rotation,
        transport,
        exclusions: best_informed(&inventory).map(|known| known.exclusions.clone()).unwrap_or_default(),
        assumed_down: request.assumed_down.clone(),
    };
    let note = format!("beginning a {} of {}", order.verb(), order.desired.name);
    let part = RecoveryPhase::Leading { order: Arc::new(order), run: world.caller.owner.run };
    Ok(Some(advance(world, note, |state| state.part = Some(part))))
}

/// Fences this node at a peer's call, only if it has no objection and a peer's status shows that order.
/// `world` has the other wardens' answers from after the call came.
pub fn stop(world: &World, fence: Arc<Fence>) -> RequestDecision {
    if world.node_state.too_new.is_some() {
        format::require_readable(world)?;
    }
    let state = &world.node_state.recovery;
    if state.has_fence(fence.epoch.id) || state.why_called_off(fence.epoch.id).is_some() {
        return Ok(None);
    }
    if let Some(why) = objection(&recovery_status(world), &fence) {
        return Err(Refusal::Invalid(why));
    }
    let mut orders = world.recovery_view.peers.iter().filter_map(|peer| peer.recovery.order());
    if !orders.any(|order| order.fence == fence) {
        return Err(Refusal::Invalid(format!("{} does not confirm a restore or a recovery", fence.by)));
    }
    let note = format!("{} has fenced this node for a restore or a recovery", fence.by);
    Ok(Some(advance(world, note, |state| state.fences.push(fence))))
}

/// Puts the spec back to the configuration that this node's member is known to run on.
/// A rollout may have stopped on settings that etcd cannot run with, and no spec can change without quorum.
fn keep_to_proven_configuration(world: &World, desired: &mut Desired, briefing: &mut Briefing) {
    let former = world.node_state.open_probation().map(|probation| &probation.other);
    let proven = former.or(world.node_state.member.as_ref().map(|own| &own.settings));
    let Some(proven) = proven.filter(|proven| !proven.has_configuration_of(&desired.spec)) else { return };
    let (Spec { repository, image_tag, pod, .. }, spec) = (proven.as_spec(), Spec::clone(&desired.spec));
    let spec::Pod { node_selector, tolerations, affinity, .. } = spec.pod.clone();
    let pod = spec::Pod { node_selector, tolerations, affinity, ..pod };
    amend(desired, Spec { repository, image_tag, pod, ..spec });
    briefing.warnings.push(
        "a rollout is unfinished, so the spec goes back to the image and pod settings of this node's member"
            .into(),
    );
}

fn amend(desired: &mut Desired, spec: Spec) {
    desired.spec = Arc::new(spec);
    desired.generation = desired.generation.saturating_add(1);
}

/// The move to TLS that goes with the spec in force, from the source that is likeliest to be up to date.
fn transport_in_force(world: &World, inventory: &Inventory) -> Option<TransportChange> {
    let desired = inventory.spec_in_force()?;
    let of_view = |view: &View| (view.desired()? == &desired).then_some(view.state()?.transport);
    let of_node = |known: &KnownCluster| (known.desired == desired).then_some(known.transport);
    let reached = inventory.reached().filter_map(|status| status.known.as_deref());
    let remembered = best_informed(inventory).into_iter().chain(reached).find_map(of_node);
    let seen = &world.cluster_view;
    seen.current().and_then(of_view).or(remembered).or(seen.stale().and_then(of_view))?
}

/// A new order here would erase the one that its heir has yet to take, and nobody would lift that one's fences.
fn awaited_heir(inventory: &Inventory) -> Option<String> {
    let RecoveryPhase::HandedOver { order, heir } = inventory.own.recovery.part.as_ref()? else {
        return None;
    };
    let is_there = inventory.reached().any(|it| it.node.name == *heir && it.recovery.has_fence(order.id()));
    is_there.then(|| format!("{heir} is about to take a recovery over"))
}

/// The cluster as the most up-to-date node knows it. This one may have been away while the others went on.
fn best_informed<'a>(inventory: &'a Inventory) -> Option<&'a KnownCluster> {
    let knowing = inventory.reached().filter_map(|status| Some((status, status.known.as_deref()?)));
    let log_end = |status: &RecoveryStatus| match status.data_status {
        DataStatus::Log(log) => Some((log.term, log.index)),
        _ => None,
    };
    let newest =
        knowing.min_by_key(|(it, known)| std::cmp::Reverse((known.epoch.number, it.quorum, log_end(it))));
    newest.map(|(_, known)| known)
}

/// The origin of a `restore`, on a node that is fit for it. Puts the version and quota in `desired`.
fn from_snapshot(
    world: &World,
    inventory: &Inventory,
    snapshot: &Snapshot,
    desired: &mut Desired,
    briefing: &mut Briefing,
) -> Result<Origin, Refusal> {
    let Node { name, labels, taints, .. } = &*world.node;
    if let Some(why) = spec::misfit(&desired.spec.pod, name, labels, taints) {
        return Err(Problem::new(format!("{name} {why}"), "run this on a node that fits the spec").into());
    }
    // No refusal: this may be the only host that is left, and `uncordon` takes a quorum.
    if best_informed(inventory).is_some_and(|known| known.exclusions.get(name) == Some(&Exclusion::Retired)) {
        briefing
            .warnings
            .push(format!("{name} is retired, so its member will move once another node is ready"));
    }
    // A running member holds the ports that the new one is to have.
    if !world.local.process.is_up()
        && let Some(why) = &world.local.obstacle
    {
        return Err(Wait::LocalObstacle(why.clone()).into());
    }
    let asked = snapshot.version.or_else(|| version_of_refused_edit(world, desired));
    if asked.is_some_and(|asked| Some(asked) != desired.spec.version) {
        amend(desired, Spec { version: asked, ..Spec::clone(&desired.spec) });
    }
    if let Some(quota) = snapshot.quota.filter(|quota| *quota != desired.spec.quota()) {
        amend(desired, Spec { pod: desired.spec.pod.with_quota(quota), ..Spec::clone(&desired.spec) });
    }
    if let Some(size) = snapshot.size.filter(|size| *size > desired.spec.quota()) {
        briefing.warnings.push(format!(
            "the snapshot takes {}, and the quota is {}; it is refused unless it fits once it is compacted",
            Bytes(size),
            Bytes(desired.spec.quota())
        ));
    }
    let ran = inventory.clusters().find_map(|known| known.version);
    let version = desired.spec.version.or(ran.map(VersionReq::any_patch_of));
    let given = world.source.as_ref().and_then(|source| source.spec.version);
    if let (Some(given), Some(used)) = (given.filter(|given| Some(*given) != version), version) {
        briefing.warnings.push(format!(
            "the cluster will run etcd {used}, and this node's spec says {given}; --etcd-version chooses"
        ));
    }
    let epoch = inventory.clusters().map(|known| known.id).next();
    briefing.lines.push(match epoch {
        Some(id) => format!("cluster {id} loses every write made after {}", snapshot.source),
        None => format!("no node has a cluster, so {} is all that there will be", snapshot.source),
    });
    Ok(Origin::Snapshot { source: snapshot.source.clone(), has_hash: snapshot.has_hash, version })
}

/// The version of a pending edit, such as a refused downgrade. A file that is merely stale asks for nothing.
fn version_of_refused_edit(world: &World, desired: &Desired) -> Option<VersionReq> {
    let source = world.source.as_ref()?;
    let is_pending = match source.authority {
        Authority::File => world.node_state.baseline.as_ref()?.spec.version != source.spec.version,
        Authority::Resource(edition) => Some(edition) > desired.edition,
    };
    if is_pending { source.spec.version } else { None }
}

/// The origin of a `recover`, which is allowed only if no node sees a quorum and some node has usable data.
fn from_survivors(
    inventory: &Inventory,
    assumed_down: &BTreeSet<String>,
    briefing: &mut Briefing,
) -> Result<Origin, Refusal> {
    if let Some(witness) = survivors::with_quorum(inventory) {
        let wait = Wait::HasQuorum { node: witness.node.name.clone() };
        // Another warden's last observation may be from a few seconds before quorum was lost.
        return Err(if inventory.own.quorum { Refusal::Invalid(wait.explained()) } else { wait.into() });
    }
    if let Some(slow) = inventory.reached().find(|status| status.data_status == DataStatus::Unread) {
        return Err(Wait::WardenToAct { node: slow.node.name.clone(), what: "read its member's log" }.into());
    }
    let is_left_out =
        |node: &Node| assumed_down.contains(&node.name) || assumed_down.contains(&node.site.host);
    let survivors = survivors::ranked(inventory, |node| !is_left_out(node));
    briefing.lines.extend(survivors::account(inventory, &survivors));
    if survivors.is_empty() {
        let fix = "start the warden on one that has, or `etcd-warden restore` a snapshot";
        return Err(Problem::new("no node that can be reached has a member's data", fix).into());
    }
    Ok(Origin::Survivors(survivors.iter().map(|survivor| survivor.node().into()).collect()))
}

fn brief(inventory: &Inventory, request: &RecoveryRequest, desired: &Desired, briefing: &mut Briefing) {
    let Briefing { lines, warnings } = briefing;
    let absent_nodes = inventory.absent_nodes();
    let stopped: Vec<_> =
        inventory.reached().filter(|it| it.member.is_some()).map(|it| &*it.node.name).collect();
    let assumed = absent_nodes.iter().filter(|(_, absent_node)| absent_node.needs_confirmation());
    let assumed: Vec<_> = assumed.map(|(name, _)| &**name).collect();
    for (nodes, what) in
        [(stopped, "to be stopped, with the data kept aside"), (assumed, "assumed to be down")]
    {
        lines.extend((!nodes.is_empty()).then(|| format!("{what}: {}", nodes.join(", "))));
    }
    for name in &request.assumed_down {
        if inventory.reached().any(|it| it.node.name == *name || it.node.site.host == *name) {
            warnings.push(format!("{name} is not down: its warden answers, and will stop its member"));
        } else if !absent_nodes.values().any(|absent_node| absent_node.aliases.contains(name)) {
            warnings.push(format!("no node is known as {name:?}"));
        }
    }
    if desired.spec.paused {
        warnings.push("the cluster is paused, so it stays at one member until it is resumed".into());
    }
}

/// The epoch that succeeds every epoch and fence that a reached node knows of.
fn next_epoch(world: &World, inventory: &Inventory, request: &RecoveryRequest) -> Epoch {
    let mut epoch =
        Epoch { number: 1, id: request.id, absent: request.assumed_down.clone(), ..Epoch::default() };
    for known in inventory.clusters() {
        epoch.succeed(&known.epoch);
        epoch.ancestors.insert(known.id);
    }
    for fence in inventory.reached().flat_map(|status| &status.recovery.fences) {
        epoch.succeed(&fence.epoch);
        epoch.overrides.insert(fence.epoch.id);
    }
    if let (Data::Holds { cluster, .. }, None) = (&world.local.data, &world.node_state.cluster) {
        epoch.sources.insert(*cluster);
    }
    epoch.absent.extend(inventory.absent_nodes().into_values().flat_map(|absent_node| absent_node.aliases));
    epoch.revision = inventory.reached().map(|status| status.revision).fold(epoch.revision, i64::max);
    epoch
}
