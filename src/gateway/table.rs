//! What the gateway's tasks share: the backends with their health, and the open connections.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::model::{Departure, GatewayReport, MemberId};
use crate::plan::gateway::connection::{self, LONGEST_PAUSE, Traffic, Urgency};
use crate::plan::gateway::routes::{Backend, Health, Route};

/// How long the gateway's own stop waits for its connections. One that does not close is stuck on a write.
const STOP_LIMIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Table {
    rows: RefCell<Vec<Row>>,
    connections: RefCell<Vec<Weak<Connection>>>,
    last_close: Cell<Option<Instant>>,
    stopping_since: Cell<Option<Instant>>,
    /// The leader for whose handover requests are held back, and since when.
    pause: watch::Sender<Option<(MemberId, Instant)>>,
    /// Wakes the connections, which may have to move.
    pub news: watch::Sender<()>,
}

struct Row {
    backend: Backend,
    health: Health,
    changed: Instant,
}

/// A client's connection to a backend. It is in the table until it is dropped.
pub struct Connection {
    pub address: String,
    exchange: Cell<Exchange>,
    /// When the member last sent a piece of something large, such as a snapshot.
    pub last_transfer: Cell<Option<Instant>>,
    /// The number of directions in which bytes are waiting in the gateway.
    pub in_transit: Cell<u8>,
}

/// The requests since the member last spoke, and its first message after them.
#[derive(Clone, Copy)]
struct Exchange {
    first_request: Instant,
    last_request: Instant,
    answer: Option<Instant>,
}

impl Connection {
    pub fn note_request(&self) {
        let last_request = Instant::now();
        let first_request =
            if self.traffic().awaits_answer() { self.exchange.get().first_request } else { last_request };
        self.exchange.set(Exchange { first_request, last_request, answer: None });
    }

    pub fn note_answer(&self) {
        self.exchange.update(|it| Exchange { answer: it.answer.or_else(|| Some(Instant::now())), ..it });
    }

    pub fn traffic(&self) -> Traffic {
        let Exchange { first_request, last_request, answer } = self.exchange.get();
        let since_answer = answer.map(|at| at.elapsed());
        let since_transfer = self.last_transfer.get().map_or(Duration::MAX, |at| at.elapsed());
        Traffic {
            since_request: last_request.elapsed(),
            since_answer,
            waited: first_request.elapsed(),
            since_transfer,
        }
    }
}

impl Table {
    /// The routes, the best first.
    pub fn routes(&self) -> Vec<Route> {
        let route = |row: &Row| Route {
            backend: row.backend.clone(),
            health: row.health,
            age: row.changed.elapsed(),
        };
        let mut routes: Vec<_> = self.rows.borrow().iter().map(route).collect();
        routes.sort_by_key(Route::rank);
        routes
    }

    /// Puts these backends in the place of the last, and keeps what is known of those that stay.
    pub fn replace(&self, mut backends: Vec<Backend>) {
        let old = self.rows.take();
        // One that is no longer named may still serve, as an endpoint does under another address.
        for Row { backend, .. } in &old {
            let is_named = backends.iter().any(|it| it.address == backend.address);
            if !is_named && !self.traffic_to(&backend.address).is_empty() {
                backends.push(Backend { departure: Some(Departure::Removal), ..backend.clone() });
            }
        }
        let rows = backends.into_iter().map(|mut backend| {
            let before = old
                .iter()
                .find(|row| (&row.backend.address, row.backend.id) == (&backend.address, backend.id));
            // The end of a removal is stored a moment before the shorter member list.
            if before.is_some_and(|row| row.backend.departure == Some(Departure::Removal)) {
                backend.departure = Some(Departure::Removal);
            }
            let unchanged = before.filter(|row| row.backend == backend).map(|row| row.changed);
            if unchanged.is_none() {
                let state = backend.departure.map_or("is in use".into(), |departure| departure.to_string());
                tracing::info!("{} {state}", backend.address);
            }
            let health = before.map_or(Health::Up, |row| row.health);
            Row { backend, health, changed: unchanged.unwrap_or_else(Instant::now) }
        });
        self.rows.replace(rows.collect());
        self.wake_if_any_must_move();
    }

    pub fn set_health(&self, address: &str, health: Health) {
        for row in self.rows.borrow_mut().iter_mut() {
            if row.backend.address == address && row.health != health {
                tracing::info!("{address} {health}");
                (row.health, row.changed) = (health, Instant::now());
            }
        }
        self.wake_if_any_must_move();
    }

