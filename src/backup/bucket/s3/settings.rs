//! How S3 is reached: the `AWS_*` variables, and the same names in a secret.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::super::access::{Access, Layer, Layers, Vocabulary, is_name};
use crate::spec::Provider;

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN: &str = "AWS_SESSION_TOKEN";
const REGION: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];
const ENDPOINT: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
const CA_BUNDLE: &str = "AWS_CA_BUNDLE";
const ROLE: &str = "AWS_ROLE_ARN";
const WEB_TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
const POD_URL: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const POD_TOKEN_FILE: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
/// Amazon's partitions outside `amazonaws.com`, by how their regions begin. object_store knows none.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov"),
];

pub const VOCABULARY: Vocabulary = Vocabulary {
    provider: Provider::S3,
    secret_keys: &[
        "config",
        "credentials",
        KEY_ID,
        SECRET_KEY,
        TOKEN,
        REGION[0],
        REGION[1],
        ENDPOINT[0],
        ENDPOINT[1],
        ENDPOINT[2],
    ],
    translate,
    credentials: &[KEY_ID, SECRET_KEY],
    endpoint: &ENDPOINT,
    ca_file: Some(CA_BUNDLE),
    usual_variables: "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    usual_keys: "the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
};

/// It has no `Debug`, because it holds a key.
pub struct Settings {
    /// With the region and the credentials.
    pub builder: AmazonS3Builder,
    pub endpoint: String,
    pub authorities: Option<String>,
}

impl Settings {
    pub fn resolve(access: &Access) -> Result<Self> {
        let region = access.spec().s3.region.as_deref().map(|region| (REGION[0], region));
        let layers = access.layers(&VOCABULARY, region)?;
        let region = layers.first(&REGION).unwrap_or("us-east-1");
        ensure!(is_name(region), "{region:?} is no region of S3");
        let builder = match layers.credentials() {
            Some(keys) => with_keys(keys)?,
            None => with_identity(&layers, region)?,
        };
        Ok(Self {
            builder: builder.with_region(region),
            endpoint: layers.endpoint()?.unwrap_or_else(|| amazons_endpoint("s3", region)),
            authorities: layers.authorities()?,
        })
    }
}

fn with_keys(keys: &Layer) -> Result<AmazonS3Builder> {
    let key = |name| keys.token(&[name])?.with_context(|| format!("the credentials for S3 lack {name}"));
    let builder = AmazonS3Builder::new().with_access_key_id(key(KEY_ID)?);
    let builder = builder.with_secret_access_key(key(SECRET_KEY)?);
    Ok(keys.token(&[TOKEN])?.into_iter().fold(builder, AmazonS3Builder::with_token))
}

/// object_store takes whatever is incomplete for a wish to use the metadata service, so each case is checked.
fn with_identity(layers: &Layers, region: &str) -> Result<AmazonS3Builder> {
    let builder = AmazonS3Builder::new();
    if let Some(file) = layers.first(&[WEB_TOKEN_FILE]) {
        let sts = layers.url(&["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"])?;
        Ok(builder
            .with_config(Key::WebIdentityTokenFile, file)
            .with_config(Key::RoleArn, layers.beside(WEB_TOKEN_FILE, ROLE)?)
            .with_config(
                Key::RoleSessionName,
                layers.first(&["AWS_ROLE_SESSION_NAME"]).unwrap_or("etcd-warden"),
            )
            .with_config(Key::StsEndpoint, sts.unwrap_or_else(|| amazons_endpoint("sts", region))))
    } else if let Some(url) = layers.url(&[POD_URL])? {
        let file = layers.beside(POD_URL, POD_TOKEN_FILE)?;
        // object_store puts the file into a header as it is, and panics if it cannot.
        let token = std::fs::read(file).with_context(|| format!("cannot read {file}"))?;
        ensure!(!token.iter().any(u8::is_ascii_control), "{file} holds a line end, which no token has");
        Ok(builder
            .with_config(Key::ContainerCredentialsFullUri, url)
            .with_config(Key::ContainerAuthorizationTokenFile, file))
    } else {
        layers.require_workload_identity()?;
        let url = layers.url(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"])?;
        Ok(url.into_iter().fold(builder, AmazonS3Builder::with_metadata_endpoint))
    }
}

fn amazons_endpoint(service: &str, region: &str) -> String {
    let partition = PARTITIONS.iter().find(|(start, _)| region.starts_with(start));
    format!("https://{service}.{region}.{}", partition.map_or("amazonaws.com", |(_, domain)| domain))
}

/// A secret has a file for each variable, or etcd-operator's `credentials` and `config`.
fn translate(key: &str, _: &Path, text: &str) -> Vec<(String, String)> {
    match key {
        "config" | "credentials" => default_profile(text).collect(),
        _ => vec![(key.into(), text.into())],
    }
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
    use super::super::super::access::tests::{Pairs, with_access};
    use super::*;

    fn resolve(files: Pairs, variables: Pairs, variables_first: bool) -> Result<Settings> {
        with_access("s3", files, variables, variables_first, Settings::resolve)
    }

    fn keys(settings: Result<Settings>) -> (String, String, Option<String>) {
        let value = |key| settings.as_ref().unwrap().builder.get_config_value(&key);
        (value(Key::AccessKeyId).unwrap(), value(Key::SecretAccessKey).unwrap(), value(Key::Token))
    }

    #[test]
    fn both_layouts_of_a_secret_are_read_whatever_their_line_ends() {
        let plain = [(KEY_ID, "\u{feff}id\r\n"), (SECRET_KEY, "k=y\n")];
        let ini = "[other]\r\naws_access_key_id=no\r\n[default]\r\naws_access_key_id = id\r\naws_secret_access_key = k=y\r\n";
        let operator = [("credentials", ini), ("config", "[default]\nregion = eu-west-1\n")];
        for files in [plain, operator] {
            assert_eq!(keys(resolve(&files, &[], false)), ("id".into(), "k=y".into(), None));
        }
        assert!(resolve(&operator, &[], false).unwrap().endpoint.contains("eu-west-1"));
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

    #[test]
    fn half_an_identity_does_not_fall_back_to_the_metadata_service() {
        for (given, lacking) in [(WEB_TOKEN_FILE, ROLE), (POD_URL, POD_TOKEN_FILE)] {
            let error = resolve(&[], &[(given, "http://127.0.0.1:1")], true).err().unwrap();
            assert!(error.to_string().contains(lacking), "{error}");
        }
    }
}
