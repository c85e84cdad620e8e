//! Stopping and starting the member on either side: the warden's runtime, or its own manifest or unit.

use anyhow::Result;

use super::Migrator;
use super::overlap::{Predecessor, overlap_into_standalone};
use crate::adopt::standalone::{Place, Standalone};
use crate::model::{Launch, OwnMember};
use crate::plan::adopt::Side;
use crate::plan::restart_pauses_writes;
use crate::runtime::Liveness;
use crate::runtime::static_pod::Manifest;

impl Migrator {
    /// Stops the old side. Where the API server would be left with no etcd, the new side's pod comes first.
    pub(super) async fn make_way(
        &mut self,
        to: Side,
        member: &OwnMember,
        standalone: &Standalone,
    ) -> Result<()> {
        let overlaps = !self.is_resumed
            && restart_pauses_writes(&self.observer.world)
            && self.host.runtime.gateway_address().is_some();
        let predecessor = overlaps.then(|| Predecessor::find(&standalone.data_dir)).flatten();
        match (predecessor.zip(self.pod.as_ref()), to) {
            (Some((old, _)), Side::Warden) => self.overlap_into_warden(old, member, standalone).await,
            // Under one name the kubelet runs one pod at a time.
            (Some((old, own)), Side::Standalone) if !standalone.has_name_of(own) => {
                overlap_into_standalone(old, own, standalone).await
            }
            _ => {
                self.withdraw_pod(to, standalone)?;
                self.stop(to.other(), standalone).await
            }
        }
    }

    /// Takes back the pod of that side, which an overlap that was cut short may have left.
    pub(super) fn withdraw_pod(&self, side: Side, standalone: &Standalone) -> Result<()> {
        match side {
            Side::Warden => self.pod.iter().try_for_each(Manifest::remove),
            Side::Standalone => standalone.withdraw_manifest(),
        }
    }

    pub(super) fn remove_expired_pod(&self) -> Result<()> {
        self.pod.iter().filter(|pod| pod.is_expired()).try_for_each(Manifest::remove)
    }

    pub(super) async fn stop(&mut self, side: Side, standalone: &Standalone) -> Result<()> {
        match side {
            Side::Warden => self.host.runtime.stop().await,
            Side::Standalone => standalone.park().await,
        }
    }

    pub(super) async fn start(
        &mut self,
        side: Side,
        member: &OwnMember,
        standalone: &Standalone,
    ) -> Result<()> {
        // Under another name the old pod's mirror is an orphan, and the kubelet hangs on deleting it.
        if let Place::Pod { name: Some(name), .. } = &standalone.place {
            self.host.runtime.follow_pod(name);
        }
        match side {
            Side::Standalone => standalone.start().await,
            // An earlier run got this far.
            Side::Warden if matches!(self.host.runtime.inspect().await?, Liveness::Up(1..)) => {
                self.host.seal(member).await
            }
            Side::Warden => self.host.launch(member, &Launch::Resume).await,
        }
    }
}
