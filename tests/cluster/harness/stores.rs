//! A real fake-gcs-server and a real Azurite, each with the bucket `etcd`, and a mock of the clouds' identities.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use super::{Backup, KilledOnDrop, Lab, judge, locked, until_ok};

pub const ACCOUNT: &str = "warden";
pub const ACCOUNT_KEY: &str = "bm90IGEgcmVhbCBrZXk=";
/// What the mock gives to an identity.
pub const ISSUED: &str = "issued-token";

pub struct Server {
    pub url: String,
    _process: KilledOnDrop,
}

impl Server {
    /// `None` after `missing`. It checks no credentials.
    pub fn fake_gcs(lab: &Lab) -> Result<Option<Self>> {
        let Some(program) = crate::support::tool("fake-gcs/fake-gcs-server") else { return Ok(None) };
        let address = lab.worker().address();
        let mut command = Command::new(program);
        command.env_clear().args(["-backend=memory", "-scheme=http", "-port=4443", "-host", &address]);
        command.args(["-public-host", &format!("{address}:4443")]);
        let server = Self::start(lab, command, format!("http://{address}:4443"))?;
        let buckets = format!("{}/storage/v1/b", server.url);
        until_ok("the bucket", || curl(&["--json", r#"{"name": "etcd"}"#, &buckets]))?;
        Ok(Some(server))
    }

    /// `None` after `missing`.
    pub fn azurite(lab: &Lab) -> Result<Option<Self>> {
        let Some(node) = crate::support::tool("azurite/node") else { return Ok(None) };
        let address = lab.worker().address();
        let mut command = Command::new(&node);
        command.env_clear().env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{ACCOUNT_KEY}"));
        command.arg(node.with_file_name("node_modules/.bin/azurite-blob"));
        command.args(["--disableTelemetry", "--inMemoryPersistence", "--blobHost", &address]);
        let server = Self::start(lab, command, format!("http://{address}:10000/{ACCOUNT}"))?;
        let container = format!("{}/etcd?restype=container&{}", server.url, sas_token()?);
        until_ok("the container", || curl(&["-X", "PUT", &container]))?;
        Ok(Some(server))
    }

    fn start(lab: &Lab, mut command: Command, url: String) -> Result<Self> {
        let log = File::create(lab.dir().join("bucket.log"))?;
        command.current_dir(lab.dir()).stdout(log.try_clone()?).stderr(log);
        Ok(Self { url, _process: KilledOnDrop(command.spawn()?) })
    }
}

/// Another client than the one under test.
pub fn curl(args: &[&str]) -> Result<String> {
    let mut curl = Command::new("curl");
    judge(
        curl.args(["-sS", "--noproxy", "*", "--max-time", "60", "--fail-with-body"]).args(args).output()?,
        0,
        &[],
    )
}

/// A SAS token for the whole of Azurite's account.
pub fn sas_token() -> Result<String> {
    let (rights, expiry, version) = ("rwdlc", "2100-01-01T00:00:00Z", "2019-12-12");
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(ACCOUNT_KEY)?);
    let signed = format!("{ACCOUNT}\n{rights}\nb\nsco\n\n{expiry}\n\n\n{version}\n");
    let signature = BASE64_STANDARD.encode(hmac::sign(&key, signed.as_bytes()));
    let signature: String = byte_serialize(signature.as_bytes()).collect();
    Ok(format!("sv={version}&ss=b&srt=sco&sp={rights}&se={expiry}&sig={signature}"))
}

/// Writes the secret `bucket` with these keys, and returns the `backup` section that is written as `json`.
pub fn with_secret(lab: &Lab, keys: &[(&str, &str)], json: Value) -> Result<Backup> {
    let dir = lab.dir().join("secrets/bucket");
    lab.secrets()?;
    fs::create_dir_all(&dir)?;
    keys.iter().try_for_each(|(key, value)| fs::write(dir.join(key), format!("{value}\n")))?;
    Ok(serde_json::from_value(json)?)
}

/// The token services of all three clouds, and an empty bucket `etcd` whose listing has two pages.
/// It refuses any request that has the word `unknown`, and quotes the request line, as a proxy may.
pub struct MockCloud {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl MockCloud {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mock = Self { url: format!("http://{}", listener.local_addr()?), requests: Arc::default() };
        let requests = mock.requests.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = serve(&it, &requests)));
        Ok(mock)
    }

    /// The whole text of each request since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut locked(&self.requests))
    }
}

fn serve(mut stream: &TcpStream, requests: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let mut request: String = lines.map(|line| line + "\n").collect();
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request)?;
    let line = request.lines().next().unwrap_or_default();
    let (status, body) = if request.contains("unknown") { (401, line.into()) } else { (200, answer(line)) };
    locked(requests).push(request);
    write!(stream, "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn answer(line: &str) -> String {
    let expiry = "2100-01-01T00:00:00Z";
    match line.split([' ', '?']).nth(1).unwrap_or_default() {
        "/etcd" if line.contains("page2") => "<List><Blobs/></List>".into(),
        "/etcd" => "<List><Blobs/><NextMarker>page2</NextMarker>\
                    <NextContinuationToken>page2</NextContinuationToken></List>"
            .into(),
        "/sts" => format!(
            "<Response><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>a</AccessKeyId>\
             <SecretAccessKey>b</SecretAccessKey><SessionToken>{ISSUED}</SessionToken>\
             <Expiration>{expiry}</Expiration></Credentials></AssumeRoleWithWebIdentityResult></Response>"
        ),
        "/latest/api/token" => "session".into(),
        "/latest/meta-data/iam/security-credentials/" => "role".into(),
        "/pod" | "/latest/meta-data/iam/security-credentials/role" => {
            json!({"AccessKeyId": "a", "SecretAccessKey": "b", "Token": ISSUED, "Expiration": expiry})
                .to_string()
        }
        "/msi" => json!({"access_token": ISSUED, "expires_on": "4102444800"}).to_string(),
        "/tenant/oauth2/v2.0/token" | "/computeMetadata/v1/instance/service-accounts/default/token" => {
            json!({"access_token": ISSUED, "expires_in": 3600}).to_string()
        }
        _ => String::new(),
    }
}
