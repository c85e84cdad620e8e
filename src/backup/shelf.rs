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
        Ok(match location {
            Location::Path(path)
                if Path::new(path).metadata().map_or(looks_like_file(path), |it| !it.is_dir()) =>
            {
                let (directory, name) = Directory::around(Path::new(path))?;
                Self { folder: Box::new(directory), file: Some(name) }
            }
            Location::Path(path) => {
                Self { folder: Box::new(Directory(std::path::absolute(path)?)), file: None }
            }
            Location::S3 { bucket, key } if looks_like_file(key) => {
                let (prefix, name) = key.rsplit_once('/').unwrap_or(("", key));
                Self { folder: Box::new(Prefix::open(bucket, prefix, access)?), file: Some(name.into()) }
            }
            Location::S3 { bucket, key } => {
                Self { folder: Box::new(Prefix::open(bucket, key, access)?), file: None }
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
            None => self.newest().await?.to_string(),
        };
        Ok((self.folder.locate(&file), self.folder.read(&file).await?))
    }

    async fn newest(&self) -> Result<Name> {
        let (mut stored, place) = (self.list().await?, self.folder.locate(""));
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
