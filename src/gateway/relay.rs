//! One client's connection, from the choice of a member until it closes.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::Gateway;
use super::records::Records;
use super::table::{Connection, Table};
use crate::plan::gateway::connection::Urgency;
use crate::plan::gateway::routes::Health;

/// How long a client is kept waiting while no member takes connections. gRPC gives a dial 20 s.
const HOLD_LIMIT: Duration = Duration::from_secs(15);
const DIAL_LIMIT: Duration = Duration::from_millis(500);
const REDIAL_EVERY: Duration = Duration::from_millis(50);
/// How often a connection that must move is looked at, and one that only might.
const LOOK_EVERY: Duration = Duration::from_millis(3);
const GLANCE_EVERY: Duration = Duration::from_millis(250);
const FULL_DATA_FRAME: usize = 16 << 10;
const LARGEST_READ: usize = 32 << 10;

pub async fn serve(mut client: TcpStream, gateway: Rc<Gateway>) -> io::Result<()> {
    let table = &gateway.table;
    let (mut member, address) = timeout(HOLD_LIMIT, connect(table, client.local_addr()?)).await?;
    [&client, &member].into_iter().try_for_each(tune)?;
    let connection = table.open(address);
    let ((from_client, to_client), (from_member, to_member)) = (client.split(), member.split());
    let relay = async {
        let requests = pass_requests(from_client, to_member, &connection, table);
        tokio::try_join!(requests, pass_replies(from_member, to_client, &connection)).map(drop)
    };
    // A request that has arrived is seen before the connection is taken for idle.
    tokio::select! {
        biased;
        outcome = relay => outcome,
        () = await_moment_to_close(&connection, table) => Ok(()),
    }
}

/// Connects to the best member that takes connections, and waits for as long as none does.
async fn connect(table: &Table, own: SocketAddr) -> (TcpStream, String) {
    loop {
        for address in table.routes().into_iter().map(|route| route.backend.address) {
            match dial(&address, own).await {
                Ok(stream) => {
                    // Or the connection would be closed again, before the next probe.
                    if table
                        .routes()
                        .iter()
                        .any(|it| it.backend.address == address && it.health == Health::Closed)
                    {
                        table.set_health(&address, Health::Unhealthy);
                    }
                    return (stream, address);
                }
                Err(health) => table.set_health(&address, health),
            }
        }
        sleep(REDIAL_EVERY).await;
    }
}

/// Dials `address`, unless it is the gateway's `own`, which would relay to itself without end.
pub async fn dial(address: &str, own: SocketAddr) -> Result<TcpStream, Health> {
    let found = lookup_host(address).await.map_err(|_| Health::Unhealthy)?;
    let others: Vec<_> = found.filter(|found| *found != own).collect();
    match timeout(DIAL_LIMIT, TcpStream::connect(&*others)).await {
        Ok(Ok(stream)) => Ok(stream),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(Health::Closed),
        _ => Err(Health::Unhealthy),
    }
}

/// With keep-alives, a connection that only watches ends half a minute after its host.
fn tune(stream: &TcpStream) -> io::Result<()> {
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &15)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &5)?;
    setsockopt(stream, sockopt::TcpKeepCount, &3)?;
    stream.set_nodelay(true)
}

async fn pass_requests(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    connection: &Connection,
    table: &Table,
) -> io::Result<()> {
    let mut records = Records::of_client();
    while let Some(bytes) = read(&mut from).await? {
        connection.in_transit.update(|count| count + 1);
        table.await_resumption().await;
        if records.have_message(&bytes) {
            connection.note_request();
        }
        to.write_all(&bytes).await?;
        connection.in_transit.update(|count| count - 1);
    }
    to.shutdown().await
}

async fn pass_replies(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    connection: &Connection,
) -> io::Result<()> {
    let mut records = Records::of_member();
    while let Some(bytes) = read(&mut from).await? {
        connection.in_transit.update(|count| count + 1);
        to.write_all(&bytes).await?;
        connection.in_transit.update(|count| count - 1);
        if records.have_message(&bytes) {
            connection.note_answer();
        }
        if bytes.len() >= FULL_DATA_FRAME {
            connection.last_transfer.set(Some(Instant::now()));
        }
    }
    to.shutdown().await
}

/// The next bytes, or `None` at the end. An idle connection has no buffer, since an API server keeps a hundred.
async fn read(from: &mut ReadHalf<'_>) -> io::Result<Option<Vec<u8>>> {
    from.readable().await?;
    let mut bytes = Vec::with_capacity(LARGEST_READ);
    Ok((from.read_buf(&mut bytes).await? > 0).then_some(bytes))
}

async fn await_moment_to_close(connection: &Connection, table: &Table) {
    let mut news = table.news.subscribe();
    loop {
        let Some(urgency) = table.urgency(&connection.address) else {
            news.changed().await.ok();
            continue;
        };
        if table.take_turn_to_close(connection, urgency) {
            return;
        }
        sleep(if urgency == Urgency::Optional { GLANCE_EVERY } else { LOOK_EVERY }).await;
    }
}
