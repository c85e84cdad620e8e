//! What the coordinator does about `EtcdBackup` and `EtcdRestore` resources.
//!
//! They may be stored in the very etcd that they are about, so a restore can bring back any earlier copy of
//! one. Each status therefore names the cluster ID under which it was written, which every restore changes.

pub mod backup;
mod place;
pub mod restore;

pub use self::place::Place;

/// What a resource calls for.
#[derive(Debug, PartialEq)]
pub enum Due<Status, Work> {
    Nothing,
    Write(Status),
    /// Write the status if the resource is unchanged, and only then do the work. So one warden does it.
    Begin(Status, Work),
}

impl<Status: PartialEq, Work> Due<Status, Work> {
    fn change(stored: &Status, wanted: Status) -> Self {
        if *stored == wanted { Self::Nothing } else { Self::Write(wanted) }
    }
}

/// Whether a status that etcd-operator wrote says that the work is over.
fn has_result(succeeded: bool, reason: Option<&str>) -> bool {
    succeeded || reason.is_some_and(|reason| !reason.is_empty())
}

#[cfg(test)]
fn surroundings() -> crate::model::resources::Surroundings {
    crate::model::resources::Surroundings {
        namespace: "kube-system".into(),
        name: "kube-etcd".into(),
        cluster: crate::model::ClusterId(0xc1),
        client_urls: vec!["https://192.0.2.1:2379".into()],
        node: "master-1".into(),
        nodes: vec!["master-1".into(), "master-2".into()],
        now: jiff::Timestamp::from_second(1_000_000).unwrap(),
        ..Default::default()
    }
}
