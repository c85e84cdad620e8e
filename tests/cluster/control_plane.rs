//! The worst day of a real kube-apiserver: every node of its etcd is destroyed.

use anyhow::{Context, Result, ensure};

use crate::harness::*;
use crate::tls::api_server::{ApiServer, CONFIG_MAPS};

fn version_of_list(api: &ApiServer) -> Result<u64> {
    let response = api.request("GET", CONFIG_MAPS, "")?;
    let list: serde_json::Value =
        serde_json::from_str(response.split_once("\r\n\r\n").context("no body")?.1)?;
    Ok(list["metadata"]["resourceVersion"].as_str().context("no version")?.parse()?)
}

#[test]
fn the_objects_are_back_on_new_hosts_and_an_old_watch_is_told_to_relist() -> Result<()> {
    on("3.6", |lab| {
        let Some(mut api) = ApiServer::beside(lab)? else { return Ok(()) };
        let all @ [first, second, _] = nodes(lab);
        drop(found(lab, &all, 3, |_| {})?);
        api.watch_cache = true;
        api.restart(&all.map(|node| lab.client_url(node)), &lab.dir().join("secrets/etcd-client-tls"))?;
        let kept = (0..20).map(|_| api.create()).collect::<Result<Vec<_>>>()?;
        let backups = format!("{}/backups/", lab.dir().display());
        first.command(&["backup", "save", &backups])?;
        let lost = (0..20).map(|_| api.create()).collect::<Result<Vec<_>>>()?;
        let seen = version_of_list(&api)?;

        all.into_iter().try_for_each(reimage)?;
        start(&all)?;
        await_words(first, &["no cluster has been founded"])?;
        let restore = format!("restore {backups} --confirm kube-etcd --wait");
        expect(second, &restore, 0, &["verified", "restored", "ready"])?;
        await_epoch(&all, 1)?;

        // The API server has run throughout, with the lost objects in its cache.
        let watch = format!("{CONFIG_MAPS}?watch=true&timeoutSeconds=1&resourceVersion={seen}");
        until_ok("the old watch to be told to relist", || {
            in_order(&api.request("GET", &watch, "")?, &[r#""type":"ERROR""#, r#""code":410"#])
        })?;
        let cached =
            until_ok("a list", || api.request("GET", &format!("{CONFIG_MAPS}?resourceVersion=0"), ""))?;
        ensure!(kept.iter().all(|name| cached.contains(name)), "an object of the snapshot is missing");
        ensure!(!lost.iter().any(|name| cached.contains(name)), "the cache has an object that etcd has not");
        until_ok("a new object", || api.create())?;
        ensure!(version_of_list(&api)? > seen, "resource versions went back");
        Ok(())
    })
}
