//! Telling a node which CAs the cluster trusts, when it has only the new secrets and the members still serve
//! the old CA's certificates.
//!
//! Such a node cannot verify them, or read the cluster state. But their wardens have the new secrets. Asked
//! for this protocol, the warden port authenticates both ends by those, and answers with the trusted CAs.
//! One line of JSON goes each way, and it holds nothing but CA certificates and IDs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustls::ServerConfig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::StartHandshake;

use crate::etcd::Dialer;
use crate::model::{Answer, Cluster, ClusterId, PeerGuidance, World};
use crate::node::task::Task;
use crate::pki::{KnownCas, PeerKey, TlsSet};
use crate::plan::tls;
use crate::store::{Signer, signature};

const PROTOCOL: &[u8] = b"etcd-warden-trust/1";
const LONGEST_LINE: u64 = 8 << 20;
const ASK_EVERY: Duration = Duration::from_secs(2);
const LIMIT: Duration = Duration::from_secs(3);
/// The age beyond which an answer or a vacancy is not told or acted on. An idle warden observes every 5 s.
const FRESH: Duration = Duration::from_secs(10);
/// The limit on remembered vacancies, which is more than a cluster has members.
const MAX_VACANCIES: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Question {
    /// The peer URL of a node that has neither a member nor data.
    vacant_at: Option<String>,
    /// A signature by the peer key. A vacancy gets a member removed, so a client certificate is not enough.
    signature: Option<String>,
}

impl Question {
    fn new(vacant_at: Option<String>, key: &impl Signer) -> Self {
        Self { signature: vacant_at.as_deref().and_then(|url| key.sign(&vacancy_at(url)).ok()), vacant_at }
    }

    fn signed_vacancy(self, key: &impl Signer) -> Option<String> {
        let signature = self.signature?;
        self.vacant_at.filter(|url| key.verify(&vacancy_at(url), &signature))
    }
}

fn vacancy_at(peer_url: &str) -> Vec<u8> {
    signature::message("vacancy", &[peer_url.as_bytes()])
}

#[derive(Serialize, Deserialize)]
struct Reply {
    cluster: ClusterId,
    word: PeerGuidance,
    cas: String,
}

/// The answering side. Its clones share one state.
#[derive(Clone, Default)]
pub struct Guide(watch::Sender<GuideState>);

#[derive(Default)]
struct GuideState {
    secrets: Option<(TlsSet, Arc<ServerConfig>)>,
    reply: Option<(Arc<Reply>, Instant)>,
    vacancies: BTreeMap<String, Instant>,
}

impl Guide {
    /// Updates the reply, and the certificates that it is served with.
    pub(super) fn brief(&self, world: &World, secrets: Option<&TlsSet>, known: &KnownCas) {
        let reply = tls::peer_guidance(world).and_then(|word| {
            let cas = known
                .pem(known.thumbprints().iter().filter(|ca| word.guidance.trust.cas().any(|it| it == *ca)))?;
            Some((Arc::new(Reply { cluster: world.cluster_id()?, word, cas }), Instant::now()))
        });
        self.0.send_modify(|state| {
            state.reply = reply;
            state.vacancies.retain(|_, told| told.elapsed() < FRESH);
            if state.secrets.as_ref().map(|(held, _)| held) != secrets {
                state.secrets = secrets.and_then(|set| {
                    let mut config = set.server.server_config().ok()?;
                    config.alpn_protocols = vec![PROTOCOL.into()];
                    Some((set.clone(), Arc::new(config)))
                });
            }
        });
    }

    /// The peer URLs of the nodes that have lately reported having neither a member nor data.
    pub fn vacancies(&self) -> Vec<String> {
        let state = self.0.borrow();
        let recent = state.vacancies.iter().filter(|(_, told)| told.elapsed() < FRESH);
        recent.map(|(url, _)| url.clone()).collect()
    }

    pub fn is_asked(start: &StartHandshake<TcpStream>) -> bool {
        start.client_hello().alpn().is_some_and(|mut protocols| protocols.any(|it| it == PROTOCOL))
    }

