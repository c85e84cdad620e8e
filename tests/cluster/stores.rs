//! Backups in Google Cloud Storage and Azure Blob Storage, what all three providers share, and identities.

use std::any::Any;
use std::fs;
use std::process::{Command, Stdio};

use futures::TryStreamExt;
use serde_json::json;
use test_case::test_case;

use crate::harness::folders::{Access, Existing, Folder, Prefix, Provider, TryAgain};
use crate::harness::stores::*;
use crate::harness::*;
use crate::support::chains::await_saved;

type Variables<'a> = &'a [(&'a str, &'a str)];

/// A command as on a fresh host: no warden, and only these variables.
fn fresh(lab: &Lab, line: &str, variables: Variables, code: i32, parts: &[&str]) -> Result<String> {
    let output = warden(lab, lab.node(2), line).envs(variables.iter().copied()).output()?;
    judge(output, code, parts).with_context(|| format!("`{line}` with {variables:?}"))
}

fn s3_spec(lab: &Lab, url: &str) -> Result<Backup> {
    let spec = json!({"destination": "s3://etcd/prod", "s3": {"awsSecret": "bucket", "endpoint": url}});
    with_secret(lab, &[("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)], spec)
}

fn gcs_spec(lab: &Lab, url: &str) -> Result<Backup> {
    let spec = json!({"destination": "gs://etcd/prod", "gcs": {"gcpSecret": "bucket", "endpoint": url}});
    with_secret(lab, &[("access-token", "hunter2")], spec)
}

fn azure_spec(lab: &Lab, url: &str) -> Result<Backup> {
    let spec = json!({"destination": "az://etcd/prod", "abs": {"absSecret": "bucket", "endpoint": url}});
    with_secret(lab, &[("storage-account", ACCOUNT), ("storage-key", ACCOUNT_KEY)], spec)
}

/// Runs a schedule and the commands. `listing` is the URL at which another client lists the bucket.
fn back_up(lab: &Lab, node: &Node, backup: Backup, listing: &str, variables: Variables) -> Result<Writer> {
    let bucket = backup.destination.replace("/prod", "");
    let backup = Backup { backup_interval_in_second: Some(2), max_backups: Some(2), ..backup };
    let writer = found(lab, &[node], 1, |spec| spec.backup = Some(backup))?;
    node.await_status("four backups", |status| {
        status.maintenance.last_backup.as_ref().is_some_and(|last| last.serial >= 4)
    })?;
    until("two backups", || Ok(curl(&[listing])?.matches("-auto.db<").count() == 2))?;
    expect(node, "backup list", 0, &[&format!("{bucket}/prod/kube-etcd-")])?;
    expect(node, &format!("backup save {bucket}/one.db"), 0, &[&format!("saved {bucket}/one.db")])?;
    fresh(lab, &format!("backup verify {bucket}/one.db"), variables, 0, &["verified"])?;
    fresh(lab, &format!("backup verify {bucket}/none.db"), variables, 1, &["none.db", "check the name"])?;

    let mut save = warden(lab, node, &format!("backup save {bucket}/together/"));
    save.stdout(Stdio::piped()).stderr(Stdio::piped());
    for save in (0..4).map(|_| save.spawn()).collect::<Vec<_>>() {
        judge(save?.wait_with_output()?, 0, &["saved"])?;
    }
    ensure!(curl(&[listing])?.matches("-manual.db<").count() == 4, "a backup has replaced another");
    fresh(lab, &format!("backup verify {bucket}/together"), variables, 0, &["verified"])?;
    Ok(writer)
}

#[test]
fn backups_go_to_google_cloud_storage() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        let Some(server) = Server::fake_gcs(lab)? else { return Ok(()) };
        let emulator = [("STORAGE_EMULATOR_HOST", server.url.trim_start_matches("http://"))];
        let writer =
            back_up(lab, node, gcs_spec(lab, &server.url)?, &format!("{}/etcd", server.url), &emulator)?;
        expect(node, "backup save gs://none/one.db", 1, &["the bucket none", "create the bucket"])?;
        drop(server);
        await_words(node, &["scheduled backup failed", "the bucket etcd", "refused"])?;
        lacks(&node.log(), "hunter2")?;
        writer.finish()?.check()
    })
}

