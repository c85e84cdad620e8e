//! Copying a release archive from its source, and hashing it on the way.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::header::{LOCATION, USER_AGENT};
use hyper::{Request, StatusCode};
use object_store::client::{HttpRequestBody, HttpResponse};
use ring::digest;
use url::Url;

use super::{LARGEST_ARCHIVE, open_within};
use crate::backup::Connector;
use crate::model::FetchOrder;
use crate::spec::{ArchiveSource, archive_name, this_architecture};

/// GitHub answers with one redirect.
const MAX_REDIRECTS: usize = 5;

/// A file that is hashed and bounded as it is written.
struct Hashed<'a> {
    file: &'a mut File,
    sha256: digest::Context,
    size: u64,
}

impl Write for Hashed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len() as u64;
        if self.size > LARGEST_ARCHIVE {
            return Err(io::Error::other(format!(
                "the archive is larger than {} MiB",
                LARGEST_ARCHIVE >> 20
            )));
        }
        self.sha256.update(bytes);
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Writes the archive to `file`, and returns its SHA-256.
pub async fn download(FetchOrder { version, source, .. }: &FetchOrder, file: &mut File) -> Result<String> {
    let name = archive_name(*version, this_architecture());
    let in_layout = format!("v{version}/{name}");
    let mut hashed = Hashed { file, sha256: digest::Context::new(&digest::SHA256), size: 0 };
    match source {
        ArchiveSource::Folder(folder) => {
            let path = Some(folder.join(&name)).filter(|it| it.exists()).unwrap_or(folder.join(in_layout));
            copy(&path, &mut hashed).with_context(|| format!("cannot copy {}", path.display()))?;
        }
        ArchiveSource::Server(base) => {
            let url = format!("{}/{in_layout}", base.as_str().trim_end_matches('/')).parse()?;
            let mut body = get(url).await.with_context(|| format!("cannot get {in_layout}"))?.into_body();
            while let Some(frame) = body.frame().await {
                let frame = frame.context("the download broke off")?;
                hashed.write_all(frame.data_ref().map_or(&[], |bytes| bytes))?;
            }
        }
    }
    Ok(hashed.sha256.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn copy(path: &Path, to: &mut Hashed) -> Result<u64> {
    Ok(io::copy(&mut open_within(path, LARGEST_ARCHIVE)?, to)?)
}

async fn get(mut url: Url) -> Result<HttpResponse> {
    let connector = Connector::trusting(None)?;
    for _ in 0..=MAX_REDIRECTS {
        let request = Request::get(url.as_str()).header(USER_AGENT, "etcd-warden");
        let response = connector.send(request.body(HttpRequestBody::empty())?).await?;
        let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
        match (response.status(), location) {
            (StatusCode::OK, _) => return Ok(response),
            (status, Some(location)) if status.is_redirection() => url = redirected(&url, location)?,
            (status, _) => bail!("the server answers {status}"),
        }
    }
    bail!("the server redirects more than {MAX_REDIRECTS} times")
}

/// Where a redirect leads. No message repeats that, since it may hold a token.
pub(super) fn redirected(from: &Url, location: &str) -> Result<Url> {
    let to = from.join(location).context("the server redirects to no URL")?;
    // A pin from the spec relies on the source being authentic.
    ensure!(["https", from.scheme()].contains(&to.scheme()), "the server redirects to {}", to.scheme());
    Ok(to)
}
