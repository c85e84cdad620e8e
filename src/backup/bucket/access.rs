//! Where a bucket's settings come from: the spec, its secret and the variables, and nowhere else.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{azure, gcs, s3};
use crate::problem::Problem;
use crate::spec::{Backup, Provider, check_endpoint};

const CA_FILE: &str = "ca.crt";
/// Does for a command what `backup.workloadIdentity` does for a warden.
const WORKLOAD_IDENTITY: &str = "ETCD_WARDEN_WORKLOAD_IDENTITY";

/// The sources of a bucket's settings. No file is read until a bucket is used.
#[derive(Clone)]
pub struct Access {
    variables: Layer,
    variables_first: bool,
    spec: Backup,
    secrets_dir: PathBuf,
}

/// The names under which one provider's settings are given.
pub struct Vocabulary {
    pub provider: Provider,
    /// The keys of a secret. A later one overrides an earlier one.
    pub secret_keys: &'static [&'static str],
    pub translate: Translate,
    /// The variables that show that a source has credentials.
    pub credentials: &'static [&'static str],
    pub endpoint: &'static [&'static str],
    /// The variable that names a file of CAs, beside the `SSL_CERT_FILE` that all have.
    pub ca_file: Option<&'static str>,
    /// What an error recommends.
    pub usual_variables: &'static str,
    pub usual_keys: &'static str,
}

/// The variables that a secret's key stands for, given the key, its file and its content.
type Translate = fn(&str, &Path, &str) -> Vec<(String, String)>;

/// One source's values, by the name of their variable. It has no `Debug`, because it holds keys.
#[derive(Clone, Default)]
pub struct Layer(BTreeMap<String, String>);

/// One provider's sources, in their order of precedence.
pub struct Layers {
    vocabulary: &'static Vocabulary,
    layers: [Layer; 3],
    workload_identity: bool,
}

impl Access {
    /// The access for a command: its own variables come first, and then whatever [`Self::or_spec`] adds.
    pub fn from_env() -> Self {
        let text = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        // Names in lower case are those of a secret's keys.
        let text = text.filter(|(name, _)| !name.contains(char::is_lowercase));
        let (spec, secrets_dir) = Default::default();
        Self { variables: Layer::of(text), variables_first: true, spec, secrets_dir }
    }

    pub fn or_spec(self, spec: &Backup, secrets_dir: &Path) -> Self {
        Self { spec: spec.clone(), secrets_dir: secrets_dir.into(), ..self }
    }

    /// The access for a warden: the spec and its secret come first.
    pub fn from_spec(spec: &Backup, secrets_dir: &Path) -> Self {
        Self { variables_first: false, ..Self::from_env().or_spec(spec, secrets_dir) }
    }

    pub(super) fn spec(&self) -> &Backup {
        &self.spec
    }

    /// Reads the secret. `more` is a setting of the spec's beside the endpoint, under its variable's name.
    pub(super) fn layers(
        &self,
        vocabulary: &'static Vocabulary,
        more: Option<(&str, &str)>,
    ) -> Result<Layers> {
        let provider = vocabulary.provider;
        let workload_identity =
            match self.variables.first(&[WORKLOAD_IDENTITY]).map(str::to_lowercase).as_deref() {
                None => self.spec.workload_identity && self.spec.provider() == Some(provider),
                Some("true" | "1") => true,
                Some("false" | "0") => false,
                Some(_) => bail!("{WORKLOAD_IDENTITY} is neither true nor false"),
            };
        let dir = self.spec.secret_for(provider).map(|name| self.secrets_dir.join(name));
        let is_overridden = self.variables_first && self.variables.first(vocabulary.credentials).is_some();
        let secret = match dir.map(|dir| read_secret(vocabulary, &dir, workload_identity)) {
            Some(Err(_)) if is_overridden => Layer::default(),
            other => other.transpose()?.unwrap_or_default(),
        };
        let endpoint = vocabulary.endpoint.first().copied().zip(self.spec.endpoint_for(provider));
        let mut layers = [Layer::of(endpoint.into_iter().chain(more)), secret, self.variables.clone()];
        layers.rotate_right(self.variables_first.into());
        Ok(Layers { vocabulary, layers, workload_identity })
    }
}

impl Layer {
    pub fn of(pairs: impl IntoIterator<Item = (impl Into<String>, impl AsRef<str>)>) -> Self {
        let cleaned = pairs.into_iter().map(|(name, value)| (name.into(), clean(value.as_ref()).to_owned()));
        Self(cleaned.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.0.get(*name)).map(String::as_str)
    }

    /// A key or a token, which must be fit for a header. The error does not repeat it.
    pub fn token(&self, names: &[&str]) -> Result<Option<&str>> {
        let Some((name, value)) = names.iter().find_map(|name| self.0.get_key_value(*name)) else {
            return Ok(None);
        };
        ensure!(
            value.chars().all(|c| c.is_ascii_graphic()),
            "{name} holds a space or a character that no key has"
        );
        Ok(Some(value))
    }
}