#[test]
fn backups_go_to_azure_blob_storage() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        let Some(server) = Server::azurite(lab)? else { return Ok(()) };
        let (url, sas) = (server.url.as_str(), sas_token()?);
        let listing = format!("{url}/etcd?restype=container&comp=list&{sas}");
        let connection = format!("AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={url};");
        let variables = [("AZURE_STORAGE_CONNECTION_STRING", connection.as_str())];
        let writer = back_up(lab, node, azure_spec(lab, url)?, &listing, &variables)?;
        fresh(lab, "backup list abs://none", &variables, 1, &["the container none", "create the container"])?;

        let save =
            warden(lab, node, "backup save az://etcd/sas/").env("AZURE_STORAGE_SAS_TOKEN", &sas).output()?;
        judge(save, 0, &["saved az://etcd/sas/"])?;
        let wrong_sas = sas.replace("sig=", "sig=d3Jvbmc");
        for wrong in [("AZURE_STORAGE_KEY", "d3Jvbmc="), ("AZURE_STORAGE_SAS_TOKEN", &wrong_sas)] {
            let variables = [("AZURE_STORAGE_SERVICE_ENDPOINT", url), wrong];
            lacks(
                &fresh(lab, "backup list az://etcd", &variables, 1, &["check the credentials"])?,
                "d3Jvbmc",
            )?;
        }
        lacks(&node.log(), ACCOUNT_KEY)?;
        writer.finish()?.check()
    })
}

#[test_case(Provider::S3)]
#[test_case(Provider::Gcs)]
#[test_case(Provider::Abs)]
fn deltas_go_to_a_bucket_and_a_new_warden_goes_on_from_them(provider: Provider) -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let (backup, _server): (_, Box<dyn Any>) = match provider {
            Provider::S3 if let Some(it) = SeaweedFs::start(lab)? => (s3_spec(lab, &it.url)?, Box::new(it)),
            Provider::Gcs if let Some(it) = Server::fake_gcs(lab)? => (gcs_spec(lab, &it.url)?, Box::new(it)),
            Provider::Abs if let Some(it) = Server::azurite(lab)? => {
                (azure_spec(lab, &it.url)?, Box::new(it))
            }
            _ => return Ok(()),
        };
        drop(found(lab, &[node], 1, |spec| spec.backup = Some(Backup { continuous: true, ..backup }))?);
        put(lab, node, "/value", "first")?;
        let first = await_saved(lab, node)?;
        node.kill()?;
        put(lab, node, "/value", "second")?;
        node.start()?;
        await_saved(lab, node)?;
        expect(node, &format!("backup extract --prefix /value --to-revision {first}"), 0, &["first"])?;
        expect(node, "backup extract --prefix /value", 0, &["second"])?;
        let status = expect(node, "status", 0, &["If every member were gone, at most the last"])?;
        lacks(&status, "No backup is known to be off the masters")?;
        expect(node, "backup drill", 0, &["passed", "keys are as the cluster had them"]).map(drop)
    })
}

async fn content(folder: &dyn Folder, name: &str) -> Result<Vec<u8>> {
    Ok(folder.read(name).await?.chunks.try_collect::<Vec<_>>().await?.concat())
}

