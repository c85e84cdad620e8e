//! A real SeaweedFS with one bucket, on an address of the lab's, and a mock of what other servers do.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use anyhow::{Result, ensure};

use super::{Lab, until_ok};

pub const KEY_ID: &str = "backups";
pub const SECRET_KEY: &str = "not/a+real=key";

/// Points a command at the server at `url`, by variables alone.
pub fn with_s3(mut command: Command, url: &str) -> Command {
    command.env("AWS_ENDPOINT_URL", url);
    command.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    command
}

pub struct SeaweedFs {
    pub url: String,
    pub tls_url: String,
    process: Child,
    /// Its services meet on sockets in `/tmp` that are named after their gRPC ports alone, so two servers with the
    /// same ports would cross. A port that is held on another address is the machine's only one with that number.
    reserved: Vec<(&'static str, TcpListener)>,
}

impl SeaweedFs {
    /// `None` after `missing`. Over TLS it shows the lab's own server certificate.
    pub fn start(lab: &Lab) -> Result<Option<Self>> {
        let Some(program) = crate::support::tool("seaweedfs/weed") else { return Ok(None) };
        lab.secrets()?;
        let (dir, address) = (lab.dir().join("seaweedfs"), lab.worker().address());
        let tls = lab.dir().join("secrets/etcd-server-tls");
        fs::create_dir(&dir)?;
        let credentials = [serde_json::json!({"accessKey": KEY_ID, "secretKey": SECRET_KEY})];
        let identity =
            serde_json::json!({"name": "warden", "credentials": credentials, "actions": ["Admin"]});
        fs::write(dir.join("s3.json"), serde_json::json!({"identities": [identity]}).to_string())?;
        let log = File::create(dir.join("log"))?;
        let mut weed = Command::new(program);
        weed.env_clear().current_dir(&dir).stdout(log.try_clone()?).stderr(log);
        weed.args(["server", "-dir=.", "-ip", &address, "-ip.bind", &address]);
        weed.args(["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"]);
        weed.args(["-volume.max=32", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        weed.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.port.https=8334"]);
        weed.arg("-s3.cert.file").arg(tls.join("server.crt")).arg("-s3.key.file").arg(tls.join("server.key"));
        let mut reserved = Vec::new();
        for service in ["master", "volume", "filer", "s3"] {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            weed.arg(format!("-{service}.port.grpc={}", listener.local_addr()?.port()));
            reserved.push((service, listener));
        }
        let (url, tls_url) = (format!("http://{address}:8333"), format!("https://{address}:8334"));
        let server = Self { url, tls_url, process: weed.spawn()?, reserved };
        until_ok("the bucket", || server.curl(&["-X", "PUT"], ""))?;
        until_ok("a writable bucket", || server.curl(&["-X", "PUT", "-d", "mine"], "/prod/notes.txt"))?;
        Ok(Some(server))
    }

    /// Another client than the one under test. `path` follows the bucket's name, which is `etcd`.
    pub fn curl(&self, args: &[&str], path: &str) -> Result<Vec<u8>> {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--max-time", "60", "--fail-with-body"]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{KEY_ID}:{SECRET_KEY}")]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        let output = curl.args(args).arg(format!("{}/etcd{path}", self.url)).output()?;
        let said = || String::from_utf8_lossy(&[&output.stderr[..], &output.stdout].concat()).into_owned();
        ensure!(output.status.success(), "{}", said());
        Ok(output.stdout)
    }

    pub fn keys(&self) -> Result<Vec<String>> {
        let listing = String::from_utf8(self.curl(&[], "?list-type=2")?)?;
        Ok(listing.split("<Key>").skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.into())).collect())
    }
}

impl Drop for SeaweedFs {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        for (service, listener) in &self.reserved {
            if let Ok(address) = listener.local_addr() {
                fs::remove_file(format!("/tmp/seaweedfs-{service}-grpc-{}.sock", address.port())).ok();
            }
        }
    }
}

/// Returns the URL of a server that takes uploads and keeps nothing. Each bucket has a habit:
///
/// - `locked` has Object Lock, so each part needs a checksum.
/// - `plain` knows neither checksums nor conditional writes.
/// - `stalled` never reads a part.
pub fn mock_s3() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || answer(&stream));
        }
    });
    Ok(url)
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = lines.map(|line| line.to_lowercase()).collect();
    let line = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
    while line("put /stalled/").is_some() {
        std::thread::park();
    }
    let length = line("content-length: ").and_then(|length| length.parse().ok()).unwrap_or(0);
    io::copy(&mut reader.take(length), &mut io::sink())?;

    let has_checksum = line("x-amz-checksum-").is_some();
    let (status, body) = match () {
        () if line("put /locked/").is_some() && !has_checksum => {
            (400, "<Error><Code>InvalidRequest</Code><Message>a checksum is required</Message></Error>")
        }
        () if line("put /plain/").is_some() && has_checksum => {
            (400, "<Error><Code>InvalidArgument</Code></Error>")
        }
        () if line("post /plain/").and(line("if-none-match")).is_some() => (501, ""),
        () if line("head ").is_some() => (404, ""),
        () => (200, "<Result><UploadId>1</UploadId><ETag>1</ETag></Result>"),
    };
    write!(stream, "HTTP/1.1 {status} \r\netag: 1\r\nconnection: close\r\n")?;
    write!(stream, "content-length: {}\r\n\r\n{body}", body.len())
}
