//! Accepting a connection, for every listener of the program.

use std::io;
use std::time::Duration;

/// The next connection. A failure most likely means that there is no file descriptor to spare, and the kernel
/// keeps the connection until there is one.
pub async fn accept<T, F: Future<Output = io::Result<T>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(connection) => return connection,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