/// Each method of a folder and a draft.
async fn use_folder(lab: &Lab, provider: Provider, spec: &Backup) -> Result<()> {
    let folder =
        Prefix::open(provider, "etcd", "a b+é/", &Access::from_spec(spec, &lab.dir().join("secrets")))?;
    let child = folder.child("child")?;
    ensure!(child.list().await?.is_empty() && child.locate("x").ends_with("://etcd/a b+é/child/x"));
    for text in ["", "first", "second"] {
        child.put("small", text.into()).await?;
        ensure!(content(&*child, "small").await? == text.as_bytes(), "{text:?} was not put");
    }

    child.put("another", "".into()).await?;
    ensure!(child.list_after("b").await? == ["small"], "{:?}", child.list_after("b").await?);

    // Exactly two of Google's chunks, and more than three of the others' parts.
    let large: Vec<_> = (0..=250).collect::<Vec<u8>>().into_iter().cycle().take(16 << 20).collect();
    let mut winner = folder.draft("large", 0, Existing::Keep).await?;
    let mut loser = folder.draft("large", 0, Existing::Keep).await?;
    let mut discarded = folder.draft("discarded", 0, Existing::Keep).await?;
    for batch in large.chunks(700_000) {
        winner.write(batch.to_vec().into()).await?;
    }
    loser.write("late".into()).await?;
    discarded.write("never".into()).await?;
    discarded.discard().await;
    ensure!(folder.list().await?.is_empty(), "a draft or the child's file shows");
    winner.publish().await?;
    let lost = loser.publish().await.err().context("a file was replaced")?;
    ensure!(matches!(lost.downcast_ref(), Some(TryAgain::NameTaken)), "{lost:#}");
    ensure!(content(&folder, "large").await? == large, "the large file differs");

    folder.put("empty", "".into()).await?;
    let mut replacement = folder.draft("empty", 0, Existing::Replace).await?;
    replacement.write("full".into()).await?;
    replacement.publish().await?;
    for name in ["large", "large"] {
        folder.delete(name).await?;
    }
    ensure!(folder.list().await? == [("empty".into(), 4)], "{:?}", folder.list().await?);
    Ok(())
}

#[test]
fn a_folder_behaves_alike_at_every_provider() -> Result<()> {
    on("3.5", |lab| {
        if let Some(server) = Server::fake_gcs(lab)? {
            block_on(use_folder(lab, Provider::Gcs, &gcs_spec(lab, &server.url)?))
                .context("fake-gcs-server")?;
        }
        if let Some(server) = Server::azurite(lab)? {
            block_on(use_folder(lab, Provider::Abs, &azure_spec(lab, &server.url)?)).context("Azurite")?;
        }
        let Some(server) = SeaweedFs::start(lab)? else { return Ok(()) };
        block_on(use_folder(lab, Provider::S3, &s3_spec(lab, &server.url)?)).context("SeaweedFS")
    })
}

