//! How S3 is reached: from the spec, its secret and the `AWS_*` variables, and from nowhere else.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::problem::Problem;
use crate::spec::{Backup, S3, check_endpoint};

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN: &str = "AWS_SESSION_TOKEN";
const REGION: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];
const ENDPOINT: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
const CA_BUNDLE: &str = "AWS_CA_BUNDLE";
const CA_FILE: &str = "ca.crt";
const PROFILES: [&str; 2] = ["config", "credentials"];
/// Amazon's partitions outside `amazonaws.com`, by how their regions begin. object_store knows none.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov"),
];

/// Values by the name of their variable.
type Layer = BTreeMap<String, String>;

/// The sources of the S3 settings, in their order of precedence. No file is read until S3 is used.
#[derive(Clone)]
pub struct Access {
    variables: Layer,
    variables_first: bool,
    spec: S3,
    secret: Option<PathBuf>,
}

/// The resolved S3 settings. It has no `Debug`, because it holds a key.
pub struct Settings {
    pub key_id: String,
    pub secret_key: String,
    pub token: Option<String>,
    pub region: String,
    pub endpoint: String,
    pub authorities: Option<String>,
}

impl Access {
    /// The access for a command: its own variables come first, and then whatever [`Self::or_spec`] adds.
    pub fn from_env() -> Self {
        let text = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let variables = layer(text.filter(|(name, _)| name.starts_with("AWS_")));
        Self { variables, variables_first: true, spec: S3::default(), secret: None }
    }

    pub fn or_spec(self, spec: &Backup, secrets_dir: &Path) -> Self {
        let secret = spec.credentials_secret().map(|name| secrets_dir.join(name));
        Self { spec: spec.s3.clone(), secret, ..self }
    }

    /// The access for a warden: the spec and its secret come first.
    pub fn from_spec(spec: &Backup, secrets_dir: &Path) -> Self {
        Self { variables_first: false, ..Self::from_env().or_spec(spec, secrets_dir) }
    }

    pub(super) fn resolve(&self) -> Result<Settings> {
        let has_keys = |layer: &Layer| layer.contains_key(KEY_ID) || layer.contains_key(SECRET_KEY);
        let secret = match self.secret.as_deref().map(read_secret) {
            Some(Err(_)) if self.variables_first && has_keys(&self.variables) => Layer::new(),
            other => other.transpose()?.unwrap_or_default(),
        };
        let spec = [(ENDPOINT[0], &self.spec.endpoint), (REGION[0], &self.spec.region)];
        let spec = layer(spec.into_iter().filter_map(|(name, value)| Some((name.into(), value.clone()?))));
        let mut layers = [&spec, &secret, &self.variables];
        layers.rotate_right(self.variables_first.into());
        let first = |names: &[&str]| {
            layers.iter().find_map(|layer| names.iter().find_map(|name| layer.get(*name))).cloned()
        };

        // The key ID, the secret key and the token come from one place: another's token would spoil these.
        let Some(keys) = layers.into_iter().find(|layer| has_keys(layer)) else {
            let fix = format!("set {KEY_ID} and {SECRET_KEY}, or name a secret in backup.s3.awsSecret");
            bail!(Problem::new("there are no credentials for S3", fix));
        };
        let key = |name| {
            let value = keys.get(name).with_context(|| format!("the credentials for S3 lack {name}"))?;
            let is_key = value.chars().all(|c| c.is_ascii_graphic());
            ensure!(is_key, "{name} holds a space or a character that no key has");
            Ok(value.clone())
        };
        let region = first(&REGION).unwrap_or("us-east-1".into());
        let is_region = region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        ensure!(is_region, "{region:?} is no region of S3");
        let endpoint = first(&ENDPOINT).unwrap_or_else(|| amazons_endpoint(&region));
        Ok(Settings {
            key_id: key(KEY_ID)?,
            secret_key: key(SECRET_KEY)?,
            token: keys.contains_key(TOKEN).then(|| key(TOKEN)).transpose()?,
            endpoint: check_endpoint(&endpoint).context("the endpoint of S3")?,
            authorities: first(&[CA_BUNDLE]).map(|path| read(Path::new(&path))).transpose()?,
            region,
        })
    }
}

fn amazons_endpoint(region: &str) -> String {
    let partition = PARTITIONS.iter().find(|(start, _)| region.starts_with(start));
    format!("https://s3.{region}.{}", partition.map_or("amazonaws.com", |(_, domain)| domain))
}

fn clean(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

fn layer(pairs: impl Iterator<Item = (String, String)>) -> Layer {
    let cleaned = pairs.map(|(name, value)| (name, clean(&value).to_owned()));
    cleaned.filter(|(_, value)| !value.is_empty()).collect()
}

fn read(path: &Path) -> Result<String> {
    Ok(clean(&fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?).into())
}

fn variables_as_files() -> impl Iterator<Item = &'static str> {
    [KEY_ID, SECRET_KEY, TOKEN].into_iter().chain(REGION).chain(ENDPOINT)
}

