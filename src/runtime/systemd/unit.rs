//! The name and the text of the member's unit, and of the standalone one that `release` leaves.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::libc::S_IXOTH;
use nix::unistd::{getegid, geteuid};

use super::files::Lifetime;
use super::limits;
use super::manager::Manager;
use super::text::{self, word};
use crate::etcd::{Bootstrap, MemberConfig};
use crate::spec::variable_of;

const TEMPLATE: &str = include_str!("../../../systemd/etcd-member@.service");
const SYSTEM_ONLY: &str = "# The rest is for the system manager only.";
const HEADER: &str = "# Written by etcd-warden, which overwrites any edit. Use a drop-in: systemctl edit";
const STANDALONE_HEADER: &str =
    "# A standalone etcd member, left by `etcd-warden release`. It is yours to edit.";
/// The state directory of `etcd-warden.service`. That of an instance has `@NAME` appended.
const PACKAGED_STATE: &str = "/var/lib/etcd-warden";
const DEFAULT_INSTANCE: &str = "default";

/// The unit's name. It follows from the path alone, so a warden that has lost its state finds its member.
pub fn name(state_dir: &Path) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let is_instance = |name: &str| name.chars().all(is_plain) && !["", DEFAULT_INSTANCE].contains(&name);
    let path = state_dir.to_string_lossy();
    let instance = match path.strip_prefix(PACKAGED_STATE).map(|rest| (rest, rest.strip_prefix('@'))) {
        Some(("", _)) => DEFAULT_INSTANCE.into(),
        Some((_, Some(name))) if is_instance(name) => name.into(),
        _ => {
            let last = path.rsplit('/').next().unwrap_or_default();
            let last: String = last.chars().filter(|c| is_plain(*c)).take(64).collect();
            format!("{last}.{:08x}", crc32fast::hash(path.as_bytes()))
        }
    };
    format!("etcd-member@{instance}.service")
}

/// The standalone unit's name, without its `.service`.
pub fn standalone_name(state_dir: &Path) -> String {
    match name(state_dir).trim_start_matches("etcd-member@").trim_end_matches(".service") {
        DEFAULT_INSTANCE => "etcd-standalone".into(),
        instance => format!("etcd-standalone-{instance}"),
    }
}

/// The unit's text. It is always sealed, whatever `config.bootstrap` says.
pub fn render(config: &MemberConfig, etcd: &Path, manager: &Manager, lifetime: Lifetime) -> Result<String> {
    // A link may lead somewhere that the unit cannot see. That to the current certificates stays a link.
    let (program, data_dir) = (resolved(etcd)?, resolved(&config.data_dir)?);
    let wal = config.wal.as_ref().map(|wal| resolved(&wal.root).map(|root| wal.under(root))).transpose()?;
    let config = MemberConfig { data_dir, wal, bootstrap: Bootstrap::Sealed, ..config.clone() };
    let read_only: Vec<_> = config.tls_dir.iter().filter_map(|dir| dir.parent()).chain([&*program]).collect();

    let mut lines = vec![HEADER.to_owned()];
    lines.extend(template_lines(manager).map(String::from));
    lines.extend(commands(&config, &program)?);
    let variables = config.env().into_iter().chain(bootstrap_variables(&config));
    lines.extend(variables.map(|(name, value)| format!("Environment={}", word(&format!("{name}={value}")))));
    lines.extend(limits::settings(&config.spec.pod.resources));
    if let Manager::System = manager {
        let writable: Vec<_> =
            [&*config.data_dir].into_iter().chain(config.wal.iter().map(|wal| &*wal.root)).collect();
        lines.extend(mounts(&writable, &read_only)?);
        lines.push("[Unit]".into());
        for path in read_only.into_iter().chain(writable) {
            lines.push(format!("RequiresMountsFor={}", word(text::path(path)?)));
        }
    }
    lines.push(match lifetime {
        Lifetime::Lasting => format!("[Install]\nWantedBy={}\n", manager.boot_target()),
        Lifetime::OneOff => "[Service]\nRestart=no\nRestartForceExitStatus=\n".into(),
    });
    Ok(lines.join("\n").replace("\n[", "\n\n["))
}

/// The unit that `release` leaves, with nothing of a warden's in it, and the user and group that it runs as.
pub fn standalone_unit(config: &MemberConfig, program: &Path) -> Result<(String, (u32, u32))> {
    let manager = Manager::of_this_user()?;
    let text = render(config, program, &manager, Lifetime::Lasting)?;
    let wardens = ["#", "Documentation=", "EnvironmentFile=", "RuntimeDirectory"];
    let is_the_wardens = |line: &str| wardens.iter().any(|start| line.starts_with(start));
    let lines = text.lines().filter(|line| !is_the_wardens(line)).map(|line| match line.split_once('=') {
        Some(("Description", _)) => "Description=etcd member",
        Some(("ExecCondition", _)) => line.rsplit_once(" -o ").map_or(line, |(has_data, _)| has_data),
        _ => line,
    });
    let text = [STANDALONE_HEADER].into_iter().chain(lines).flat_map(|line| [line, "\n"]).collect();
    Ok((text, manager.member_user()?.unwrap_or((geteuid().as_raw(), getegid().as_raw()))))
}

/// The variables that override the unit's for one start, if `config` needs any.
pub fn first_start(config: &MemberConfig) -> Option<String> {
    let lines = bootstrap_variables(config).map(|(name, value)| text::assignment(&name, &value));
    (config.bootstrap != Bootstrap::Sealed).then(|| lines.chain(["FIRST_START=yes\n".into()]).collect())
}