impl Layers {
    /// Adds to each source what follows from it, such as the parts of a connection string.
    pub fn expand(mut self, implied: impl Fn(&Layer) -> Layer) -> Self {
        for layer in &mut self.layers {
            let mut all = implied(layer);
            all.0.append(&mut layer.0);
            *layer = all;
        }
        self
    }

    pub fn first(&self, names: &[&str]) -> Option<&str> {
        self.layers.iter().find_map(|layer| layer.first(names))
    }

    /// The value of `name`, without which the variable `given` is of no use.
    pub fn beside(&self, given: &str, name: &str) -> Result<&str> {
        let lack = || Problem::new(format!("{given} is set, but {name} is not"), "set both, or neither");
        Ok(self.first(&[name]).ok_or_else(lack)?)
    }

    pub fn url(&self, names: &[&str]) -> Result<Option<String>> {
        self.first(names).map(check_endpoint).transpose().with_context(|| names.join(" or "))
    }

    pub fn endpoint(&self) -> Result<Option<String>> {
        let checked = self.first(self.vocabulary.endpoint).map(check_endpoint).transpose();
        checked.with_context(|| format!("the endpoint of {}", self.vocabulary.provider))
    }

    /// The first source that has credentials. They all come from it: another's token would spoil its keys.
    pub fn credentials(&self) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.first(self.vocabulary.credentials).is_some())
    }

    /// The CAs for the server, if they are not the host's.
    pub fn authorities(&self) -> Result<Option<String>> {
        let names = [self.vocabulary.ca_file.unwrap_or(CA_FILE), CA_FILE];
        self.first(&names).map(|path| read(Path::new(path))).transpose()
    }

    /// Outside a cloud, anybody may answer at a metadata address. So none is dialled unless that is asked for.
    pub fn require_workload_identity(&self) -> Result<()> {
        let Vocabulary { provider, usual_variables, .. } = self.vocabulary;
        let fix = format!(
            "set {usual_variables}, or name a secret in {}; to use this machine's own identity, set \
             backup.workloadIdentity or {WORKLOAD_IDENTITY} to true",
            provider.secret_field()
        );
        ensure!(
            self.workload_identity,
            Problem::new(format!("there are no credentials for {provider}"), fix)
        );
        Ok(())
    }
}

/// Whether `text` may stand in a host name or a URL's path as it is.
pub fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn clean(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

pub fn read(path: &Path) -> Result<String> {
    Ok(clean(&fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?).into())
}

/// Every key that is read from a secret.
pub fn secret_keys() -> impl Iterator<Item = &'static str> {
    let all = [s3::VOCABULARY, gcs::VOCABULARY, azure::VOCABULARY];
    all.into_iter().flat_map(|it| it.secret_keys).copied().chain([CA_FILE])
}

/// Reads a secret's folder. Beside a workload identity it needs no credentials, and may hold only a CA.
fn read_secret(vocabulary: &Vocabulary, dir: &Path, workload_identity: bool) -> Result<Layer> {
    let file = |key: &str| match dir.join(key).metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        _ => read(&dir.join(key)).map(Some),
    };
    let mut pairs = Vec::new();
    for key in vocabulary.secret_keys {
        pairs.extend(file(key)?.iter().flat_map(|text| (vocabulary.translate)(key, &dir.join(key), text)));
    }
    pairs.extend(file(CA_FILE)?.map(|_| (CA_FILE.into(), dir.join(CA_FILE).display().to_string())));
    let secret = Layer::of(pairs);
    if secret.0.is_empty() || secret.first(vocabulary.credentials).is_none() && !workload_identity {
        let Vocabulary { provider, usual_keys, .. } = vocabulary;
        let message = format!("there are no credentials for {provider} in the secret {}", dir.display());
        bail!(Problem::new(message, format!("give it {usual_keys}")));
    }
    Ok(secret)
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub type Pairs<'a> = &'a [(&'a str, &'a str)];

    /// Calls `resolve` with these variables, and with a secret that has these files, if there are any.
    pub fn with_access<T>(
        scheme: &str,
        files: Pairs,
        variables: Pairs,
        variables_first: bool,
        resolve: impl Fn(&Access) -> Result<T>,
    ) -> Result<T> {
        let dir = tempfile::tempdir()?;
        files.iter().try_for_each(|(name, text)| fs::write(dir.path().join(name), text))?;
        let name = (!files.is_empty()).then_some(".");
        let spec = serde_json::from_value(json!({
            "destination": format!("{scheme}://etcd"),
            "s3": {"awsSecret": name}, "gcs": {"gcpSecret": name}, "abs": {"absSecret": name},
        }))?;
        let variables = Layer::of(variables.iter().copied());
        resolve(&Access { variables, variables_first, spec, secrets_dir: dir.path().into() })
    }
}
