//! The warden port's bounds, and what a crowd on it leaves of the warden.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::harness::*;

/// Twice the warden's limit for a connection.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 128;
const SURPLUS: usize = 32;

fn connect(node: &Node) -> Result<TcpStream> {
    let stream = TcpStream::connect((node.address(), 22390))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// What arrives until the warden ends the connection, in whichever way.
fn answer(mut stream: TcpStream) -> Result<String> {
    let mut bytes = Vec::new();
    match stream.read_to_end(&mut bytes) {
        Err(error) if error.kind() != ErrorKind::ConnectionReset => Err(error.into()),
        _ => Ok(String::from_utf8_lossy(&bytes).into()),
    }
}

fn send(node: &Node, request: &str) -> Result<String> {
    let mut stream = connect(node)?;
    _ = stream.write_all(request.as_bytes());
    answer(stream)
}

fn is_open(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).is_ok()
        && stream.read(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
}

#[test]
fn the_port_bounds_size_time_and_connections_and_serves_through_a_crowd() -> Result<()> {
    on("3.5", |lab| {
        lab.cluster.spec.tls = None;
        let [node] = nodes(lab);
        let writer = found(lab, &[node], 1, |_| {})?;
        let mut unfinished = connect(node)?;
        unfinished.write_all(b"GET /livez HTTP/1.1\r\n")?;
        let padded = |size| format!("GET /livez HTTP/1.1\r\npadding: {}\r\n\r\n", "x".repeat(size));
        in_order(&send(node, &padded(8 << 10))?, &["200 OK"])?;
        lacks(&send(node, &padded(64 << 10))?, "200 OK")?;
        let call = format!("POST /stop HTTP/1.1\r\ncontent-length: {}\r\n\r\n", 1 << 30);
        in_order(&send(node, &call)?, &["413"])?;
        ensure!(answer(unfinished).context("an unfinished request was kept")?.is_empty(), "it was answered");

        // Had the probe waited for the first idlers to time out, only the surplus would be left.
        let idlers = (0..MAX_CONNECTIONS + SURPLUS).map(|_| connect(node)).collect::<Result<Vec<_>>>()?;
        in_order(&send(node, &padded(1))?, &["200 OK"])?;
        let open = idlers.iter().filter(|idler| is_open(idler)).count();
        ensure!((SURPLUS + 1..=MAX_CONNECTIONS).contains(&open), "{open} connections are open");
        ensure!(!is_open(&idlers[0]), "the oldest was kept");

        let (served, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
        let scrape = || {
            while !is_over.load(Relaxed) {
                in_order(&send(node, "GET /metrics HTTP/1.1\r\n\r\n")?, &["200 OK", "# EOF"])?;
                served.fetch_add(1, Relaxed);
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let scrapers: Vec<_> = (0..16).map(|_| scope.spawn(scrape)).collect();
            let outcome = until("a crowd", || Ok(served.load(Relaxed) > 500))
                .and_then(|()| await_restart(node))
                .and_then(|()| node.await_ready(1).map(drop));
            is_over.store(true, Relaxed);
            scrapers.into_iter().try_for_each(|scraper| scraper.join().ok().context("a panic")?).and(outcome)
        })?;
        writer.finish()?.check()
    })
}
