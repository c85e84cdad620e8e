//! The private socket through which the local warden reaches the gateway: one JSON message each way.

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::Gateway;
use crate::fs::{bind_private, socket_path};
use crate::model::{GatewayReport, MemberId};

const SOCKET: &str = "gateway.sock";
const LONGEST_MESSAGE: u64 = 4 << 10;
const EXCHANGE_LIMIT: Duration = Duration::from_millis(500);
/// How long a pause waits for the requests in flight before it is reported.
const IN_FLIGHT_LIMIT: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Report,
    /// Hold requests back while this leader hands over, or with `None`, let them go.
    Pause(Option<MemberId>),
}

/// The warden's side. `None` if no gateway runs here, or it does not answer.
pub async fn ask(state_dir: &Path, request: &Request) -> Option<GatewayReport> {
    let exchange = async {
        let dir = File::open(state_dir)?;
        let mut stream = UnixStream::connect(socket_path(&dir, SOCKET)).await?;
        send(&mut stream, request).await?;
        receive(&mut stream).await
    };
    timeout(EXCHANGE_LIMIT, exchange).await.ok()?.ok()
}

pub(super) fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    bind_private(state_dir, SOCKET)
}

pub(super) async fn serve(socket: UnixListener, gateway: Rc<Gateway>) {
    loop {
        let (stream, _) = crate::accept::accept(|| socket.accept()).await;
        timeout(EXCHANGE_LIMIT, answer(stream, &gateway)).await.ok();
    }
}

async fn answer(mut stream: UnixStream, gateway: &Gateway) -> io::Result<()> {
    let (table, began) = (&gateway.table, Instant::now());
    match receive(&mut stream).await? {
        Request::Report => gateway.reread().await,
        Request::Pause(leader) => {
            table.pause_for(leader);
            let is_in_flight = || table.connections().iter().any(|it| it.traffic().awaits_answer());
            while leader.is_some() && is_in_flight() && began.elapsed() < IN_FLIGHT_LIMIT {
                sleep(Duration::from_millis(2)).await;
            }
        }
    }
    send(&mut stream, &table.report()).await
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

async fn receive<T: serde::de::DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut message = Vec::new();
    stream.take(LONGEST_MESSAGE).read_to_end(&mut message).await?;
    Ok(serde_json::from_slice(&message)?)
}
