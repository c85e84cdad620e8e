//! An add that takes effect while its reply is lost. The warden lives, and sees only a timeout.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use test_case::test_case;

use crate::points::Points;
use crate::support::{self, KilledOnDrop};

#[test_case("3.6"; "a learner")]
#[test_case("3.1"; "a voter")]
fn a_member_whose_add_got_no_reply_is_adopted(version: &str) -> Result<()> {
    let Some(mut lab) = support::lab(version) else { return Ok(()) };
    // The relay has to read the requests.
    lab.cluster.spec.tls = None;
    let (node, boot_host) = (lab.node(1), lab.node(2).address());
    let [relay, client, peer] = [12378, 12379, 12380].map(|port| format!("{boot_host}:{port}"));
    let adds = start_relay(&relay, client.clone(), format!("http://{}:", node.address()))?;

    let mut etcd = Command::new(&lab.etcd);
    etcd.env_clear().stderr(Stdio::null()).arg("--data-dir").arg(lab.dir().join("boot.etcd"));
    etcd.arg(format!("--initial-cluster=default=http://{peer}"));
    for (flag, address) in [
        ("listen-client", &client),
        ("advertise-client", &relay),
        ("listen-peer", &peer),
        ("initial-advertise-peer", &peer),
    ] {
        etcd.arg(format!("--{flag}-urls=http://{address}"));
    }
    let _boot = KilledOnDrop(etcd.spawn()?);

    lab.write_spec(|spec| {
        spec.self_hosted.get_or_insert_default().boot_member_client_endpoint =
            Some(format!("http://{relay}"));
    })?;
    let points = Points::new(&lab)?;
    points.attach(node);
    points.arm("")?;
    node.start()?;
    let status = node.await_ready(1).inspect_err(|_| eprintln!("{}", lab.report()))?;

    ensure!(!points.trace()?.iter().any(|point| point == "after-add"), "the warden got a reply");
    let adds = adds.load(Ordering::SeqCst);
    ensure!(adds == 1, "the add was sent {adds} times");
    let first = format!("{}-0000", lab.cluster.name);
    ensure!(status.members.iter().all(|member| member.name == first), "the members are {:?}", status.members);
    Ok(())
}

/// Passes every request on, but a connection that has carried an add gets no more replies. Counts the adds.
fn start_relay(from: &str, to: String, joiner: String) -> Result<Arc<AtomicUsize>> {
    let (listener, adds) = (TcpListener::bind(from)?, Arc::<AtomicUsize>::default());
    let counted = adds.clone();
    let relay = move |client: TcpStream| -> io::Result<()> {
        let (server, is_deaf) = (TcpStream::connect(&to)?, Arc::<AtomicBool>::default());
        let (requests, replies) = ((client.try_clone()?, server.try_clone()?), (server, client));
        let (deafen, joiner, counted) = (is_deaf.clone(), joiner.clone(), counted.clone());
        pump(requests, move |bytes| {
            if is_add(bytes, &joiner) {
                deafen.store(true, Ordering::SeqCst);
                counted.fetch_add(1, Ordering::SeqCst);
            }
            true
        });
        pump(replies, move |_| !is_deaf.load(Ordering::SeqCst));
        Ok(())
    };
    thread::spawn(move || listener.incoming().for_each(|client| _ = client.and_then(&relay)));
    Ok(adds)
}

/// A `MemberAddRequest` begins with field 1, a length, and the peer URL. In the records a URL is in quotes.
fn is_add(bytes: &[u8], url: &str) -> bool {
    let is_field = |window: &[u8]| window[0] == 0x0a && window[1] != b'"' && window.ends_with(url.as_bytes());
    bytes.windows(2 + url.len()).any(is_field)
}

fn pump((mut from, mut to): (TcpStream, TcpStream), passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if passes(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