/// Lists the mock's bucket. Every address that the command could dial is the mock's.
fn list_at(lab: &Lab, mock: &MockCloud, scheme: &str, more: Variables, code: i32) -> Result<String> {
    let addresses = [
        ("AWS_ENDPOINT_URL_S3", ""),
        ("AWS_ENDPOINT_URL_STS", "/sts"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", ""),
        ("GOOGLE_BASE_URL", ""),
        ("AZURE_STORAGE_SERVICE_ENDPOINT", ""),
        ("AZURE_AUTHORITY_HOST", "/"),
        ("AZURE_MSI_ENDPOINT", "/msi"),
    ];
    let mut command = warden(lab, lab.node(2), &format!("backup list {scheme}://etcd"));
    command.envs(addresses.map(|(name, path)| (name, format!("{}{path}", mock.url))));
    command
        .env("GCE_METADATA_HOST", mock.url.trim_start_matches("http://"))
        .env("AZURE_STORAGE_ACCOUNT", ACCOUNT);
    judge(command.envs(more.iter().copied()).output()?, code, &[])
        .with_context(|| format!("{scheme} with {more:?}"))
}

#[test]
fn an_identity_is_used_only_if_asked_for_and_its_token_is_fetched_once() -> Result<()> {
    on("3.5", |lab| {
        let mock = MockCloud::start()?;
        for scheme in ["s3", "gs", "az"] {
            let said = list_at(lab, &mock, scheme, &[], 1)?;
            in_order(&said, &["there are no credentials for", "name a secret", "backup.workloadIdentity"])?;
            ensure!(mock.requests().is_empty(), "{scheme} has dialled something");
        }

        let (asked, pod) = (("ETCD_WARDEN_WORKLOAD_IDENTITY", "true"), format!("{}/pod", mock.url));
        let (client, tenant) = (("AZURE_CLIENT_ID", "client"), ("AZURE_TENANT_ID", "tenant"));
        let web = [("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", "role")];
        let pod = [
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*pod),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token"),
        ];
        let federated = [("AZURE_FEDERATED_TOKEN_FILE", "token"), client, tenant];
        // With what the request for the token must carry.
        let identities: [(&str, Variables, &str); 7] = [
            ("s3", &web, "WebIdentityToken=projected"),
            ("s3", &pod, "authorization: projected"),
            ("az", &federated, "client_assertion=projected"),
            ("az", &[("AZURE_CLIENT_SECRET", "hunter2"), client, tenant], "client_secret=hunter2"),
            ("s3", &[asked], "security-credentials/role"),
            ("gs", &[asked], "metadata-flavor: Google"),
            ("az", &[asked, client], "client_id=client"),
        ];
        fs::write(lab.dir().join("token"), "projected")?;
        for (scheme, variables, proof) in identities {
            list_at(lab, &mock, scheme, variables, 0)?;
            let requests = mock.requests();
            let with = |part| requests.iter().filter(|request| request.contains(part)).count();
            ensure!((with(proof), with(ISSUED)) == (1, 2), "{proof}: {requests:#?}");
        }

        fs::write(lab.dir().join("token"), "unknown-hunter2")?;
        for (scheme, variables, _) in &identities[..3] {
            let said = list_at(lab, &mock, scheme, variables, 1)?;
            in_order(&said, &["cannot get a token for", "401", "knows this identity"])?;
            lacks(&said, "hunter2")?;
        }
        fs::write(lab.dir().join("token"), "projected\n")?;
        in_order(&list_at(lab, &mock, "s3", &pod, 1)?, &["line end"])?;
        for (scheme, wrong) in [
            ("gs", ("GOOGLE_OAUTH_ACCESS_TOKEN", "unknown-hunter2")),
            ("az", ("AZURE_STORAGE_SAS_TOKEN", "?sp=unknown&sig=hunter2")),
        ] {
            let said = list_at(lab, &mock, scheme, &[wrong], 1)?;
            in_order(&said, &["401", "check the credentials"])?;
            lacks(&said, "hunter2")?;
        }
        Ok(())
    })
}

#[test]
fn a_service_accounts_key_signs_its_own_token_and_a_bad_one_is_not_shown() -> Result<()> {
    on("3.5", |lab| {
        let mock = MockCloud::start()?;
        let list_with = |file: serde_json::Value, code| {
            fs::write(lab.dir().join("key.json"), format!("\u{feff}{file}\r\n"))?;
            list_at(lab, &mock, "gs", &[("GOOGLE_APPLICATION_CREDENTIALS", "key.json")], code)
        };
        let account = |key: &str| json!({"type": "service_account", "private_key": key, "private_key_id": "1", "client_email": "a@b"});
        let key = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output()?.stdout;
        list_with(account(&String::from_utf8(key)?), 0)?;
        let requests = mock.requests();
        ensure!(requests.len() == 2 && requests.iter().all(|it| it.contains("Bearer ey")), "{requests:#?}");
        for (file, words) in [
            (account("hunter2"), "is damaged"),
            (json!("hunter2"), "is not the whole key"),
            (json!({"type": "external_account"}), "not supported"),
        ] {
            let said = list_with(file, 1)?;
            in_order(&said, &[words, "fix:"]).and(lacks(&said, "hunter2"))?;
        }
        Ok(())
    })
}

#[test]
fn a_warden_backs_up_with_its_machines_identity() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        let Some(server) = Server::fake_gcs(lab)? else { return Ok(()) };
        let mock = MockCloud::start()?;
        node.setup().env.push(("GCE_METADATA_HOST".into(), mock.url.replace("http://", "")));
        let backup =
            json!({"destination": "gs://etcd", "workloadIdentity": true, "gcs": {"endpoint": server.url}});
        let backup = serde_json::from_value(backup)?;
        let writer = found(lab, &[node], 1, |spec| spec.backup = Some(backup))?;
        until("a backup", || Ok(curl(&[&format!("{}/etcd", server.url)])?.contains("-auto.db<")))?;
        ensure!(!mock.requests().is_empty(), "no token was fetched");
        lacks(&node.log(), ISSUED)?;
        writer.finish()?.check()
    })
}
