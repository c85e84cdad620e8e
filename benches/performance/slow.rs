//! Hosts that are far apart and have slow disks.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::libc;

use crate::bystander::seconds;
use crate::host::Host;
use crate::site::{Site, ip};
use crate::support::output;

const ROUND_TRIP: Duration = Duration::from_millis(20);
const SYNC: Duration = Duration::from_millis(20);
const LARGEST_FRAME: usize = 2048;

/// The words that run a program, and all that it starts, with each sync of a file delayed. It keeps its process ID.
pub fn with_slow_disks() -> Vec<String> {
    let delay = format!("--inject=fsync,fdatasync:delay_exit={}", SYNC.as_micros());
    let words =
        ["strace", "-D", "-f", "--seccomp-bpf", "--output=/dev/null", "--trace=fsync,fdatasync", &delay];
    words.map(String::from).into()
}

/// Gives each host a slow link, and checks that both delays are in force.
pub fn slow_down(site: &Site) -> Result<()> {
    site.hosts.iter().try_for_each(lengthen_link)?;
    let (first, second) = (&site.hosts[0], &site.hosts[1]);
    let mut dial = first.command(&format!("bash -c ': </dev/tcp/{}/1' || true", second.address));
    output(&mut dial)?;
    let (refusal, sync) =
        (seconds(|| output(&mut dial).map(drop))?, seconds(|| first.sh("sync /etc").map(drop))?);
    ensure!(refusal >= ROUND_TRIP.as_secs_f64(), "a round trip takes {refusal} s");
    ensure!(sync >= SYNC.as_secs_f64(), "a sync takes {sync} s");
    Ok(())
}

/// Replaces the host's link by two taps with a delay between them, since a kernel may lack netem.
/// A round trip crosses two links, each of them twice.
fn lengthen_link(Host { name, address, .. }: &Host) -> Result<()> {
    ip(&format!("link delete {name}"))?;
    let (at_switch, at_host) = (tap(name)?, tap("eth0")?);
    ip(&format!("link set {name} up master switch"))?;
    ip(&format!("link set eth0 netns {name}"))?;
    ip(&format!("-n {name} address add {address}/24 dev eth0"))?;
    ip(&format!("-n {name} link set eth0 up"))?;
    relay(at_switch.try_clone()?, at_host.try_clone()?, ROUND_TRIP / 4);
    relay(at_host, at_switch, ROUND_TRIP / 4);
    Ok(())
}

fn tap(name: &str) -> Result<File> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    // A `struct ifreq`: the name, and then the flags.
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[libc::IFNAMSIZ..][..2]
        .copy_from_slice(&i16::try_from(libc::IFF_TAP | libc::IFF_NO_PI)?.to_ne_bytes());
    // SAFETY: the call reads and writes one `struct ifreq`, and the buffer has that size.
    #[expect(unsafe_code)]
    nix::errno::Errno::result(unsafe {
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr())
    })?;
    Ok(device)
}

fn relay(mut from: File, mut to: File, delay: Duration) {
    let (sender, frames) = mpsc::channel();
    spawn(move || {
        let mut frame = [0; LARGEST_FRAME];
        while let Ok(length) = from.read(&mut frame)
            && sender.send((Instant::now() + delay, frame[..length].to_vec())).is_ok()
        {}
    });
    spawn(move || {
        for (due, frame) in frames {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&frame).ok();
        }
    });
}
