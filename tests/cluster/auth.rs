//! etcd's own authentication: the wardens as a user by certificate or by password, beside other users.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::*;
use crate::support::chains::{await_saved, continuous};
use crate::support::etcd_dir;

const ROOT_USER: &str = "root:root-password";
const APP: &str = "app:app-password";
const DENIED: &str = "permission denied";

/// Runs `script` in bash, where `etcdctl` speaks to `url` as `user`.
fn as_user(lab: &Lab, url: &str, user: &str, script: &str) -> Result<String> {
    let tls = lab.dir().join("secrets/etcd-client-tls");
    let mut bash = Command::new("bash");
    let path = format!("{}:/usr/bin:/bin", lab.etcd.parent().context("no folder")?.display());
    bash.env_clear().env("PATH", path).env("ETCDCTL_API", "3").env("ETCDCTL_ENDPOINTS", url);
    bash.env("ETCDCTL_USER", user).env("ETCDCTL_DIAL_TIMEOUT", "20s").env("ETCDCTL_COMMAND_TIMEOUT", "20s");
    if url.starts_with("https:") {
        for (name, file) in [("CACERT", "-ca.crt"), ("CERT", ".crt"), ("KEY", ".key")] {
            bash.env(format!("ETCDCTL_{name}"), tls.join(format!("etcd-client{file}")));
        }
    }
    judge(bash.args(["-ec", script]).output()?, 0, &[])
}

/// Adds root, `users`, and the user of the lab's writer, and turns authentication on.
fn enable(lab: &Lab, url: &str, users: &str) -> Result<()> {
    write_password(&lab.dir().join("clients/etcd-auth"), APP)?;
    let script = format!(
        "etcdctl user add {ROOT_USER}; etcdctl role add root; etcdctl user grant-role root root
        etcdctl user add {APP}; etcdctl role add app; etcdctl user grant-role app app
        etcdctl role grant-permission app readwrite /written/ --prefix
        etcdctl role grant-permission app read health
        {users}
        etcdctl auth enable"
    );
    as_user(lab, url, ROOT_USER, &script).map(drop)
}

fn add_admin(user: &str) -> String {
    let name = user.split(':').next().unwrap_or_default();
    format!("etcdctl user add {user}; etcdctl user grant-role {name} root")
}

fn write_password(secret: &Path, user: &str) -> Result<()> {
    let (name, password) = user.split_once(':').context("no password")?;
    fs::create_dir_all(secret)?;
    fs::write(secret.join("username"), format!("{name}\n"))?;
    Ok(fs::write(secret.join("password"), format!("{password}\n"))?)
}

/// Each command names the cause, and none speaks of lost quorum.
fn is_named(node: &Node, commands: &[&str], cause: &[&str]) -> Result<()> {
    node.await_status("the refusal", |status| status.is_denied() && in_order(&words(status), cause).is_ok())?;
    for command in commands {
        let said = expect(node, command, 1, cause)?.to_lowercase();
        ["no quorum", "recover --confirm"].iter().try_for_each(|word| lacks(&said, word))?;
    }
    Ok(())
}

fn refuses(lab: &Lab, url: &str, script: &str) -> Result<()> {
    let error = as_user(lab, url, APP, script).err().with_context(|| format!("it may run {script}"))?;
    in_order(&error.to_string(), &[DENIED])
}

