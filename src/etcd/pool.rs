//! One connection for each client URL, kept for as long as it answers.

use std::cell::RefCell;
use std::collections::HashMap;

use super::{Client, Dialer, Error};

const MOST_CLIENTS: usize = 128;

pub struct Pool {
    dialer: Dialer,
    clients: RefCell<HashMap<String, Client>>,
}

impl Pool {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, clients: RefCell::default() }
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub async fn client(&self, url: &str) -> Result<Client, Error> {
        if let Some(client) = self.clients.borrow().get(url) {
            return Ok(client.clone());
        }
        let client = Client::new(&self.dialer, url).await?;
        let mut clients = self.clients.borrow_mut();
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(url.to_owned()).or_insert(client).clone())
    }

    pub async fn call<T>(
        &self,
        url: &str,
        call: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = call(&self.client(url).await?).await;
        // After a partition TCP may take minutes to retransmit; a new connection works at once.
        if matches!(result, Err(Error::Timeout(_))) {
            self.clients.borrow_mut().remove(url);
        }
        result
    }
}
