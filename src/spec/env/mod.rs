//! What `pod.etcdEnv` may set. No message repeats a value, since it may be a secret.

mod combinations;
mod spelling;
mod table;
#[cfg(test)]
mod tests;
mod value;

pub use self::spelling::spelt_for;
use self::table::{NON_ETCD, OWNED, SETTINGS, fits};
use self::value::Kind;
pub(super) use self::value::integer;
use super::EnvVar;
use super::error::{SpecError, closest, excerpt, malformed};
use super::version::SUPPORTED_MINORS;

impl EnvVar {
    /// Why a member on that minor version may not have this variable, whatever the other variables are.
    pub fn refusal(&self, minor: u32) -> Option<String> {
        let on = |minor| check_var(self, minor).err();
        let fault = match SUPPORTED_MINORS.contains(&minor) {
            true => on(minor)?,
            false => SUPPORTED_MINORS.map(on).collect::<Option<Vec<_>>>()?.pop()?,
        };
        let (Fault::Name(error) | Fault::Value(error) | Fault::Ignored(error)) = fault;
        Some(error.into_cause())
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
pub(super) fn check(vars: &[EnvVar], minor: Option<u32>) -> Result<(), SpecError> {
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
    each.chain(combinations::first_conflict(vars, minor).map(|(i, error)| (i, Fault::Value(error)))).collect()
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
    Err(Fault::Ignored(SpecError::new(cause, "remove it")))
}
