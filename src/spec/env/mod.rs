//! What `pod.etcdEnv` may set. No message repeats a value, since it may be a secret.

mod spelling;
mod table;
#[cfg(test)]
mod tests;
mod value;

pub use self::spelling::{flag_of, spelt_for, variable_of};
use self::table::{NON_ETCD, OWNED, SETTINGS, fits};
use self::value::Kind;
pub(super) use self::value::integer;
use super::EnvVar;
use super::error::{Result, SpecError, closest, excerpt, malformed};
use super::version::SUPPORTED_MINORS;

const HEARTBEAT: &str = "ETCD_HEARTBEAT_INTERVAL";
const ELECTION: &str = "ETCD_ELECTION_TIMEOUT";
const SUITES: &str = "ETCD_CIPHER_SUITES";
const TLS_MIN: &str = "ETCD_TLS_MIN_VERSION";
const TLS_MAX: &str = "ETCD_TLS_MAX_VERSION";
const ALLOWED_CN: &str = "ETCD_PEER_CERT_ALLOWED_CN";
const ALLOWED_HOSTNAME: &str = "ETCD_PEER_CERT_ALLOWED_HOSTNAME";

impl EnvVar {
    /// Why a member on that minor version may not have this variable, whatever the other variables are.
    pub fn refusal(&self, minor: u32) -> Option<String> {
        let on = |minor| check_var(self, minor).err();
        let fault = match SUPPORTED_MINORS.contains(&minor) {
            true => on(minor)?,
            false => SUPPORTED_MINORS.map(on).collect::<Option<Vec<_>>>()?.pop()?,
        };
        let (Fault::Name(error) | Fault::Value(error) | Fault::Ignored(error)) = fault;
        Some(error.problem.message)
    }

    /// Whether it is a setting of other versions only, with which that one starts as it would without.
    pub fn is_ignored_by(&self, minor: u32) -> bool {
        SUPPORTED_MINORS.contains(&minor) && matches!(check_var(self, minor), Err(Fault::Ignored(_)))
    }
}

/// What is wrong with one variable.
enum Fault {
    Name(SpecError),
    Value(SpecError),
    /// A setting that only other versions have. This version starts, and ignores it.
    Ignored(SpecError),
}

/// Checks `pod.etcdEnv` against a minor version. With none, any version that accepts it all will do.
pub(super) fn check(vars: &[EnvVar], minor: Option<u32>) -> Result<()> {
    let Some((i, fault)) = faults(vars, minor).into_iter().next() else { return Ok(()) };
    Err(match fault {
        Fault::Name(error) | Fault::Ignored(error) => error.at(format!("pod.etcdEnv[{i}].name")),
        Fault::Value(error) => error.at(format!("pod.etcdEnv[{i}].value")),
    })
}

/// Removes every refused variable, except those that the version would merely ignore.
pub(super) fn drop_harmful(vars: &mut Vec<EnvVar>, minor: u32) {
    let is_harmful = |(_, fault): &(usize, Fault)| !matches!(fault, Fault::Ignored(_));
    while let Some((i, _)) = faults(vars, Some(minor)).into_iter().find(is_harmful) {
        vars.remove(i);
    }
}

/// Every fault, with the index of the variable that is to blame.
/// With no supported minor version, the faults on the version that has the fewest.
fn faults(vars: &[EnvVar], minor: Option<u32>) -> Vec<(usize, Fault)> {
    let Some(minor) = minor.filter(|minor| SUPPORTED_MINORS.contains(minor)) else {
        let on_each = SUPPORTED_MINORS.rev().map(|minor| faults(vars, Some(minor)));
        let weight = |faults: &Vec<(usize, Fault)>| {
            (faults.len(), faults.iter().filter(|(_, fault)| matches!(fault, Fault::Ignored(_))).count())
        };
        return on_each.min_by_key(weight).unwrap_or_default();
    };
    let each = vars.iter().enumerate().filter_map(|(i, var)| {
        let is_repeated = vars.iter().take(i).any(|earlier| earlier.name == var.name);
        let twice =
            || Fault::Name(SpecError::new(format!("{} is set twice", excerpt(&var.name)), "keep one"));
        Some((i, check_var(var, minor).err().or_else(|| is_repeated.then(twice))?))
    });
    each.chain(first_conflict(vars, minor).map(|(i, error)| (i, Fault::Value(error)))).collect()
}

fn check_var(EnvVar { name, value }: &EnvVar, minor: u32) -> Result<(), Fault> {
    if value.contains('\0') {
        return Err(Fault::Value(SpecError::new("contains a NUL character", "remove it")));
    }
    let kind = kind_of(name, minor)?;
    // etcd takes an empty variable for an unset one.
    if value.is_empty() || kind.takes(value) {
        return Ok(());
    }
    let cause = format!("this is not a value for {name} on etcd 3.{minor}");
    Err(Fault::Value(SpecError::new(cause, format!("write {}", kind.expected()))))
}

