//! `pki rotate-ca`: a new CA and new secrets in one step. The wardens bring them in by stages.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::batch::{Batch, Journal};
use super::dropped::Dropped;
use super::secret::{Key, Secret, issued_at};
use super::{Changes, Order, Store};
use crate::pki::disk::Files;
use crate::pki::profile::Profiles;
use crate::pki::{Authority, PkiError, Result};

const RETIRED: &str = "retired";
/// How long after a rotation another is taken for the same command run again.
const REPEAT_WITHIN: Duration = Duration::from_hours(24);

/// The options of `pki rotate-ca`.
#[derive(Clone, Debug, Default)]
pub struct NewCa {
    /// The folder of a CA to take instead of making one.
    pub from: Option<PathBuf>,
    pub validity: Option<Duration>,
    /// Go on without the old CA (`--old-ca-lost`).
    /// Lacking the old CA usually means that this is one node's copy, which must not get a CA of its own.
    pub old_is_lost: bool,
}

impl Store {
    /// Replaces the CA and the secrets, and keeps a copy of the old ones.
    /// Clients learn to trust the new CA but keep their certificates, which the members still require.
    pub fn rotate_ca(&self, order: &Order, new: &NewCa, now: Timestamp) -> Result<Changes> {
        order.check(now)?;
        let (_lock, finished) = self.lock(order)?;
        let mut changes = Changes { finished_earlier_run: finished.is_some(), ..Changes::default() };
        let is_of_the_ca = |path: &PathBuf| path.parent() == Some(Path::new(self.ca_name()));
        if finished.is_some_and(|journal| journal.replace.iter().any(is_of_the_ca)) {
            return Ok(Changes { ca: Some(self.ca_folder()), ..changes });
        }

        let old = match self.find_ca() {
            found if new.old_is_lost => found.ok().flatten(),
            Ok(Some(old)) => Some(old),
            Ok(None) => return Err(self.no_ca("if it is lost, add --old-ca-lost")),
            Err(error) => return Err(error.advise("if it is lost, add --old-ca-lost")),
        };
        let (secrets, dropped) = (self.secrets()?, Dropped::read(&self.root));
        let terms = order.terms(&secrets, &dropped, now)?;
        let is_as_asked = |ca: &&Authority| {
            new.from.is_none()
                && ca.check_dates(now).is_ok()
                && secrets.iter().all(|it| it.is_up_to_date(ca, &terms))
        };
        changes.done_at =
            old.as_ref().filter(is_as_asked).and_then(|ca| self.done_at(order, ca, &secrets, &dropped, now));
        if changes.done_at.is_some() {
            return Ok(changes);
        }
        let ca = self.successor(order, new, now)?;
        if old.is_some_and(|old| old.certificate == ca.certificate && old.trusted == ca.trusted) {
            return Ok(changes);
        }

        let (mut batch, old_files) = (Batch::default(), Authority::read_folder(&self.ca_folder())?);
        self.write_ca(&mut batch, &ca, &mut changes);
        for name in old_files.keys().filter(|name| !ca.files().contains_key(*name)) {
            batch.remove(Path::new(self.ca_name()).join(name));
        }
        for client in self.clients(&[])? {
            client.trust_also(&mut batch, &ca)?;
            changes.clients_behind.push(client.name);
        }
        // The server's and the operator's fit only each other. With one first and the other last,
        // the folder holds no usable mixture of two CAs at any moment.
        if let [peer, server, operator] = secrets.as_slice() {
            for secret in [server, peer, operator] {
                secret.issue(&mut batch, &ca, &terms, Key::New)?;
                secret.trust_only(&mut batch, &ca);
            }
        }
        secrets.iter().for_each(|secret| changes.note_secret(secret, &terms));
        changes.note_terms(order, &ca, &terms);
        if !order.dry_run {
            dropped.record(&mut batch, order, true, now)?;
            changes.retired = self.retire(&old_files, &secrets)?;
            batch.commit(&self.root)?;
        }
        Ok(changes)
    }

    /// When an earlier run did what `order` asks, if this is a repeat.
    /// One that drops hosts is done once a new CA has shut them out, however young the CA is otherwise.
    fn done_at(
        &self,
        order: &Order,
        ca: &Authority,
        secrets: &[Secret],
        dropped: &Dropped,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let made = issued_at(&ca.certificate);
        if !order.drop_hosts.is_empty() {
            let dropped = dropped.done_at(order, secrets, true);
            // With no secrets here, nothing shows whether the address has been given out again since.
            let recently = Order { if_older_than: Some(REPEAT_WITHIN), ..order.clone() };
            let dropped = dropped.filter(|time| !secrets.is_empty() || recently.spares(*time, now));
            return dropped.filter(|_| order.if_older_than.is_none() || order.spares(made, now));
        }
        let is_from_a_rotation = self.ca_folder().join(RETIRED).exists();
        let if_older_than = order.if_older_than.or(is_from_a_rotation.then_some(REPEAT_WITHIN));
        Order { if_older_than, ..order.clone() }.spares(made, now).then_some(made)
    }

    /// Drops hosts and ends their access, by changing the CA.
    /// A host keeps its copy of the keys, and etcd accepts them for as long as it trusts their CA.
    pub fn retire_hosts(&self, order: &Order, now: Timestamp) -> Result<Changes> {
        let is_intermediate = |ca: &Authority| ca.certificate.issuer_der != ca.certificate.subject_der;
        if !Journal::is_pending(&self.root) && self.find_ca()?.as_ref().is_some_and(is_intermediate) {
            let fault = "holds an intermediate CA, and only a new CA ends a dropped host's access";
            let fix = "get another from its issuer, and run `etcd-warden pki rotate-ca --new-ca DIR --drop-host HOST`; \
                       to take out a name and end nobody's access, add --keep-ca";
            return Err(PkiError::new(self.ca_folder().display(), fault, fix));
        }
        self.rotate_ca(order, &NewCa::default(), now)
    }

    fn successor(&self, order: &Order, new: &NewCa, now: Timestamp) -> Result<Authority> {
        let Some(folder) = &new.from else {
            // A name of its own tells the two apart in a bundle and in a log.
            let name = format!("{}-{}", Profiles::get()?.ca.common_name, now.strftime("%Y%m%dT%H%M%SZ"));
            return Authority::generate(self.ca_name(), &name, now, order.ca_validity(new.validity)?);
        };
        let ca = Authority::load_folder(folder)?;
        ca.check_dates(now).map(|()| ca)
    }

    /// Copies what is about to be replaced, durably, into a folder that is itself a secrets folder.
    fn retire(&self, ca_files: &Files, secrets: &[Secret]) -> Result<Option<PathBuf>> {
        let numbered = |number: u32| Path::new(self.ca_name()).join(RETIRED).join(number.to_string());
        let taken = (1..).take_while(|number| self.root.join(numbered(*number)).exists()).last();
        let folder = numbered(taken.unwrap_or(0) + 1);
        let sources = secrets.iter().map(|it| (&*it.name, &it.files)).chain([(self.ca_name(), ca_files)]);
        let mut copies = BTreeMap::new();
        for (name, files) in sources {
            copies.extend(files.iter().map(|(file, contents)| (folder.join(name).join(file), contents)));
        }
        let retired = (!copies.is_empty()).then(|| self.root.join(&folder));
        let mut batch = Batch::default();
        copies.into_iter().for_each(|(path, contents)| batch.write(path, contents.clone()));
        batch.commit(&self.root).map(|()| retired)
    }
}
