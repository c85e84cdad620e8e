//! Opening a backup location, listing it, and finding the file that it stands for.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};

use super::bucket::{Access, Prefix};
use super::chain::{self, Chains};
use super::choice::{Choice, Lineage};
use super::contents::{Contents, Stored};
use super::folder::Folder;
use super::identities::Identities;
use super::local::Directory;
use crate::problem::Problem;
use crate::spec::Location;

/// A place that an operator names: one file, or a folder of backups, on this host or in a bucket.
pub struct BackupStore {
    pub(super) folder: Box<dyn Folder>,
    /// The one file that is meant, if it is not the whole folder.
    pub(super) file: Option<String>,
    /// The object that a name with no extension may mean too. It is read if the folder has no backup.
    same_named_object: Option<Box<Self>>,
    pub(super) identities: Identities,
}

/// Whether the name alone suggests a file, for a path that does not exist yet or is in a bucket.
fn looks_like_file(path: &str) -> bool {
    !path.ends_with('/') && Path::new(path).extension().is_some()
}

impl BackupStore {
    /// Opens a location without touching the network.
    pub fn open(location: &Location, access: &Access) -> Result<Self> {
        let backup_store = |folder: Box<dyn Folder>, file| Self {
            folder,
            file,
            same_named_object: None,
            identities: Identities::default(),
        };
        let object = |provider, bucket: &str, key: &str| {
            let (prefix, name) = key.rsplit_once('/').unwrap_or(("", key));
            anyhow::Ok(backup_store(
                Box::new(Prefix::open(provider, bucket, prefix, access)?),
                Some(name.into()),
            ))
        };
        let is_file = |path: &str| std::fs::metadata(path).map_or(looks_like_file(path), |it| !it.is_dir());
        Ok(match location {
            Location::Path(path) if is_file(path) => {
                let (directory, name) = Directory::around(Path::new(path))?;
                backup_store(Box::new(directory), Some(name))
            }
            Location::Path(path) => backup_store(Box::new(Directory(std::path::absolute(path)?)), None),
            Location::Bucket { provider, bucket, key } if looks_like_file(key) => {
                object(*provider, bucket, key)?
            }
            Location::Bucket { provider, bucket, key } => {
                let may_be_object = !key.is_empty() && !key.ends_with('/');
                let same_named_object =
                    may_be_object.then(|| object(*provider, bucket, key)).transpose()?.map(Box::new);
                Self {
                    same_named_object,
                    ..backup_store(Box::new(Prefix::open(*provider, bucket, key, access)?), None)
                }
            }
        })
    }

    pub fn is_same_folder(&self, other: &Self) -> bool {
        self.folder.locate("") == other.folder.locate("")
    }

    pub fn with_identities(self, identities: Identities) -> Self {
        Self { identities, ..self }
    }

    /// The backups that wardens have made there, oldest first.
    pub async fn list(&self) -> Result<Vec<Stored>> {
        if let Some(file) = &self.file {
            let message = format!("{} names one file", self.folder.locate(file));
            bail!(Problem::new(message, "end a folder's name with /"));
        }
        let mut backups = self.contents().await?.backups;
        let clusters: BTreeSet<_> =
            backups.iter().map(|it| (it.name.cluster.clone(), it.name.cluster_id)).collect();
        for (cluster, id) in clusters {
            let chains = Chains::list(&*chain::folder_of(&*self.folder, &cluster, id)?).await?;
            for backup in backups.iter_mut().filter(|it| it.name.cluster_id == id) {
                backup.reach = chains.reach(backup.name.serial);
            }
        }
        Ok(backups)
    }

    /// What the folder holds. Empty if this store is one file.
    pub(super) async fn contents(&self) -> Result<Contents> {
        match self.file {
            Some(_) => Ok(Contents::default()),
            None => Ok(Contents::of(&*self.folder, &self.folder.list().await?)),
        }
    }

    /// The file that this place stands for, and the folder that has it.
    pub(super) fn choose(&self, lineage: &Lineage, contents: &Contents) -> Result<(&dyn Folder, Choice)> {
        let backup_store = match self.same_named_object.as_deref() {
            Some(object) if contents.backups.is_empty() => object,
            _ => self,
        };
        let choice = match &backup_store.file {
            Some(file) => Choice { file: file.clone(), passed_over: vec![], doubt: None },
            None => lineage.choose(&self.folder.locate(""), contents)?,
        };
        Ok((&*backup_store.folder, choice))
    }
}