    pub async fn answer(&self, start: StartHandshake<TcpStream>) -> Option<()> {
        let (key, config, reply) = {
            let state = self.0.borrow();
            let (reply, _) = state.reply.as_ref().filter(|(_, seen)| seen.elapsed() < FRESH)?;
            let (set, config) = state.secrets.as_ref()?;
            (PeerKey::new(set, None), config.clone(), reply.clone())
        };
        let mut stream = start.into_stream(config).await.ok()?;
        stream.get_ref().1.peer_certificates()?;
        let vacant_at = receive::<Question>(&mut stream).await.ok()?.signed_vacancy(&key);
        self.0.send_modify(|state| {
            if state.vacancies.len() < MAX_VACANCIES {
                state.vacancies.extend(vacant_at.map(|url| (url, Instant::now())));
            }
        });
        send(&mut stream, &reply).await.ok()
    }
}

/// The asking side. It runs beside the loop, which has more urgent work when there is no quorum.
#[derive(Default)]
pub(super) struct Enquiry {
    asked_at: Option<Instant>,
    asking: Task<Vec<Reply>>,
    heard: Option<(PeerGuidance, Instant)>,
    pub cas: KnownCas,
}

impl Enquiry {
    /// The guidance that the peers last gave, while it is fresh.
    pub fn guidance(&self) -> Option<PeerGuidance> {
        self.heard.as_ref().filter(|(_, asked)| asked.elapsed() < FRESH).map(|(word, _)| word.clone())
    }

    pub fn is_due(&self, world: &World) -> bool {
        let is_lost = match Cluster::current(world) {
            Some(cluster) => {
                tls::guidance(cluster).is_some_and(|wanted| !world.local.tls.knows(&wanted.trust))
            }
            None => world.contacts.iter().any(|contact| matches!(contact.answer, Answer::Unknown(_))),
        };
        is_lost && !self.asking.is_pending() && self.asked_at.is_none_or(|at| at.elapsed() >= ASK_EVERY)
    }

    pub fn begin(&mut self, offered: &TlsSet, world: &World, wardens: &[String]) {
        let question = Question::new(tls::vacancy(world), &PeerKey::new(offered, None));
        let (dialer, wardens) = (offered.operator.dialer(), wardens.to_vec());
        self.asked_at = Some(Instant::now());
        self.asking.start(async move {
            let each = wardens.iter().map(|url| tokio::time::timeout(LIMIT, ask(&dialer, url, &question)));
            futures::future::join_all(each).await.into_iter().flatten().flatten().collect()
        });
    }

    /// Takes in the peers' replies, and returns whether there is a new answer.
    pub fn collect(&mut self, world: &World) -> bool {
        // What this node has read by itself since is newer than anything that it was told.
        self.heard.take_if(|_| world.cluster_view.current().is_some());
        let answers = self.asking.collect();
        let is_ours = |reply: &Reply| world.cluster_id().is_none_or(|known| known == reply.cluster);
        let replies: Vec<_> = answers.into_iter().flatten().filter(is_ours).collect();
        // After a rotation was begun anew, no one node need have all of its CAs.
        let cas = KnownCas::from_pem(&replies.iter().map(|reply| &*reply.cas).collect::<String>());
        let word = world.local.tls.best_of(replies.into_iter().map(|reply| reply.word));
        let (Ok(cas), Some(word)) = (cas, word) else { return false };
        (self.heard, self.cas) = (self.asked_at.map(|asked| (word, asked)), cas);
        true
    }
}

async fn ask(dialer: &Dialer, url: &str, question: &Question) -> Result<Reply> {
    anyhow::ensure!(url.starts_with("https://"), "only TLS shows who answers");
    let mut stream = dialer.connect(url, PROTOCOL).await?;
    send(&mut stream, question).await?;
    receive(&mut stream).await
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes()).await?;
    Ok(stream.flush().await?)
}

async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    let line = BufReader::new(stream.take(LONGEST_LINE)).lines().next_line().await?;
    Ok(serde_json::from_str(&line.context("it said nothing")?)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::testing::{HOST, fresh_set};
    use crate::store::signature::Checksum;

    #[test]
    fn only_a_holder_of_a_peer_key_reports_a_vacancy() {
        let (key, url) = (PeerKey::new(&fresh_set(&[HOST]), None), Some("https://h2:2380".to_owned()));
        assert_eq!(Question::new(url.clone(), &key).signed_vacancy(&key), url);
        assert_eq!(Question::new(url.clone(), &Checksum).signed_vacancy(&key), None);
        assert_eq!(Question { vacant_at: url, signature: None }.signed_vacancy(&key), None);
        let elsewhere =
            Question { vacant_at: Some("https://h3:2380".into()), ..Question::new(Some("a".into()), &key) };
        assert_eq!(elsewhere.signed_vacancy(&key), None);
    }
}
