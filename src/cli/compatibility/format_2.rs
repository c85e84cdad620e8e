//! Tests that what 0.2.0 stored beyond format 1 can be read in full.

use serde_json::Value;

use crate::backup::{self, Access, BackupStore, Identities, Lineage, Target};
use crate::block_on::block_on;
use crate::cli::manual::{in_checkout, read};
use crate::etcd::mvcc::Backend;
use crate::model::{Desired, DrillRecord};
use crate::spec::Location;
use crate::store::envelope;

fn fixture(name: &str) -> std::path::PathBuf {
    in_checkout("tests/fixtures/format-2").join(name)
}

#[test]
fn the_records_open_with_nothing_dropped() -> anyhow::Result<()> {
    let [spec, drill] = ["spec.json", "drill.json"].map(|name| read(&fixture(name)));
    let again = envelope::seal(&envelope::open::<Desired>(spec.trim().as_bytes())?)?;
    assert_eq!(serde_json::from_slice::<Value>(&again)?, serde_json::from_str::<Value>(&spec)?);
    let again = serde_json::to_value(serde_json::from_str::<DrillRecord>(&drill)?)?;
    assert_eq!(again, serde_json::from_str::<Value>(&drill)?);
    Ok(())
}

#[test]
fn the_chain_restores_to_each_of_its_revisions() -> anyhow::Result<()> {
    let folder = Location::Path(fixture("backups").display().to_string());
    let identities = Identities::read(&[fixture("key.txt")])?;
    let (store, dir) =
        (BackupStore::open(&folder, &Access::from_env())?.with_identities(identities), tempfile::tempdir()?);
    let keys_at = |target| {
        let path = dir.path().join("snapshot.db");
        block_on(backup::fetch(&store, &Lineage::default(), target, &path))?;
        let backend = Backend::open(&path)?;
        let (pairs, ttls) = (backend.pairs(|key| key.starts_with(b"/fixture/"))?, backend.leases()?);
        let shown = pairs.iter().map(|it| {
            format!("{}={} {:?}", it.key.escape_ascii(), it.value.escape_ascii(), ttls.get(&it.lease))
        });
        anyhow::Ok(Vec::from_iter(shown))
    };
    assert_eq!(keys_at(Target::Revision(6))?, [""; 0]);
    assert_eq!(keys_at(Target::Revision(9))?, ["/fixture/a=1 None"]);
    assert_eq!(keys_at(Target::Revision(11))?, ["/fixture/b=2 Some(900)"]);
    assert_eq!(keys_at(Target::Newest)?, ["/fixture/b=2 Some(900)", "/fixture/c=3 None"]);
    Ok(())
}