/// Whether the packaged template of the member's unit has that setting.
pub fn sets(setting: &str) -> bool {
    TEMPLATE.lines().any(|line| line.split_once('=').is_some_and(|(key, _)| key == setting))
}

fn resolved(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}

fn template_lines(manager: &Manager) -> impl Iterator<Item = &str> {
    let lines =
        TEMPLATE.lines().take_while(move |line| matches!(manager, Manager::System) || *line != SYSTEM_ONLY);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#') && !line.starts_with("Exec"))
}

fn commands(config: &MemberConfig, program: &Path) -> Result<[String; 2]> {
    let exists = |dir: PathBuf| anyhow::Ok(format!("-d {}", word(&text::path(&dir)?.replace('$', "$$"))));
    let has_data = match &config.wal {
        Some(wal) => format!("{} -a {}", exists(config.data_dir.join("member/snap"))?, exists(wal.log())?),
        None => exists(config.data_dir.join("member/wal"))?,
    };
    // The colon turns off the expansion of variables.
    let mut words = vec![word(&format!(":{}", text::program(program)?))];
    words.extend(config.args().iter().filter(|arg| !is_bootstrap(arg)).map(|arg| word(arg)));
    Ok([
        // A sealed etcd would fail on an empty directory for ever, and leave a database in it.
        format!("ExecCondition=test {has_data} -o x${{FIRST_START}} = xyes"),
        format!("ExecStart={}", words.join(" \\\n  ")),
    ])
}

/// The unit's mount settings for these paths. A directory above them that other users may not enter appears
/// to the unit as an empty one that holds just these paths.
fn mounts(writable: &[&Path], read_only: &[&Path]) -> Result<Vec<String>> {
    let closed: BTreeSet<_> =
        read_only.iter().chain(writable).copied().filter_map(outermost_closed).collect();
    let mut settings = Vec::new();
    for dir in closed {
        // This setting is unescaped twice, and split at a colon in between.
        let dir = text::path(dir)?.replace('\\', r"\\").replace(':', r"\:");
        settings.push(format!("TemporaryFileSystem={}", word(&format!("{dir}:ro"))));
    }
    for path in writable {
        settings.push(format!("BindPaths={}", word(text::path(path)?)));
    }
    for path in read_only {
        settings.push(format!("BindReadOnlyPaths={}", word(text::path(path)?)));
    }
    Ok(settings)
}

fn outermost_closed(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).filter(|dir| dir.metadata().is_ok_and(|dir| dir.mode() & S_IXOTH == 0)).last()
}

fn is_bootstrap(arg: &str) -> bool {
    arg.starts_with("--initial-cluster") || arg.starts_with("--force-new-cluster")
}

/// The bootstrap flags as `ETCD_*` variables, since only a variable can be overridden from a file.
fn bootstrap_variables(config: &MemberConfig) -> impl Iterator<Item = (String, String)> {
    config.args().into_iter().filter(|arg| is_bootstrap(arg)).filter_map(|arg| {
        let (flag, value) = arg.strip_prefix("--")?.split_once('=')?;
        Some((variable_of(flag), value.to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Version;

    fn config(bootstrap: Bootstrap) -> MemberConfig {
        MemberConfig { bootstrap, data_dir: "/usr".into(), ..MemberConfig::example(Version::new(3, 5, 0)) }
    }

    fn text(bootstrap: Bootstrap, manager: &Manager) -> String {
        render(&config(bootstrap), Path::new("/bin/sh"), manager, Lifetime::Lasting).unwrap()
    }

    #[test]
    fn only_the_first_start_can_join_found_or_force() {
        for (bootstrap, sign) in [
            (Bootstrap::Join(vec![("a".into(), "https://$a:2380".into())]), r",a=https://\$a:2380"),
            (Bootstrap::Found { token: "t".into() }, "ETCD_INITIAL_CLUSTER_STATE=\"new\""),
            (Bootstrap::ForceAlone, "ETCD_FORCE_NEW_CLUSTER=\"true\""),
        ] {
            assert!(first_start(&config(bootstrap.clone())).unwrap().contains(sign));
            assert_eq!(text(bootstrap, &Manager::System), text(Bootstrap::Sealed, &Manager::System));
        }
        assert_eq!(first_start(&config(Bootstrap::Sealed)), None);
    }

    #[test]
    fn a_user_manager_is_asked_for_nothing_that_takes_root() {
        let user = Manager::User { config_dir: "/c".into(), runtime_dir: "/r".into() };
        for setting in ["\nUser=etcd-member\n", "\nProtectSystem=", "\nBindPaths="] {
            assert!(text(Bootstrap::Sealed, &Manager::System).contains(setting));
            assert!(!text(Bootstrap::Sealed, &user).contains(setting));
        }
    }

    #[test]
    fn each_state_directory_has_a_unit_of_its_own() {
        let of = |dir| name(Path::new(dir));
        assert_eq!(of("/var/lib/etcd-warden"), "etcd-member@default.service");
        assert_eq!(of("/var/lib/etcd-warden@events"), "etcd-member@events.service");
        assert_ne!(of("/var/lib/etcd-warden@default"), of("/var/lib/etcd-warden"));
        assert_ne!(of("/a/state"), of("/b/state"));
        assert!(of("/srv/my 100% état").starts_with("etcd-member@my100tat."));
    }
}