/// The kind of value that the variable takes on that minor version, or why it may not be set.
fn kind_of(name: &str, minor: u32) -> Result<&'static Kind, Fault> {
    let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier {
        // What follows an equals sign is a value.
        let shown = name.split_inclusive('=').next().unwrap_or_default();
        let fix = "use letters, digits and '_', as in ETCD_SNAPSHOT_COUNT";
        return Err(Fault::Name(malformed(shown, "the name of an environment variable", fix)));
    }
    let refusal = |why: &str, fix: &str| {
        Fault::Name(SpecError::new(format!("{} may not be set: {why}", excerpt(name)), fix))
    };
    let Some(setting) = name.strip_prefix("ETCD_") else {
        let entry = NON_ETCD.iter().find(|(pattern, _)| fits(pattern, name));
        return entry.map(|(_, kind)| kind).ok_or_else(|| {
            let allowed: Vec<_> = NON_ETCD.iter().map(|(pattern, _)| *pattern).collect();
            let fix = format!("remove it; besides ETCD_* there may be {}", allowed.join(", "));
            refusal("it is not etcd's, and could change the code that a member runs", &fix)
        });
    };
    let renamed = spelling::renamed(setting);
    if let Some((what, _)) = OWNED.iter().find(|(_, owned)| owned.iter().any(|it| fits(it, renamed))) {
        return Err(refusal(&format!("the warden owns {what}"), "remove it"));
    }
    let on = |minor| {
        let read_as = spelling::read_as(setting, minor);
        SETTINGS.iter().find(|(name, minors, _)| *name == read_as && minors.contains(&minor))
    };
    if let Some((.., kind)) = on(minor) {
        return Ok(kind);
    }
    let mut others = SUPPORTED_MINORS.filter(|other| on(*other).is_some());
    let Some(first) = others.next() else {
        let known: Vec<_> = SETTINGS.iter().map(|(name, ..)| *name).collect();
        let fix =
            closest(setting, &known).map_or("remove it".into(), |it| format!("did you mean ETCD_{it}?"));
        return Err(refusal("no version of etcd has such a setting", &fix));
    };
    let last = others.next_back().unwrap_or(first);
    let cause = if last < minor {
        format!("{name} was removed after etcd 3.{last}, and 3.{minor} would ignore it")
    } else {
        format!("{name} came with etcd 3.{first}, and 3.{minor} would ignore it")
    };
    let has_older_name = |older: &String| SETTINGS.iter().any(|it| it.0 == older && it.1.contains(&minor));
    let fix = match Some(format!("EXPERIMENTAL_{setting}")).filter(has_older_name) {
        Some(older) => format!("write ETCD_{older}, which the wardens translate for later versions"),
        None => "remove it".into(),
    };
    Err(Fault::Ignored(SpecError::new(cause, fix)))
}

/// The first settings that etcd accepts one by one but not together, with the index of the one to blame.
fn first_conflict(vars: &[EnvVar], minor: u32) -> Option<(usize, SpecError)> {
    let index = |name: &str| vars.iter().position(|var| var.name == name && !var.value.is_empty());
    let value = |name: &str| Some(vars.get(index(name)?)?.value.as_str());
    let blame = |name: &str, cause: String, fix: &str| Some((index(name)?, SpecError::new(cause, fix)));

    let heartbeat = value(HEARTBEAT).and_then(integer).unwrap_or(100);
    if value(ELECTION).and_then(integer).unwrap_or(1000) < heartbeat.saturating_mul(5) {
        let cause = format!("{ELECTION} must be at least five times {HEARTBEAT}");
        let culprit = if index(ELECTION).is_some() { ELECTION } else { HEARTBEAT };
        return blame(culprit, cause, "set both; their defaults are 1000 and 100");
    }
    if value(ALLOWED_CN).is_some() && value(ALLOWED_HOSTNAME).is_some() {
        let cause = format!("{ALLOWED_HOSTNAME} cannot go with {ALLOWED_CN}");
        return blame(ALLOWED_HOSTNAME, cause, "keep one");
    }
    let only_tls_1_3 = value(TLS_MIN) == Some("TLS1.3");
    if only_tls_1_3 && value(TLS_MAX) == Some("TLS1.2") {
        return blame(TLS_MAX, format!("{TLS_MAX} is below {TLS_MIN}"), "remove one of them");
    }
    let mut suites = value(SUITES)?.split(',').filter(|suite| suite.starts_with("TLS_ECDHE_"));
    if only_tls_1_3 {
        let cause = format!("{SUITES} cannot go with a {TLS_MIN} of TLS1.3, whose suites are fixed");
        return blame(SUITES, cause, "remove one of them");
    }
    // From 3.5 etcd needs the suite that HTTP/2 requires. Before, any that a warden supports will do.
    let is_enough = |suite: &str| {
        suite.ends_with("AES_128_GCM_SHA256")
            || (minor < 5 && (suite.contains("GCM") || suite.contains("CHACHA")))
    };
    if suites.any(is_enough) {
        return None;
    }
    let fix = "add TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 and TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
    blame(SUITES, format!("{SUITES} lacks a suite that HTTP/2 requires"), fix)
}
