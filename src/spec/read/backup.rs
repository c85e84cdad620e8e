//! Reading the spec's `backup` section.

use super::field::Field;
use super::location::{self, read_access};
use crate::spec::{Backup, Encryption, Result, Retention};

const OWN_FIELDS: [&str; 8] = [
    "destination",
    "backupIntervalInSecond",
    "maxBackups",
    "retention",
    "continuous",
    "compression",
    "encryption",
    "drillIntervalInSecond",
];
const FIELDS: [&str; OWN_FIELDS.len() + location::FIELDS.len()] = {
    let mut all = [""; _];
    let (own, of_access) = all.split_at_mut(OWN_FIELDS.len());
    own.copy_from_slice(&OWN_FIELDS);
    of_access.copy_from_slice(&location::FIELDS);
    all
};

pub(super) fn read_backup(field: &Field) -> Result<Backup> {
    let destination = field.get("destination");
    // etcd-operator gave the destination in these fields.
    if destination.is_empty() && ["storageType", "pv"].iter().any(|name| !field.get(name).is_empty()) {
        let fix = "replace storageType and pv with a path or s3://BUCKET/PREFIX";
        return Err(destination.error("is missing", fix));
    }
    field.fields(FIELDS)?;
    let backup = Backup {
        destination: destination.required()?.text()?,
        backup_interval_in_second: field.get("backupIntervalInSecond").optional(Field::whole_number)?,
        max_backups: field.get("maxBackups").optional(Field::whole_number)?,
        retention: read_retention(&field.get("retention"))?,
        continuous: field.get("continuous").flag()?,
        compression: field.get("compression").optional(Field::text)?.filter(|it| it != "none"),
        encryption: read_encryption(&field.get("encryption"))?,
        drill_interval_in_second: field.get("drillIntervalInSecond").optional(Field::whole_number)?,
        ..Backup::default()
    };
    read_access(field, backup)
}

fn read_retention(field: &Field) -> Result<Retention> {
    let count = |field: Field| field.optional(Field::whole_number).map(Option::unwrap_or_default);
    let [hours, days, weeks] = field.fields(["hours", "days", "weeks"])?.map(count);
    Ok(Retention { hours: hours?, days: days?, weeks: weeks? })
}

fn read_encryption(field: &Field) -> Result<Encryption> {
    let [recipients, secret] = field.fields(["recipients", "identitySecret"])?;
    let encryption = Encryption {
        recipients: recipients.list(Field::text)?,
        identity_secret: secret.optional(Field::text)?,
    };
    // A template that leaves the list empty must not send the Secrets out in the clear.
    if field.is_map() && encryption.recipients.is_empty() {
        return Err(recipients.error("is missing", "list a public key of age, or remove encryption"));
    }
    Ok(encryption)
}

#[cfg(test)]
mod tests {
    use test_case::test_case;

    use crate::spec::read_bytes;

    #[test_case("/b, encryption: {}", "recipients: is missing")]
    #[test_case("/b, encryption: {recipients: [], identitySecret: a}", "recipients: is missing")]
    #[test_case("/b, encryption: {recipients: [age1hunter]}", "no public key of age")]
    #[test_case("/b, encryption: {recipients: [AGE-SECRET-KEY-1hunter]}", "holds a private key")]
    #[test_case("/b, encryption: {recipients: AGE-SECRET-KEY-1hunter}", "a list")]
    #[test_case("/b, compression: gzip", "write zstd, or none")]
    #[test_case("/b.db, continuous: true", "continuous: cannot be met")]
    #[test_case("/b, maxBackups: 0, retention: {days: 7}", "retention: has no effect")]
    #[test_case("/b, retention: {day: 7}", "days")]
    fn what_cannot_be_met_is_refused_and_no_key_is_repeated(backup: &str, cause: &str) {
        let text = format!("size: 3\nbackup: {{destination: {backup}}}");
        let error = read_bytes(text.as_bytes(), "spec").err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
    }
}
