//! Asking the other wardens directly, for what etcd cannot carry.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::Targets;
use crate::etcd::{Dialer, Error};
use crate::plan::{Answer, Contact, RunId, Standing, Testimony};

const LIMIT: Duration = Duration::from_millis(1500);

/// What `/testimony` serves.
#[derive(Serialize, Deserialize)]
pub struct Signed {
    /// `--join` may list this very node under another name or address.
    pub run: RunId,
    #[serde(flatten)]
    pub testimony: Testimony,
    #[serde(default)]
    pub standing: Option<Arc<Standing>>,
}

/// The testimonies and, for a node that knows no cluster, the wardens that may be there but gave none.
/// Any of those may be founding a cluster, or remember one.
pub async fn hear(dialer: &Dialer, targets: &Targets, urls: &[String]) -> (Vec<Testimony>, Vec<Contact>) {
    let answers = join_all(urls.iter().map(|url| ask_warden(dialer, url))).await;
    let (mut testimonies, mut silent) = (vec![], vec![]);
    for (url, answer) in urls.iter().zip(answers) {
        match answer {
            Ok(signed) if signed.run != targets.run => testimonies.push(signed.testimony),
            Err(error) if error != Error::ConnectionRefused && targets.cluster.is_none() => {
                silent.push(Contact { url: url.clone(), answer: Answer::Unknown(error.to_string()) });
            }
            _ => {}
        }
    }
    (testimonies, silent)
}

pub async fn ask_warden(dialer: &Dialer, url: &str) -> Result<Signed, Error> {
    let response = dialer.get(url, "/testimony", LIMIT).await?;
    serde_json::from_slice(response.body()).map_err(|error| Error::from_chain(&error))
}