    /// Time alone can make a connection due, so this also runs each time that nothing has changed.
    fn wake_if_any_must_move(&self) {
        let routes = self.routes();
        if self.connections().iter().any(|it| connection::urgency(&routes, &it.address).is_some()) {
            self.news.send_replace(());
        }
    }

    pub fn open(&self, address: String) -> Rc<Connection> {
        let now = Instant::now();
        let exchange = Exchange { first_request: now, last_request: now, answer: Some(now) }.into();
        let opened =
            Rc::new(Connection { address, exchange, last_transfer: None.into(), in_transit: 0.into() });
        let mut connections = self.connections.borrow_mut();
        connections.retain(|it| it.strong_count() > 0);
        connections.push(Rc::downgrade(&opened));
        opened
    }

    pub fn connections(&self) -> Vec<Rc<Connection>> {
        self.connections.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn traffic_to(&self, address: &str) -> Vec<Traffic> {
        self.connections().iter().filter(|it| it.address == address).map(|it| it.traffic()).collect()
    }

    pub fn urgency(&self, address: &str) -> Option<Urgency> {
        let stopping = self.stopping_since.get().map(|since| Urgency::Pressing(since.elapsed()));
        stopping.or_else(|| connection::urgency(&self.routes(), address))
    }

    /// Whether a connection may close now. If so, it is taken to do so.
    pub fn take_turn_to_close(&self, connection: &Connection, urgency: Urgency) -> bool {
        let since_close = self.last_close.get().map_or(Duration::MAX, |last| last.elapsed());
        let mut traffic = connection.traffic();
        if connection.in_transit.get() > 0 {
            traffic = Traffic { since_request: Duration::ZERO, since_answer: None, ..traffic };
        }
        let is_due = connection::may_close(urgency, traffic, since_close);
        if is_due {
            self.last_close.set(Some(Instant::now()));
        }
        is_due
    }

    pub async fn close_all(&self) {
        let began = Instant::now();
        self.stopping_since.set(Some(began));
        self.news.send_replace(());
        while !self.connections().is_empty() && began.elapsed() < STOP_LIMIT {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Begins or ends a pause. The same handover gets no second one.
    pub fn pause_for(&self, leader: Option<MemberId>) {
        if self.paused_for() != leader {
            self.pause.send_replace(leader.map(|leader| (leader, Instant::now())));
        }
    }

    fn paused_for(&self) -> Option<MemberId> {
        self.pause.borrow().map(|(leader, _)| leader)
    }

    /// Returns when requests may pass. A pause ends by itself, so that a warden's death does not prolong it.
    pub async fn await_resumption(&self) {
        let left = self.pause.borrow().and_then(|(_, since)| LONGEST_PAUSE.checked_sub(since.elapsed()));
        if let Some(left) = left {
            tokio::time::timeout(left, self.pause.subscribe().changed()).await.ok();
        }
    }

    pub fn report(&self) -> GatewayReport {
        let (routes, connections) = (self.routes(), self.connections());
        let has_work = |address: &str| {
            connection::urgency(&routes, address).is_some()
                && connections.iter().any(|it| it.address == address)
        };
        let backends = routes.iter().map(|route| &route.backend);
        let drained = backends.filter(|it| it.departure.is_some() && !has_work(&it.address));
        GatewayReport { drained: drained.filter_map(|it| it.id).collect(), paused_for: self.paused_for() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backend(port: u16, departure: Option<Departure>) -> Backend {
        Backend { departure, ..Backend::at(&format!("http://127.0.0.1:{port}")).unwrap() }
    }

    fn backends(table: &Table) -> Vec<Backend> {
        table.routes().into_iter().map(|route| route.backend).collect()
    }

    #[test]
    fn a_backend_that_is_no_longer_named_is_drained_and_not_cut_off() {
        let table = Table::default();
        table.replace(vec![backend(1, None)]);
        let connection = table.open("127.0.0.1:1".into());
        table.replace(vec![backend(2, None)]);
        assert_eq!(backends(&table), [backend(2, None), backend(1, Some(Departure::Removal))]);
        drop(connection);
        table.replace(vec![backend(2, None)]);
        assert_eq!(backends(&table), [backend(2, None)]);
    }

    #[test]
    fn a_removed_member_is_not_picked_again_before_it_leaves_the_stored_list() {
        let (table, removed) = (Table::default(), backend(1, Some(Departure::Removal)));
        table.replace(vec![removed.clone(), backend(2, None)]);
        table.replace(vec![backend(1, None), backend(2, None)]);
        assert_eq!(backends(&table), [backend(2, None), removed]);
    }
}
