//! A place that a person names: one file, or a folder of backups, on this host or in S3.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::copy::Source;
use super::folder::Folder;
use super::local::Directory;
use super::name::Name;
use super::s3::{Access, Prefix};
use crate::spec::Location;

pub struct Shelf {
    pub(super) folder: Box<dyn Folder>,
    /// The one file that is meant, if it is not the whole folder.
    pub(super) file: Option<String>,
    /// In S3 a name with no extension may be an object's too. That is read if the folder holds no backup.
    namesake: Option<Box<Self>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stored {
    pub location: String,
    #[serde(flatten)]
    pub name: Name,
    pub size: u64,
}

/// For what does not exist yet.
fn looks_like_file(path: &str) -> bool {
    !path.ends_with('/') && Path::new(path).extension().is_some()
}

impl Shelf {
    /// Touches no network.
    pub fn open(location: &Location, access: &Access) -> Result<Self> {
        let shelf = |folder: Box<dyn Folder>, file| Self { folder, file, namesake: None };
        let object = |bucket: &str, key: &str| {
            let (prefix, name) = key.rsplit_once('/').unwrap_or(("", key));
            anyhow::Ok(shelf(Box::new(Prefix::open(bucket, prefix, access)?), Some(name.into())))
        };
        Ok(match location {
            Location::Path(path)
                if Path::new(path).metadata().map_or(looks_like_file(path), |it| !it.is_dir()) =>
            {
                let (directory, name) = Directory::around(Path::new(path))?;
                shelf(Box::new(directory), Some(name))
            }
            Location::Path(path) => shelf(Box::new(Directory(std::path::absolute(path)?)), None),
            Location::S3 { bucket, key } if looks_like_file(key) => object(bucket, key)?,
            Location::S3 { bucket, key } => {
                let may_be_object = !key.is_empty() && !key.ends_with('/');
                let namesake = may_be_object.then(|| object(bucket, key)).transpose()?.map(Box::new);
                Self { namesake, ..shelf(Box::new(Prefix::open(bucket, key, access)?), None) }
            }
        })
    }

    /// The backups that wardens have made there, oldest first.
    pub async fn list(&self) -> Result<Vec<Stored>> {
        if let Some(file) = &self.file {
            bail!("{} names one file\n  fix: end a folder's name with /", self.folder.locate(file));
        }
        let ours = |(file, size): (String, u64)| {
            Some(Stored { name: Name::parse(&file)?, location: self.folder.locate(&file), size })
        };
        let mut stored: Vec<_> = self.folder.list().await?.into_iter().filter_map(ours).collect();
        stored.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(stored)
    }

    /// The file, or the newest backup in the folder, and where it is.
    pub(super) async fn read(&self) -> Result<(String, Source)> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => match (self.list().await?, &self.namesake) {
                (stored, Some(object)) if stored.is_empty() => return Box::pin(object.read()).await,
                (stored, _) => self.newest(stored)?.to_string(),
            },
        };
        Ok((self.folder.locate(&file), self.folder.read(&file).await?))
    }

    fn newest(&self, mut stored: Vec<Stored>) -> Result<Name> {
        let place = self.folder.locate("");
        let newest = stored.pop().with_context(|| {
            format!("there is no backup of a warden's in {place}\n  fix: check the place, or name the snapshot's file")
        })?;
        if let Some(other) = stored.iter().find(|other| other.name.cluster != newest.name.cluster) {
            let (one, other) = (&newest.name.cluster, &other.name.cluster);
            bail!(
                "{place} holds backups of both {one} and {other}\n  fix: name one file; `backup list` shows them"
            );
        }
        Ok(newest.name)
    }
}
