//! Probing the members. A member is known by the ID in its answer, never by the address that gave it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::etcd::{Error, ListedMember, MemberList, MemberStatus, Pool};
use crate::model::{Answer, ClusterId, Contact, Entry, Member, MemberId, Probe, Rejection, Role};

pub struct Reply {
    pub url: String,
    pub status: Result<MemberStatus, Error>,
    quorum_read: Result<(), Error>,
}

impl Reply {
    pub fn denial(&self) -> Option<&Error> {
        let errors = [self.status.as_ref().err(), self.quorum_read.as_ref().err()];
        errors.into_iter().flatten().find(|error| matches!(error, Error::Denied(_)))
    }
}

pub async fn ask(pool: &Pool, url: String, through_quorum: bool) -> Reply {
    let read = async {
        if !through_quorum {
            return Err(Error::Failed("it answers, but not through a quorum".into()));
        }
        pool.call(&url, async |client| client.quorum_read().await).await
    };
    let (status, quorum_read) = tokio::join!(pool.call(&url, async |client| client.status().await), read);
    Reply { url, status, quorum_read }
}

pub async fn ask_briefly(pool: &Pool, url: String, limit: Duration) -> Reply {
    let silence = Error::Timeout(limit);
    let unanswered = Reply { url: url.clone(), quorum_read: Err(silence.clone()), status: Err(silence) };
    tokio::time::timeout(limit, ask(pool, url, true)).await.unwrap_or(unanswered)
}

pub fn rejection(error: &Error) -> Option<Rejection> {
    match error {
        Error::Denied(problem) => Some(Rejection::Permission(problem.clone())),
        Error::Certificate(_) => Some(Rejection::Certificate),
        _ => None,
    }
}

pub fn contact(reply: &Reply) -> Contact {
    let answer = match &reply.status {
        Ok(status) => Answer::Cluster(ClusterId(status.cluster)),
        Err(Error::ConnectionRefused) => Answer::Refused,
        Err(error) => Answer::Unknown(error.problem()),
    };
    Contact { url: reply.url.clone(), answer }
}

/// Pairs each listed member with the reply that carries its ID, and with the URL of that reply.
pub fn match_replies(
    cluster: ClusterId,
    list: MemberList,
    replies: &[Reply],
) -> (Vec<Member>, HashMap<MemberId, String>) {
    let mut routes = HashMap::new();
    let members = list.members.into_iter().map(|listed| {
        let role = if listed.is_learner { Role::Learner } else { Role::Voter };
        let ListedMember { id, name, peer_urls, client_urls, .. } = listed;
        let entry = Entry { id: MemberId(id), name, role, peer_urls, client_urls };
        let is_its_own = |status: &&MemberStatus| (status.cluster, status.member) == (cluster.0, id);
        let answer = replies.iter().find_map(|reply| {
            let status = reply.status.as_ref().ok().filter(is_its_own)?;
            routes.insert(entry.id, reply.url.clone());
            Some(probe(status, reply.quorum_read.clone().map_err(|error| error.to_string())))
        });
        Member { probe: answer.ok_or_else(|| silence(&entry, replies)), entry: Arc::new(entry) }
    });
    let mut members: Vec<_> = members.collect();
    members.sort_by_key(|member| (!member.has_started(), member.label(), member.id));
    (members, routes)
}

fn probe(status: &MemberStatus, quorum_read: Result<(), String>) -> Probe {
    let MemberStatus { version, leader, applied, revision, db_size, db_in_use, errors, .. } = status.clone();
    let alarms = errors.into_iter().filter(|error| error.contains("alarm:")).collect();
    let leader = leader.map(MemberId);
    let MemberStatus { storage_minor, downgrade_minor, .. } = *status;
    Probe {
        version,
        leader,
        applied,
        revision,
        db_size,
        db_in_use,
        alarms,
        storage_minor,
        downgrade_minor,
        quorum_read,
    }
}

fn silence(entry: &Entry, replies: &[Reply]) -> String {
    match replies.iter().find(|reply| entry.client_urls.contains(&reply.url)) {
        Some(Reply { url, status: Err(error), .. }) => format!("{url}: {error}"),
        Some(Reply { url, status: Ok(other), .. }) => {
            format!("{url} is member {:x} of cluster {:x}", other.member, other.cluster)
        }
        None if entry.has_started() => "it was not reached".into(),
        None => format!("it has not served yet, and its peer URL is {}", entry.peer_urls.join(",")),
    }
}
