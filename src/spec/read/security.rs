//! Reads `pod.securityContext`, which is passed on to Kubernetes and so needs Kubernetes' types.

use serde_json::{Map, Value};

use super::field::Field;
use crate::spec::SpecError;

type Reader = fn(&Field) -> Result<Value, SpecError>;

const PROFILE: [(&str, Reader); 2] = [("type", text), ("localhostProfile", text)];
const SYSCTL: [(&str, Reader); 2] = [("name", text), ("value", text)];
const SELINUX: [(&str, Reader); 4] = [("user", text), ("role", text), ("type", text), ("level", text)];
const WINDOWS: [(&str, Reader); 4] = [
    ("gmsaCredentialSpecName", text),
    ("gmsaCredentialSpec", text),
    ("runAsUserName", text),
    ("hostProcess", flag),
];

const POD_SECURITY_CONTEXT: [(&str, Reader); 13] = [
    ("runAsUser", id),
    ("runAsGroup", id),
    ("runAsNonRoot", flag),
    ("fsGroup", id),
    ("fsGroupChangePolicy", text),
    ("supplementalGroups", |groups| groups.list(id).map(Value::from)),
    ("supplementalGroupsPolicy", text),
    ("sysctls", |sysctls| sysctls.list(|sysctl| object(sysctl, SYSCTL)).map(Value::from)),
    ("seccompProfile", |profile| object(profile, PROFILE).map(Value::from)),
    ("appArmorProfile", |profile| object(profile, PROFILE).map(Value::from)),
    ("seLinuxOptions", |options| object(options, SELINUX).map(Value::from)),
    ("seLinuxChangePolicy", text),
    ("windowsOptions", |options| object(options, WINDOWS).map(Value::from)),
];

pub(super) fn read_security_context(field: &Field) -> Result<Option<Map<String, Value>>, SpecError> {
    let context = object(field, POD_SECURITY_CONTEXT)?;
    Ok((!context.is_empty()).then_some(context))
}

fn object<const N: usize>(
    field: &Field,
    schema: [(&str, Reader); N],
) -> Result<Map<String, Value>, SpecError> {
    let mut map = Map::new();
    for (entry, (name, read)) in field.fields(schema.map(|(name, _)| name))?.iter().zip(schema) {
        let Some(value) = entry.optional(read)? else { continue };
        if !value.as_object().is_some_and(Map::is_empty) {
            map.insert(name.to_owned(), value);
        }
    }
    Ok(map)
}

fn id(field: &Field) -> Result<Value, SpecError> {
    field.whole_number::<u32>().map(Value::from)
}

fn flag(field: &Field) -> Result<Value, SpecError> {
    field.flag().map(Value::from)
}

fn text(field: &Field) -> Result<Value, SpecError> {
    field.text().map(Value::from)
}
