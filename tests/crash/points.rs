//! The test's side of the folder that `ETCD_WARDEN_CRASH_POINTS` names.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use etcd_warden::lab::{Lab, Node};

/// Takes the place of the victim's name once the test has seen it dead.
const CLAIMED: &str = "(claimed)";

pub struct Points(PathBuf);

impl Points {
    pub fn new(lab: &Lab) -> Result<Self> {
        let dir = lab.dir().join("crash-points");
        fs::create_dir_all(dir.join("fired"))?;
        Ok(Self(dir))
    }

    pub fn attach(&self, node: &Node) {
        node.setup().env.push(("ETCD_WARDEN_CRASH_POINTS".into(), self.0.display().to_string()));
    }

    /// Begins the trace afresh too.
    pub fn arm(&self, point: &str) -> Result<()> {
        fs::write(self.0.join("trace"), "")?;
        Ok(fs::write(self.0.join("armed"), point)?)
    }

    /// The point that this node's warden has just died of.
    pub fn claim(&self, node: &Node) -> Result<String> {
        let fired = self.fired()?.into_iter().find(|(_, victim)| *victim == node.name);
        let (point, _) =
            fired.with_context(|| format!("no crash point killed the warden of {}", node.name))?;
        fs::write(self.0.join("fired").join(&point), CLAIMED)?;
        Ok(point)
    }

    /// Lets the points that have been claimed fire once more.
    pub fn rearm(&self) -> Result<()> {
        let mut claimed = self.fired()?.into_iter().filter(|(_, victim)| victim == CLAIMED);
        claimed.try_for_each(|(point, _)| Ok(fs::remove_file(self.0.join("fired").join(point))?))
    }

    /// Every point that was passed, in order.
    pub fn trace(&self) -> Result<Vec<String>> {
        Ok(fs::read_to_string(self.0.join("trace"))?.lines().map(String::from).collect())
    }

    /// Each point that has fired, with the node whose warden died of it.
    fn fired(&self) -> Result<BTreeMap<String, String>> {
        let read = |entry: fs::DirEntry| {
            Ok((entry.file_name().to_string_lossy().into_owned(), fs::read_to_string(entry.path())?))
        };
        fs::read_dir(self.0.join("fired"))?.map(|entry| read(entry?)).collect()
    }
}