fn other_users_are_kept_from_the_records(lab: &Lab, node: &Node) -> Result<()> {
    let url = &lab.client_url(node);
    let leased = format!("etcdctl get /etcd-warden/live/nodes/{} -w fields", node.name);
    let fields = as_user(lab, url, ROOT_USER, &leased)?;
    let lease = fields.lines().find_map(|line| line.strip_prefix(r#""Lease" : "#)).context("no lease")?;
    let lease: i64 = lease.parse()?;
    let closed = [
        format!("get {SPEC}"),
        format!("put {SPEC} forged"),
        "del --prefix /etcd-warden/".into(),
        format!("lease revoke {lease:x}"),
        format!("put /written/mine 1 --lease {lease:x}"),
    ];
    closed.iter().try_for_each(|line| refuses(lab, url, &format!("etcdctl {line}")))?;

    let wide = "etcdctl role grant-permission app readwrite '' --prefix
        etcdctl role grant-permission app read / --prefix";
    as_user(lab, url, ROOT_USER, wide)?;
    as_user(lab, url, APP, &format!("etcdctl get {SPEC}"))?;
    let said = expect(node, "doctor", 1, &["failed   auth", "role app lets app write", "lets app read"])?;
    for (_, commands) in said.lines().filter_map(|line| line.split_once("out of the role: ")) {
        as_user(lab, url, ROOT_USER, commands)?;
    }
    expect(node, "doctor", 0, &["etcd-warden by its certificate", "open only to etcd-warden, root"])?;
    closed[..3].iter().try_for_each(|line| refuses(lab, url, &format!("etcdctl {line}")))?;
    as_user(lab, url, APP, "for key in +first /a /etcd-warden0 last; do etcdctl put $key 1; done").map(drop)
}

#[test]
fn by_their_certificate_wardens_go_on_when_authentication_is_turned_on_and_name_a_lost_role() -> Result<()> {
    on_nodes("3.7", |lab, all @ [first, second, third]| {
        let writer = found(lab, &all, 3, |spec| {
            spec.healing.replace_after = Some(SHORT_PATIENCE);
            spec.pod.etcd_env = vec![variable("ETCD_BCRYPT_COST", "4")];
        })?;
        let (url, before) = (&lab.client_url(first), pids(&all)?);
        expect(first, "doctor", 0, &["authentication is off"])?;
        enable(
            lab,
            url,
            "etcdctl user add etcd-warden --no-password; etcdctl user grant-role etcd-warden root",
        )?;
        other_users_are_kept_from_the_records(lab, first)?;

        // With every key open to them, only the calls that heal and back up are refused.
        let demote = "etcdctl role add keys; etcdctl role grant-permission keys readwrite '' --prefix
            etcdctl user grant-role etcd-warden keys; etcdctl user revoke-role etcd-warden root";
        as_user(lab, url, ROOT_USER, demote)?;
        let cause = ["etcd-warden, whom this node's certificate names, lacks the role root", "grant-role"];
        is_named(second, &["status", "doctor", "pause"], &cause)?;
        let coordinator = format!("etcdctl get {COORDINATOR}");
        until("its lease to lapse", || {
            Ok(!as_user(lab, url, ROOT_USER, &coordinator)?.contains(COORDINATOR))
        })?;
        as_user(lab, url, ROOT_USER, "etcdctl user grant-role etcd-warden root")?;
        let members = first.await_ready(3)?;
        ensure!(pids(&all)? == before, "a member was restarted");

        third.wipe_data()?;
        await_replacement(first, member_on(&members, third)?.id, 3)?;
        writer.finish()?.check()
    })
}

#[test]
fn by_a_password_and_without_tls_wardens_pivot_back_up_restore_and_recover() -> Result<()> {
    on("3.6", |lab| {
        lab.cluster.spec.tls = None;
        let (lab, all @ [first, second, third]) = (&*lab, nodes(lab));
        let (secret, backups) = (lab.dir().join("secrets/wardens"), lab.dir().join("backups"));
        let (old, new) = ("warden:first-hush", "warden:second-hush");
        lab.start_boot(&["default"])?;
        enable(lab, &lab.client_urls()[0], &add_admin(old))?;
        let writer = lab.start_writer()?;
        lab.write_spec(|spec| {
            (spec.size, spec.auth_secret) = (3, Some("wardens".into()));
            (spec.backup, spec.healing.replace_after) = (Some(continuous(&backups)), Some(SHORT_PATIENCE));
            spec.pod.etcd_env = vec![variable("ETCD_BCRYPT_COST", "4")];
        })?;
        introduce(lab, &all);
        start(&all)?;
        await_words(first, &["wardens/username cannot be read"])?;
        write_password(&secret, old)?;
        await_all_ready(&all, 3)?;
        lab.kill_boot()?;

        let url = &lab.client_url(first);
        as_user(lab, url, APP, "etcdctl put /written/kept 1")?;
        let kept = await_saved(lab, first)?;
        as_user(lab, url, APP, "etcdctl del /written/kept")?;
        let extract =
            format!("backup extract --prefix /written/kept --to-revision {kept} --put --confirm kube-etcd");
        expect(first, &extract, 0, &["1 put back"])?;
        let last = first.status()?.maintenance.last_backup.context("there is no backup")?;
        expect(lab.node_named(&last.node)?, "backup drill", 0, &["passed"])?;
        let of_old_password = path_in(lab, "old.db");
        expect(first, &format!("backup save {of_old_password}"), 0, &[])?;

        // The secret changes first. A member that restarts forgets its tokens, and takes only the old password.
        let members = ids(&first.await_ready(3)?);
        write_password(&secret, new)?;
        let killed = third.member_pid()?;
        third.kill_member()?;
        until("a restart", || Ok(third.member_pid()?.is_some_and(|pid| Some(pid) != killed)))?;
        until_ok("the member", || as_user(lab, &lab.client_url(third), APP, "etcdctl get health"))?;
        await_all_ready(&all, 3)?;
        expect(first, "doctor", 1, &["failed   auth", "wardens is wrong"])?;

        let before = pids(&all)?;
        let passwd =
            |password: &str| format!("echo {password} | etcdctl user passwd warden --interactive=false");
        as_user(lab, url, ROOT_USER, &passwd("third-hush"))?;
        is_named(
            first,
            &["status"],
            &["the password in", "is wrong, or there is no user warden", "user passwd warden"],
        )?;
        as_user(lab, url, ROOT_USER, &passwd("second-hush"))?;
        await_all_ready(&all, 3)?;
        ensure!(ids(&first.await_ready(3)?) == members && pids(&all)? == before, "a member was disturbed");
        expect(first, "doctor", 0, &["the user warden by its password"])?;
        await_saved(lab, first)?;

        // Without quorum nobody can log in, and that is no refusal.
        power_off(&all)?;
        start(&[first])?;
        await_words(first, &["no quorum", "etcd-warden recover"])?;
        start(&[second])?;
        first.await_status("quorum", |status| status.quorum)?;
        await_writes(&writer)?;
        power_off(&[second])?;
        await_words(first, &["no quorum"])?;
        expect(
            first,
            "recover --confirm kube-etcd --assume-down master-2 --assume-down master-3",
            0,
            &["recovered"],
        )?;
        start(&[second])?;
        first.await_status("a second voter", |it| it.members.iter().filter(|it| it.healthy).count() == 2)?;
        let Tally { lost, rewound, .. } = writer.finish()?;
        ensure!((lost, rewound) == (0, 0), "{lost} lost, {rewound} rewound");

        let restore = format!("restore {of_old_password} --confirm kube-etcd --assume-down master-3");
        expect(first, &restore, 1, &["the data has its own users", "secrets/etcd-auth"])?;
        write_password(&lab.dir().join("secrets/etcd-auth"), old)?;
        expect(first, &restore, 0, &["restored"])?;
        first.await_status("the second voter", |it| {
            it.epoch == 2 && it.members.iter().filter(|it| it.healthy).count() == 2
        })?;
        refuses(lab, url, &format!("etcdctl get {SPEC}"))?;

        let mut grep = Command::new("grep");
        grep.args(["-rlaE", "-D", "skip", "(first|second)-hush", "--exclude-dir=secrets"]).arg(lab.dir());
        judge(grep.output()?, 1, &[]).map(drop)
    })
}

#[test]
fn tokens_that_expire_or_go_stale_are_renewed_through_an_upgrade() -> Result<()> {
    on_nodes("3.4", |lab, all @ [first, second]| {
        let (key, user) = (path_in(lab, "jwt.key"), "warden:a-hush");
        fs::write(&key, "a key that signs tokens, in this test alone")?;
        let tokens = format!("jwt,priv-key={key},sign-method=HS256,ttl=4s");
        let spec = |version: &'static str, size| {
            let variables = vec![variable("ETCD_AUTH_TOKEN", &tokens), variable("ETCD_BCRYPT_COST", "4")];
            move |spec: &mut Spec| {
                (spec.size, spec.version, spec.pod.etcd_env) = (size, version.parse().ok(), variables);
                spec.upgrade.ignore_patch_floors = true;
            }
        };
        all.iter().for_each(|node| add_flags(node, &["--etcd-dir", &etcd_dir().to_string_lossy()]));
        let writer = found(lab, &all, 1, spec("3.4", 1))?;
        let url = &lab.client_url(first);
        // The certificate names no user here, and the wardens are shut out until the secret is there.
        enable(lab, url, &add_admin(user))?;
        await_words(first, &["whom this node's certificate names", "secrets/etcd-auth"])?;
        write_password(&lab.dir().join("secrets/etcd-auth"), user)?;
        first.await_ready(1)?;
        // Had this version joined from a snapshot, it would take no simple token until its restart.
        lab.write_spec(spec("3.4", 2))?;
        await_all_ready(&all, 2)?;
        in_order(&second.log(), &["with no data", "restarting this node's member", "0001 is a voter"])?;

        let mut roles = 0;
        throughout(SHORT_PATIENCE, || {
            roles += 1;
            as_user(lab, url, ROOT_USER, &format!("etcdctl role add role-{roles}"))?;
            ensure!(!first.status()?.is_denied(), "a stale token was taken for a refusal");
            Ok(())
        })?;
        lab.write_spec(spec("3.5", 2))?;
        let is_new = |member: &MemberStatus| member.version.is_some_and(|version| version.minor == 5);
        first.await_status("the upgrade", |status| {
            status.is_ready_with(2) && status.members.iter().all(is_new)
        })?;

        as_user(lab, url, ROOT_USER, "etcdctl auth disable")?;
        until_ok("a command", || first.command(&["defrag", "--allow-pause"]))?;
        writer.finish()?.check()
    })
}
