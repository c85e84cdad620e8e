//! `pki init`, `issue` and `rotate`: certificates from the CA that is there. None of them replaces a CA.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::batch::Batch;
use super::dropped::Dropped;
use super::secret::{Key, Secret};
use super::{Changes, Order, RUN_INIT, Store};
use crate::pki::profile::Profiles;
use crate::pki::terms::{Terms, check_validity};
use crate::pki::{Authority, Result, disk};

#[derive(Clone, Copy)]
enum Task {
    Init { ca_validity: Duration },
    Issue,
    Rotate,
}

impl Store {
    /// [`Store::issue`], with a new CA if there is none, and a certificate for the API server.
    pub fn init(&self, order: &Order, ca_validity: Option<Duration>, now: Timestamp) -> Result<Changes> {
        order.check(now)?;
        let ca_validity = order.ca_validity(ca_validity)?;
        if !order.dry_run {
            disk::create_folder(&self.root)?;
        }
        self.renew(order, Task::Init { ca_validity }, now)
    }

    /// Issues whatever is missing, is due for renewal or lacks a host, and keeps the keys.
    pub fn issue(&self, order: &Order, now: Timestamp) -> Result<Changes> {
        self.renew(order, Task::Issue, now)
    }

    /// Issues everything again, with new keys.
    pub fn rotate(&self, order: &Order, now: Timestamp) -> Result<Changes> {
        self.renew(order, Task::Rotate, now)
    }

    fn renew(&self, order: &Order, task: Task, now: Timestamp) -> Result<Changes> {
        order.check(now)?;
        let (_lock, finished) = self.lock(order)?;
        let mut changes = Changes { finished_earlier_run: finished.is_some(), ..Changes::default() };
        let (mut batch, secrets, profiles) = (Batch::default(), self.secrets()?, Profiles::get()?);
        let check_secrets =
            |ca: Option<&Authority>| secrets.iter().try_for_each(|it| it.check_is_from(ca, self.ca_name()));

        let ca = match (self.find_ca()?, task) {
            (Some(ca), _) => check_secrets(Some(&ca)).map(|()| ca)?,
            (None, Task::Init { ca_validity }) => {
                check_secrets(None)?;
                let ca = Authority::generate(self.ca_name(), &profiles.ca.common_name, now, ca_validity)?;
                self.write_ca(&mut batch, &ca, &mut changes);
                ca
            }
            (None, _) => return Err(self.no_ca(RUN_INIT)),
        };
        ca.check_dates(now)?;

        let dropped = Dropped::read(&self.root);
        let terms = order.terms(&secrets, &dropped, now)?;
        if matches!(task, Task::Rotate) {
            let is_as_asked = secrets.iter().all(|it| it.is_up_to_date(&ca, &terms));
            let issued = if secrets.is_empty() { self.clients(&[])? } else { self.secrets()? };
            let oldest = issued.iter().map(Secret::issued_at).min().flatten();
            let young = oldest.filter(|time| order.spares(*time, now));
            let repeated = dropped.done_at(order, &secrets, false).filter(|_| order.if_older_than.is_none());
            changes.done_at = young.or(repeated).filter(|_| is_as_asked);
            if changes.done_at.is_some() {
                return Ok(changes);
            }
            dropped.record(&mut batch, order, false, now)?;
        }
        let key = if matches!(task, Task::Rotate) { Key::New } else { Key::Keep };
        let is_wanted = |secret: &&Secret| key == Key::New || !secret.is_up_to_date(&ca, &terms);
        for secret in secrets.iter().filter(is_wanted) {
            secret.trust_also(&mut batch, &ca)?;
            secret.issue(&mut batch, &ca, &terms, key)?;
            changes.note_secret(secret, &terms);
        }

        let api_server = matches!(task, Task::Init { .. }).then(|| profiles.client.common_name.clone());
        let named: Vec<_> = order.clients.iter().cloned().chain(api_server).collect();
        for client in self.clients(&named)?.iter().filter(is_wanted) {
            let moves = client.is_from_another(&ca);
            if moves && !order.clients.contains(&client.name) {
                changes.clients_behind.push(client.name.clone());
                continue;
            }
            client.trust_also(&mut batch, &ca)?;
            client.issue(&mut batch, &ca, &terms, if moves { Key::New } else { key })?;
            changes.clients.push(self.root.join(&client.folder));
        }
        changes.note_terms(order, &ca, &terms);
        if !order.dry_run {
            batch.commit(&self.root)?;
        }
        Ok(changes)
    }

    pub(super) fn write_ca(&self, batch: &mut Batch, ca: &Authority, changes: &mut Changes) {
        for (name, contents) in ca.files() {
            batch.write(Path::new(self.ca_name()).join(name), contents.clone());
        }
        changes.ca = Some(self.ca_folder());
    }
}

impl Order {
    /// The validity of a new CA. By default it outlasts its first certificates.
    pub(super) fn ca_validity(&self, given: Option<Duration>) -> Result<Duration> {
        check_validity(given.unwrap_or(Profiles::get()?.ca.validity.max(self.validity.unwrap_or_default())))
    }
}

impl Changes {
    pub(super) fn note_secret(&mut self, secret: &Secret, terms: &Terms) {
        if !self.secrets.contains(&secret.name) {
            self.secrets.push(secret.name.clone());
        }
        self.hosts = terms.hosts.iter().cloned().collect();
    }

    pub(super) fn note_terms(&mut self, order: &Order, ca: &Authority, terms: &Terms) {
        self.dropped.clone_from(&order.drop_hosts);
        let issued = !self.secrets.is_empty() || !self.clients.is_empty();
        let asked = terms.now.checked_add(terms.validity).unwrap_or(Timestamp::MAX);
        self.cut_short = (issued && ca.not_after().as_second() < asked.as_second()).then(|| ca.not_after());
    }
}
