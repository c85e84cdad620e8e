//! Reads the top-level fields of a spec, and the small sections.

use std::time::Duration;

use super::backup::read_backup;
use super::field::{Field, Ignored};
use super::pod::{self, ONE_MEMBER_A_NODE, read_pod};
use crate::spec::error::malformed;
use crate::spec::{
    Defrag, Healing, Result, SecretNames, SelfHosted, Spec, Tls, Transport, Upgrade, VersionReq,
};

pub(super) const FIELDS: [&str; 16] = [
    "size",
    "version",
    "repository",
    "baseImage",
    "imageTag",
    "paused",
    "selfHosted",
    "TLS",
    "authSecret",
    "transport",
    "pod",
    "healing",
    "upgrade",
    "backup",
    "localBackups",
    "defrag",
];
const IGNORED: Ignored = &[("antiAffinity", ONE_MEMBER_A_NODE)];

pub(super) fn read_spec(spec: &Field) -> Result<Spec> {
    // Refused rather than ignored: whoever sets it counts on it.
    let restore = spec.get("restore");
    if !restore.is_empty() {
        return Err(restore.error("not supported by this release", "remove it"));
    }
    spec.refuse_strays(&pod::FIELDS, "move it under pod")?;
    spec.fields_ignoring(FIELDS, IGNORED)?;
    Ok(Spec {
        size: spec.get("size").whole_number()?,
        version: spec.get("version").optional(|it| it.parse(VersionReq::parse))?,
        repository: spec.get("repository").or_older(spec.get("baseImage"))?.optional(Field::text)?,
        image_tag: spec.get("imageTag").optional(Field::text)?,
        paused: spec.get("paused").flag()?,
        self_hosted: read_self_hosted(&spec.get("selfHosted"))?,
        tls: spec.get("TLS").optional(read_tls)?,
        auth_secret: spec.get("authSecret").optional(Field::text)?,
        transport: read_transport(&spec.get("transport"))?,
        pod: read_pod(&spec.get("pod"))?,
        healing: read_healing(&spec.get("healing"))?,
        upgrade: read_upgrade(&spec.get("upgrade"))?,
        backup: spec.get("backup").optional(read_backup)?,
        local_backups: spec.get("localBackups").optional(Field::flag)?,
        defrag: read_defrag(&spec.get("defrag"))?,
    })
}

fn read_self_hosted(field: &Field) -> Result<Option<SelfHosted>> {
    let [endpoint, skip_removal] = field.fields(["bootMemberClientEndpoint", "skipBootMemberRemoval"])?;
    let self_hosted = SelfHosted {
        boot_member_client_endpoint: endpoint
            .optional(|it| Ok(it.text()?.trim_end_matches('/').to_owned()))?,
        skip_boot_member_removal: skip_removal.flag()?,
    };
    Ok((self_hosted != SelfHosted::default()).then_some(self_hosted))
}

fn read_tls(tls: &Field) -> Result<Tls> {
    let [secrets, ca] = tls.fields(["static", "caSecret"])?;
    match (ca.is_empty(), secrets.is_empty()) {
        (true, _) => {}
        (false, true) => return Ok(Tls::CaSecret(ca.text()?)),
        (false, false) => return Err(ca.error("cannot go with TLS.static", "keep one of the two")),
    }
    let [member, operator] = secrets.fields(["member", "operatorSecret"])?;
    let [peer, server, older_server] = member.fields(["peerSecret", "serverSecret", "clientSecret"])?;
    Ok(Tls::from(SecretNames {
        peer: peer.required()?.text()?,
        server: server.or_older(older_server)?.required()?.text()?,
        operator: operator.required()?.text()?,
    }))
}

fn read_transport(transport: &Field) -> Result<Transport> {
    let [peers, clients] = transport.fields(["peers", "clients"])?;
    Ok(Transport { peers: peers.optional(Field::one_of)?, clients: clients.optional(Field::one_of)? })
}

fn read_healing(healing: &Field) -> Result<Healing> {
    let [replace_after] = healing.fields(["replaceAfter"])?;
    Ok(Healing { replace_after: replace_after.optional(|it| it.parse(parse_duration))? })
}

fn read_upgrade(upgrade: &Field) -> Result<Upgrade> {
    #[cfg(feature = "test-support")]
    let [through, ignore_floors, source, sha256, later] =
        upgrade.fields(["through", "ignorePatchFloors", "source", "sha256", "laterField"])?;
    #[cfg(not(feature = "test-support"))]
    let [through, ignore_floors, source, sha256] =
        upgrade.fields(["through", "ignorePatchFloors", "source", "sha256"])?;
    Ok(Upgrade {
        through: through.list(|it| it.parse(VersionReq::parse))?,
        ignore_patch_floors: ignore_floors.flag()?,
        source: source.optional(Field::text)?,
        sha256: sha256.map(Field::text)?,
        #[cfg(feature = "test-support")]
        later_field: later.flag()?,
    })
}

/// Reads `defrag`. Even `defrag: {}` switches defragmentation on, with the defaults.
fn read_defrag(defrag: &Field) -> Result<Option<Defrag>> {
    let [percent, megabytes] = defrag.fields(["thresholdPercent", "thresholdMB"])?;
    let thresholds = Defrag {
        threshold_percent: percent.optional(Field::whole_number)?,
        threshold_mb: megabytes.optional(Field::whole_number)?,
    };
    Ok(defrag.is_map().then_some(thresholds))
}

fn parse_duration(text: &str) -> Result<Duration> {
    match humantime::parse_duration(text) {
        // To humantime "5M" is five months, which nobody who writes it here means.
        Ok(duration) if !text.contains('M') => Ok(duration),
        _ => Err(malformed(text, "a duration", "write one with a unit, such as 90s, 5m or 1h30m")),
    }
}
