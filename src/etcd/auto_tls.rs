//! The certificate that etcd uses under `--peer-auto-tls`. It makes its own only if it finds none.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc::{O_DIRECTORY, O_NOFOLLOW};

use crate::fs::{create_private_dir, if_present, write_private_files};

/// Each file in `fixtures/peer`, with its name among the TLS files.
const FILES: [(&str, &str); 2] = [("key.pem", "peer.key"), ("cert.pem", "peer.crt")];

/// Puts the peer certificate of `tls_dir` in the place of the self-signed one.
pub fn lend_peer_certificate(data_dir: &Path, tls_dir: &Path) -> io::Result<()> {
    let folder = open_folder(data_dir, create_private_dir)?;
    let read = |(to, from)| Ok((to, fs::read(tls_dir.join(from))?));
    write_private_files(&path_of(&folder), &FILES.into_iter().map(read).collect::<io::Result<Vec<_>>>()?)
}

pub fn has_lent_certificate(data_dir: &Path, tls_dir: &Path) -> bool {
    let (to, from) = FILES[0];
    let lent = open_folder(data_dir, |_| Ok(())).and_then(|folder| fs::read(path_of(&folder).join(to)));
    lent.is_ok_and(|lent| fs::read(tls_dir.join(from)).is_ok_and(|key| key == lent))
}

/// Deletes that certificate and its key, so that no copy of the key is set aside with the data.
pub fn forget_peer_certificate(data_dir: &Path) -> io::Result<()> {
    let Some(folder) = if_present(open_folder(data_dir, |_| Ok(())))? else { return Ok(()) };
    FILES.iter().try_for_each(|(name, _)| if_present(fs::remove_file(path_of(&folder).join(name))).map(drop))
}

/// The member can change its data directory, and is not trusted with the rest of the host. So each folder is
/// held open, and no link is followed.
fn open_folder(data_dir: &Path, prepare: fn(&Path) -> io::Result<()>) -> io::Result<File> {
    let open = |path: PathBuf| {
        prepare(&path)?;
        OpenOptions::new().read(true).custom_flags(O_DIRECTORY | O_NOFOLLOW).open(path)
    };
    let fixtures = open(data_dir.join("fixtures"))?;
    open(path_of(&fixtures).join("peer"))
}

fn path_of(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

#[test]
fn a_link_in_the_data_directory_leads_no_key_out_of_it() -> io::Result<()> {
    let dir = tempfile::tempdir()?;
    let [data, tls, outside] = ["data", "tls", "outside"].map(|name| dir.path().join(name));
    write_private_files(&tls, &[("peer.key", "key"), ("peer.crt", "leaf")])?;
    lend_peer_certificate(&data, &tls)?;
    assert_eq!(fs::read(data.join("fixtures/peer/cert.pem"))?, b"leaf");
    assert!(has_lent_certificate(&data, &tls) && !has_lent_certificate(&data, &outside));

    fs::rename(data.join("fixtures/peer"), &outside)?;
    std::os::unix::fs::symlink(&outside, data.join("fixtures/peer"))?;
    assert!(lend_peer_certificate(&data, &tls).is_err() && forget_peer_certificate(&data).is_err());
    assert!(outside.join("key.pem").exists());
    Ok(())
}
