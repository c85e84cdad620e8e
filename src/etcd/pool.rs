//! One connection for each client URL, kept for as long as it answers.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{Client, Dialer, Error};

const MAX_CLIENTS: usize = 128;
/// How long a connection may go without an answer before it is dropped.
/// One late answer is no reason to reconnect: on a starved host the handshake would make the next one later.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

pub struct Pool {
    pub dialer: Dialer,
    /// The clients, each with the time of its last answer.
    clients: RefCell<HashMap<String, (Client, Instant)>>,
}

impl Pool {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, clients: RefCell::default() }
    }

    pub async fn client(&self, url: &str) -> Result<Client, Error> {
        if let Some((client, _)) = self.clients.borrow().get(url) {
            return Ok(client.clone());
        }
        let client = Client::new(&self.dialer, url).await?;
        let mut clients = self.clients.borrow_mut();
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(url.to_owned()).or_insert((client, Instant::now())).0.clone())
    }

    pub async fn call<T>(
        &self,
        url: &str,
        call: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = call(&self.client(url).await?).await;
        let mut clients = self.clients.borrow_mut();
        if let Some((_, answered)) = clients.get_mut(url) {
            if !matches!(result, Err(Error::Timeout(_))) {
                *answered = Instant::now();
            } else if answered.elapsed() >= LONGEST_SILENCE {
                // After a partition TCP may take minutes to retransmit; a new connection works at once.
                clients.remove(url);
            }
        }
        result
    }
}
