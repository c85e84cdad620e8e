//! Nodes that have no etcd fetch it from a server, which cuts, spoils and drags out its answers.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::harness::*;
use crate::rollout::minors;
use crate::support::releases::publish;
use crate::support::{await_new_process, proposal};

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Whole,
    Cut,
    /// One byte differs, in a place that keeps nothing from being unpacked or run.
    Wrong,
    /// A byte at a time, for as long as this is the answer.
    Slow,
    Missing,
}

/// A mirror that redirects each request once, as GitHub does.
struct Mirror {
    url: String,
    folder: PathBuf,
    answer: Mutex<Answer>,
    downloads: AtomicUsize,
}

impl Mirror {
    fn start(folder: &Path, answer: Answer) -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}/releases", listener.local_addr()?);
        let mirror =
            Arc::new(Self { url, folder: folder.into(), answer: answer.into(), downloads: 0.into() });
        let serving = mirror.clone();
        std::thread::spawn(move || {
            for (stream, mirror) in listener.incoming().flatten().zip(std::iter::repeat(serving)) {
                std::thread::spawn(move || mirror.serve(stream));
            }
        });
        Ok(mirror)
    }

    fn answer(&self) -> Answer {
        self.answer.lock().map_or(Answer::Missing, |answer| *answer)
    }

    fn set(&self, answer: Answer) {
        self.answer.lock().into_iter().for_each(|mut it| *it = answer);
    }

    fn downloads(&self) -> usize {
        self.downloads.load(Ordering::SeqCst)
    }

    fn serve(&self, mut stream: TcpStream) -> Result<()> {
        let head: Vec<_> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let path = head.first().and_then(|line| line.split(' ').nth(1)).context("no request")?;
        let mut reply = |status: &str, length: usize| {
            write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n")
        };
        if let Some(file) = path.strip_prefix("/releases/") {
            return Ok(reply(&format!("302 Found\r\nlocation: /assets/{file}?token=hidden"), 0)?);
        }
        let file = path.trim_start_matches("/assets/").trim_end_matches("?token=hidden");
        let answer = self.answer();
        self.downloads.fetch_add(1, Ordering::SeqCst);
        let (Ok(mut bytes), false) = (fs::read(self.folder.join(file)), answer == Answer::Missing) else {
            return Ok(reply("404 Not Found", 0)?);
        };
        reply("200 OK", bytes.len())?;
        match answer {
            Answer::Cut => bytes.truncate(bytes.len() / 2),
            // The time in gzip's header.
            Answer::Wrong => bytes[4] ^= 1,
            _ => {}
        }
        let mut sent = 0;
        while answer == Answer::Slow && self.answer() == Answer::Slow {
            sent += stream.write(&bytes[sent..=sent])?;
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(stream.write_all(&bytes[sent..])?)
    }
}

#[test]
fn nodes_with_no_etcd_fetch_it_to_found_join_downgrade_and_restore_and_never_to_restart() -> Result<()> {
    on_nodes("3.7", |lab, all @ [first, second]| {
        let (folder, sums) = (lab.dir().join("releases"), path_in(lab, "SHA256SUMS"));
        let (Some(newer), Some(older)) = (publish(&folder, "3.7")?, publish(&folder, "3.6")?) else {
            return Ok(());
        };
        let mirror = Mirror::start(&folder, Answer::Cut)?;
        fs::write(&sums, &newer)?;
        for node in all {
            node.setup()
                .env
                .extend(["PATH", "ETCD_WARDEN_ETCD_DIR"].map(|name| (name.into(), String::new())));
            add_flags(node, &["--etcd-sha256sums", &sums]);
        }
        // The other node has its source from the spec.
        add_flags(first, &["--etcd-source", &mirror.url]);
        let edit = |spec: &mut Spec| {
            spec.upgrade.source = Some(mirror.url.clone());
            spec.backup = Some(Backup { destination: path_in(lab, "backups"), ..Backup::default() });
        };
        lab.write_spec(|spec| {
            (spec.size, spec.version) = (2, "3.7".parse().ok());
            edit(spec);
        })?;
        introduce(lab, &all);
        start(&all)?;
        expect(first, "init", 1, &["fetching etcd 3.7.", "the download broke off"])?;
        mirror.set(Answer::Whole);
        until_ok("a founding", || first.command(&["init"]))?;
        first.await_ready(2)?;
        let writer = lab.start_writer()?;
        first.await_status("a backup", |status| status.maintenance.last_backup.is_some())?;

        // Over plain HTTP a pin in the spec would let its editor choose what root runs.
        let (sha256, name) = older.trim().split_once("  ").context("no pin")?;
        let file = proposal(lab, 2, "3.6", |spec| {
            edit(spec);
            spec.upgrade.sha256.insert(name.into(), sha256.into());
        })?;
        let (before, fetched) = (pids(&all)?, mirror.downloads());
        expect(
            first,
            &format!("apply -f {file}"),
            1,
            &["on master-1, master-2: etcd 3.6", "--etcd-sha256sums"],
        )?;
        fs::write(&sums, format!("{newer}{older}"))?;
        until_ok("a way", || first.command(&["plan", "-f", &file]))?;
        expect(first, &format!("plan -f {file}"), 0, &["1. fetch and check", "2. take a verified snapshot"])?;
        ensure!(mirror.downloads() == fetched, "a version was fetched that the spec does not ask for");

        mirror.set(Answer::Wrong);
        first.command(&["apply", "-f", &file])?;
        await_words(first, &["to fetch etcd 3.6.", &format!("the pinned one is {sha256}")])?;
        mirror.set(Answer::Slow);
        // A new warden does not back off, and finds what the last one left.
        for _ in 0..2 {
            let so_far = mirror.downloads();
            kill_wardens(&all)?;
            start(&all)?;
            until("slow downloads", || Ok(mirror.downloads() >= so_far + 2))?;
        }
        ensure!(pids(&all)? == before, "a member stopped before every node had the version");
        second.kill_member()?;
        await_new_process(second, before[1])?;
        await_writes(&writer)?;
        mirror.set(Answer::Whole);
        first.await_status("3.6", |status| status.ready && minors(status) == [6; 2])?;

        mirror.set(Answer::Missing);
        let fetched = mirror.downloads();
        power_off(&all)?;
        start(&all)?;
        await_all_ready(&all, 2)?;
        ensure!(mirror.downloads() == fetched, "the source was asked for a restart");
        // The backup is from before the downgrade, so 3.6 cannot open it.
        expect(first, "backup drill", 0, &["restored"])?;
        for node in all {
            lacks(&node.log(), "hidden")?;
            ensure!(
                node.state_dir().join("etcd/.partial").read_dir()?.count() == 0,
                "a download is left over"
            );
        }
        writer.finish()?.check()?;

        let restore = format!("restore {} --confirm kube-etcd", path_in(lab, "backups"));
        expect(first, &restore, 1, &["pass --etcd-version 3.7"])?;
        fs::remove_dir_all(first.state_dir().join(format!("etcd/{}", lab.version)))?;
        mirror.set(Answer::Whole);
        expect(first, &format!("{restore} --etcd-version 3.7"), 0, &["restored"])?;
        ensure!(minors(&await_epoch(&all, 1)?) == [7; 2], "the new epoch is not on 3.7");
        Ok(())
    })
}
