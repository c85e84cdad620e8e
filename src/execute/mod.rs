//! Carrying out a step: which effects it has, and in what order. Nothing is decided here.
//!
//! A warden may die between any two effects, so their order is part of what keeps the cluster safe.
//! The warden and the simulation both run this code, each over its own [`Effects`].

mod effects;

pub use self::effects::{Disk, Effects, EtcdApi, Failure, GatewayApi, JobApi, MemberProcess, PeerApi, State};
use crate::model::{Call, Launch, LocalStep, MaintenanceStep, RecoveryStep, Step};

pub async fn execute(step: &Step, node: &mut impl Effects) -> Result<(), Failure> {
    match step {
        Step::SaveState(node_state) => node.save(node_state.clone()),
        Step::Launch(launch) => {
            if *launch == Launch::Restart {
                require_fresh_evidence(node)?;
            }
            node.save(node.node_state().about_to_launch())?;
            node.launch(launch).await?;
            node.save(node.node_state().launched())
        }
        Step::Seal => {
            node.seal().await?;
            node.save(node.node_state().sealed())
        }
        Step::Retire { set_aside_as } => {
            node.retire(set_aside_as.as_deref()).await?;
            node.save(node.node_state().retired())
        }
        Step::Found { name, settings } => node.found(name, settings).await,
        Step::ForceAlone => {
            node.force_alone().await?;
            // The add of the second voter is undone.
            node.save(node.node_state().with(|it| it.pair_decision = None))
        }
        Step::SnapshotForUpgrade { via, order } => node.start_upgrade_snapshot(*via, *order).await,
        Step::Install(order) => {
            node.save(node.node_state().with(|it| it.reload = order.reload))?;
            node.install(order)
        }
        Step::Register(registration) => node.register(registration).await,
        Step::Campaign => node.campaign().await,
        Step::Open(commit) => node.open(commit).await,
        Step::Commit(commit) => {
            node.commit(commit).await?;
            node.save(node.node_state().having_made(commit))
        }
        Step::Call(call) => make_call(call, node).await,
        Step::Maintenance(step) => maintain(step, node).await,
        Step::Recovery(step) => recover(step, node).await,
    }
}

pub async fn execute_local(step: &LocalStep, node: &mut impl Effects) -> Result<(), Failure> {
    match step {
        LocalStep::SaveRecords(copy) => return node.save_records(copy),
        LocalStep::SaveHistory => return node.save_history(),
        LocalStep::MendCertificates => node.mend_certificates(),
        LocalStep::PauseGateway(leader) => node.pause_gateway(*leader).await,
        LocalStep::DiscardDraft => node.discard_draft().await,
        LocalStep::FindEtcd { version, spec } => node.find_etcd(*version, spec).await,
        LocalStep::FetchEtcd(order) => node.fetch_etcd(order.as_ref()),
        LocalStep::TryImages { generation, versions, spec } => {
            node.try_images(*generation, versions, spec).await
        }
    }
    Ok(())
}

/// Makes a membership or leadership call, and records what became of an add.
async fn make_call(call: &Call, node: &mut impl Effects) -> Result<(), Failure> {
    let client = node.connect(call.via()).await?;
    require_fresh_evidence(node)?;
    let result = node.call(&client, call).await;
    let caller = node.caller();
    match (call, &result) {
        (Call::Add { name, .. }, Ok(())) => caller.added = Some(name.clone()),
        // It may have landed, or may yet. That makes a new owner, who knows no more than a successor would.
        (Call::Add { .. }, Err(error)) if !error.is_definite() => {
            caller.owner.serial = caller.owner.serial.wrapping_add(1)
        }
        _ => {}
    }
    Ok(result?)
}

async fn maintain(step: &MaintenanceStep, node: &mut impl Effects) -> Result<(), Failure> {
    match step {
        &MaintenanceStep::Compact { member, revision, snapshot_of } => {
            node.start_compaction(member, revision, snapshot_of).await?
        }
        MaintenanceStep::Defragment(member) => {
            let client = node.connect(*member).await?;
            require_fresh_evidence(node)?;
            node.start_defragmentation(client)?;
        }
        MaintenanceStep::Disarm { via, alarm, .. } => {
            require_fresh_evidence(node)?;
            node.disarm(*via, *alarm).await?;
        }
        MaintenanceStep::HoldBack(_) => {}
        MaintenanceStep::Compare(hash_check) => node.start_comparison(hash_check).await?,
        MaintenanceStep::BackUp(order) => node.start_backup(order)?,
        MaintenanceStep::BackUpLocally(order) => node.start_local_backup(order),
        &MaintenanceStep::PruneLocalBackups { cluster, room } => node.start_pruning(cluster, room),
        MaintenanceStep::Stream(order) => node.start_stream(order)?,
        MaintenanceStep::StopStream => node.stop_stream(),
        MaintenanceStep::Drill(order) => node.start_drill(order)?,
    }
    node.jobs().begin(step);
    if let MaintenanceStep::Disarm { then, .. } = step {
        node.commit(then).await?;
    }
    Ok(())
}

async fn recover(step: &RecoveryStep, node: &mut impl Effects) -> Result<(), Failure> {
    match step {
        RecoveryStep::Advance { state, .. } => {
            node.save(node.node_state().with(|it| it.recovery = state.clone()))
        }
        RecoveryStep::Draft(blueprint) => node.start_draft(blueprint).await,
        RecoveryStep::Call { fence, nodes } => node.ask_to_stop(fence, nodes).await,
        RecoveryStep::Halt => node.halt().await,
        RecoveryStep::Enter(new_epoch) => {
            node.move_data(new_epoch).await?;
            node.save(node.node_state().entered(new_epoch))?;
            node.forget_old_epoch();
            Ok(())
        }
    }
}

fn require_fresh_evidence(node: &impl EtcdApi) -> Result<(), Failure> {
    if node.has_fresh_evidence() { Ok(()) } else { Err(Failure::Outdated) }
}
