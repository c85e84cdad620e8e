//! Checks of etcd's own authentication: that it admits the wardens, and keeps other users from their records.

use super::remark::{Remark, ok};
use crate::doctor::Grade::{Failed, Unknown, Warning};
use crate::doctor::examine::Facts;
use crate::etcd::{Error, Grant, ROOT, Rbac, add_root, grant_root, kv};
use crate::model::{Wait, World};
use crate::problem::shell_word;
use crate::store::keys::ALL;

pub fn auth(Facts { world, rbac, .. }: &Facts) -> Vec<Remark> {
    let remark = match (rbac, world.denial()) {
        (Some(Err(Error::Denied(problem))), _) => Failed.of(problem.clone()),
        (_, Some(Wait::AccessDenied(problem))) => Failed.of(problem),
        (Some(Ok(rbac)), _) if rbac.is_on => {
            let exposures = rbac.grants.iter().filter_map(|grant| exposure(rbac, grant));
            let exposures: Vec<_> = exposures.collect();
            let first = admitted(rbac, exposures.is_empty());
            return [first].into_iter().chain(exposures).chain(upgrade(world)).collect();
        }
        (Some(Ok(rbac)), _) => ok(format!("etcd's authentication is off{}", readiness(rbac))),
        (Some(Err(error)), _) => Unknown.with(format!("etcd's users cannot be read: {error}"), "try again"),
        (None, _) if world.node_state.cluster.is_none() && world.cluster_view.any().is_none() => {
            ok("a new cluster begins with etcd's authentication off")
        }
        (None, _) => Unknown.with("etcd shows its users only with a quorum", "see the other checks"),
    };
    vec![remark]
}

fn holders<'a>(rbac: &'a Rbac, role: &'a str) -> impl Iterator<Item = &'a str> {
    rbac.users.iter().filter(move |(_, roles)| roles.iter().any(|it| it == role)).map(|(user, _)| &**user)
}

fn is_root(rbac: &Rbac, user: &str) -> bool {
    holders(rbac, ROOT).any(|holder| holder == user)
}

fn admitted(rbac: &Rbac, is_closed: bool) -> Remark {
    let (user, means) = match &rbac.logged_in_as {
        Some(user) => (&**user, "its password"),
        None => (rbac.common_name.as_deref().unwrap_or_default(), "its certificate"),
    };
    let mut message = format!("this node is the user {user} by {means}, and has the role root");
    if is_closed {
        message += &format!("; {ALL} is open only to {}", Vec::from_iter(holders(rbac, ROOT)).join(", "));
    }
    ok(message)
}

/// What `auth enable` would do to this node. It is said only once somebody has begun to add users.
fn readiness(rbac: &Rbac) -> String {
    let (user, advice): (_, fn(&str) -> String) = match (&rbac.has_password_of, &rbac.common_name) {
        _ if rbac.users.is_empty() => return String::new(),
        (Some(user), _) => (user, grant_root),
        (None, Some(user)) => (user, add_root),
        (None, None) => return "; before you turn it on, give this node a password in authSecret".into(),
    };
    match is_root(rbac, user) {
        true => format!("; once it is on, this node is the user {user}, who has the role root"),
        false => format!("; before you turn it on: {}", advice(user)),
    }
}