/// Every key that is read from a secret.
pub fn secret_keys() -> impl Iterator<Item = &'static str> {
    variables_as_files().chain(PROFILES).chain([CA_FILE])
}

/// Reads a secret's folder: a file for each variable, or etcd-operator's `credentials` and `config`.
fn read_secret(dir: &Path) -> Result<Layer> {
    let file = |name: &str| match dir.join(name).metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        _ => read(&dir.join(name)).map(Some),
    };
    let mut pairs = Vec::new();
    for name in PROFILES {
        pairs.extend(file(name)?.iter().flat_map(|text| default_profile(text)));
    }
    for name in variables_as_files() {
        pairs.extend(file(name)?.map(|value| (name.to_owned(), value)));
    }
    pairs.extend(file(CA_FILE)?.map(|_| (CA_BUNDLE.into(), dir.join(CA_FILE).display().to_string())));
    let secret = layer(pairs.into_iter());
    if !secret.contains_key(KEY_ID) {
        let message = format!("there are no credentials for S3 in the secret {}", dir.display());
        bail!(Problem::new(message, format!("give it the keys {KEY_ID} and {SECRET_KEY}")));
    }
    Ok(secret)
}

/// The settings of an AWS file's `[default]` profile, each under the name of its variable.
fn default_profile(ini: &str) -> impl Iterator<Item = (String, String)> {
    let lines = ini.lines().map(str::trim).skip_while(|line| *line != "[default]").skip(1);
    lines.take_while(|line| !line.starts_with('[')).filter_map(|line| {
        let (name, value) = line.split_once('=')?;
        Some((format!("AWS_{}", name.trim().to_uppercase().trim_start_matches("AWS_")), value.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    fn resolve(files: Pairs, variables: Pairs, variables_first: bool) -> Result<Settings> {
        let dir = tempfile::tempdir()?;
        files.iter().try_for_each(|(name, text)| fs::write(dir.path().join(name), text))?;
        let variables = layer(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let secret = (!files.is_empty()).then(|| dir.path().into());
        Access { variables, variables_first, spec: S3::default(), secret }.resolve()
    }

    fn keys(settings: Result<Settings>) -> (String, String, Option<String>) {
        settings.map(|it| (it.key_id, it.secret_key, it.token)).unwrap()
    }

    #[test]
    fn both_layouts_of_a_secret_are_read_whatever_their_line_ends() {
        let plain = [(KEY_ID, "\u{feff}id\r\n"), (SECRET_KEY, "k=y\n")];
        let ini = "[other]\r\naws_access_key_id=no\r\n[default]\r\naws_access_key_id = id\r\naws_secret_access_key = k=y\r\n";
        let operator = [("credentials", ini), ("config", "[default]\nregion = eu-west-1\n")];
        for files in [plain, operator] {
            assert_eq!(keys(resolve(&files, &[], false)), ("id".into(), "k=y".into(), None));
        }
        assert_eq!(resolve(&operator, &[], false).unwrap().region, "eu-west-1");
    }

    #[test]
    fn the_default_endpoint_is_in_the_regions_partition() {
        for (region, endpoint) in [
            ("eu-west-1", "https://s3.eu-west-1.amazonaws.com"),
            ("us-gov-west-1", "https://s3.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", "https://s3.cn-north-1.amazonaws.com.cn"),
            ("eusc-de-east-1", "https://s3.eusc-de-east-1.amazonaws.eu"),
        ] {
            let variables = [(KEY_ID, "a"), (SECRET_KEY, "b"), (REGION[0], region)];
            assert_eq!(resolve(&[], &variables, true).unwrap().endpoint, endpoint);
        }
    }

    #[test]
    fn keys_are_never_mixed() {
        let (secret, variables) =
            ([(KEY_ID, "a"), (SECRET_KEY, "b")], [(KEY_ID, "c\n"), (SECRET_KEY, "d"), (TOKEN, "e")]);
        assert_eq!(keys(resolve(&secret, &variables, false)), ("a".into(), "b".into(), None));
        assert_eq!(keys(resolve(&secret, &variables, true)), ("c".into(), "d".into(), Some("e".into())));
    }

    #[test]
    fn missing_or_garbled_keys_are_an_error_that_shows_none_of_them() {
        let error = |files, variables| format!("{:#}", resolve(files, variables, false).err().unwrap());
        assert!(error(&[], &[(KEY_ID, " \n")]).contains("there are no credentials for S3"));
        assert!(error(&[("password", "x")], &[(KEY_ID, "a"), (SECRET_KEY, "b")]).contains("in the secret"));
        assert!(error(&[], &[(KEY_ID, "a")]).contains("lack AWS_SECRET_ACCESS_KEY"));
        assert!(!error(&[], &[(KEY_ID, "a"), (SECRET_KEY, "hunter\n2")]).contains("hunter"));
    }
}