/// The finding about a permission that reaches the records, if a user has it who is not root anyway.
fn exposure(rbac: &Rbac, grant: &Grant) -> Option<Remark> {
    let Grant { role, access, key, range_end } = grant;
    let records = kv::below(ALL);
    let (first, end) = (records.start.as_bytes(), records.end.as_bytes());
    let is_endless = range_end == &[0];
    let reaches =
        if range_end.is_empty() { key.starts_with(first) } else { is_endless || **range_end > *first };
    let users: Vec<_> = holders(rbac, role).filter(|user| !is_root(rbac, user)).collect();
    if !reaches || **key >= *end || users.is_empty() {
        return None;
    }
    // etcd has no rule that denies, so the range has to be cut in two. Granting comes first, to leave no gap.
    let before = (**key < *first).then_some((if key == &[0] { &[1][..] } else { key }, first));
    let after = (is_endless || **range_end > *end).then_some((end, &range_end[..]));
    let command = |verb: &str, access: &str, (key, range_end): (&[u8], &[u8])| {
        let range = match (key, range_end) {
            ([0], [0]) => "'' --prefix".into(),
            (key, [0]) => format!("{} --from-key", shell_word(key)),
            (key, []) => shell_word(key),
            (key, range_end) => format!("{} {}", shell_word(key), shell_word(range_end)),
        };
        format!("etcdctl role {verb}-permission {} {access}{range}", shell_word(role))
    };
    let grants = before.into_iter().chain(after).map(|range| command("grant", &format!("{access} "), range));
    let commands: Vec<_> = grants.chain([command("revoke", "", (key, range_end))]).collect();
    let is_typable = |word: &[u8]| !word.contains(&0) && !word.starts_with(b"-");
    let is_everything = key == &[0] && is_endless;
    let fix = if is_typable(role.as_bytes())
        && (is_everything || is_typable(key) && (is_endless || is_typable(range_end)))
    {
        format!("as etcd's root, take that prefix out of the role: {}", commands.join(" && "))
    } else {
        format!("as etcd's root, grant the role the ranges before {ALL} and from {} on instead", records.end)
    };
    let (grade, verb) = if *access == "read" { (Warning, "read") } else { (Failed, "write") };
    Some(grade.with(format!("the role {role} lets {} {verb} the records in {ALL}", users.join(", ")), fix))
}

/// etcd 3.5 logs a new password in a form that 3.4 does not read.
fn upgrade(world: &World) -> Option<Remark> {
    let is_leaving = world.spec()?.version?.minor() > 4;
    (is_leaving && world.cluster_view.any()?.probes().any(|probe| probe.version.minor <= 4)).then(|| {
        let fix = "add no user and change no password until every member runs 3.5";
        Warning.with("members of etcd 3.4 would lose a password that is set through one of 3.5", fix)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(access: &'static str, key: &[u8], range_end: &[u8]) -> Option<Remark> {
        let user =
            |name: &str, roles: &[&str]| (name.into(), roles.iter().map(|it| it.to_string()).collect());
        let users = vec![user("app", &["r"]), user("admin", &["r", ROOT]), user("other", &[])];
        let grant = Grant { role: "r".into(), access, key: key.into(), range_end: range_end.into() };
        exposure(&Rbac { users, ..Rbac::default() }, &grant)
    }

    fn commands(key: &[u8], range_end: &[u8]) -> String {
        let fix = found("write", key, range_end).unwrap().fix.unwrap();
        fix.rsplit(": ").next().unwrap().replace("etcdctl role ", "").replace("-permission r", "")
    }

    #[test]
    fn a_range_that_only_borders_on_the_records_is_no_finding() {
        let beside: [(&[u8], &[u8]); 5] = [
            (b"/", b"/etcd-warden/"),
            (b"/etcd-warden0", b"\0"),
            (b"/etcd-warden", b""),
            (b"/registry/", b"/registry0"),
            (b"/", b""),
        ];
        assert!(beside.iter().all(|(key, end)| found("readwrite", key, end).is_none()));
    }

    #[test]
    fn a_range_is_cut_around_the_records() {
        let reading = found("read", b"/", b"0").unwrap();
        assert_eq!((reading.result, reading.message.contains("r lets app read")), (Warning, true));
        assert_eq!(found("write", b"/", b"0").unwrap().result, Failed);
        assert_eq!(
            commands(b"/", b"0"),
            "grant write / /etcd-warden/ && grant write /etcd-warden0 0 && revoke / 0"
        );
        assert_eq!(
            commands(b"\0", b"\0"),
            r"grant write $'\x01' /etcd-warden/ && grant write /etcd-warden0 --from-key && revoke '' --prefix"
        );
        assert_eq!(commands(b"/etcd-warden/", b"/etcd-warden0"), "revoke /etcd-warden/ /etcd-warden0");
        assert_eq!(commands(b"/etcd-warden/a'; b", b""), r"revoke $'/etcd-warden/a\x27; b'");
        assert!(!commands(b"/", b"/z\0").contains("revoke"));
    }
}
