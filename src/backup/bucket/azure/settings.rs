//! How Azure Blob Storage is reached: the `AZURE_*` variables, and etcd-operator's secret.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use object_store::azure::{AzureAccessKey, AzureConfigKey as Key, MicrosoftAzureBuilder, split_sas};
use url::Url;

use super::super::access::{Access, Layer, Layers, Vocabulary, is_name};
use crate::problem::Problem;
use crate::spec::Provider;

const ACCOUNT: [&str; 2] = ["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"];
const KEY: [&str; 2] = ["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"];
const SAS: &str = "AZURE_STORAGE_SAS_TOKEN";
const CONNECTION: &str = "AZURE_STORAGE_CONNECTION_STRING";
const ENDPOINT: [&str; 2] = ["AZURE_STORAGE_SERVICE_ENDPOINT", "AZURE_STORAGE_ENDPOINT"];
const CLIENT: &str = "AZURE_CLIENT_ID";
const CLIENT_SECRET: &str = "AZURE_CLIENT_SECRET";
const TENANT: &str = "AZURE_TENANT_ID";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
/// The key of a secret that names one of [`CLOUDS`].
const CLOUD: &str = "cloud";
const SUFFIX: &str = "EndpointSuffix";
const CLOUDS: [(&str, &str); 3] = [
    ("AzurePublicCloud", "core.windows.net"),
    ("AzureChinaCloud", "core.chinacloudapi.cn"),
    ("AzureUSGovernmentCloud", "core.usgovcloudapi.net"),
];
/// The parts of a connection string, and the variables that they stand for.
const PARTS: [(&str, &str); 5] = [
    ("AccountName", ACCOUNT[0]),
    ("AccountKey", KEY[0]),
    ("SharedAccessSignature", SAS),
    ("BlobEndpoint", ENDPOINT[0]),
    (SUFFIX, SUFFIX),
];

pub const VOCABULARY: Vocabulary = Vocabulary {
    provider: Provider::Abs,
    secret_keys: &["storage-account", "storage-key", "sas-token", "connection-string", CLOUD],
    translate,
    credentials: &[KEY[0], KEY[1], SAS, CONNECTION, CLIENT_SECRET],
    endpoint: &ENDPOINT,
    ca_file: None,
    usual_variables: "AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY",
    usual_keys: "the keys storage-account and storage-key",
};

/// It has no `Debug`, because it holds a key.
pub struct Settings {
    /// With the credentials.
    pub builder: MicrosoftAzureBuilder,
    pub account: String,
    pub endpoint: String,
    pub authorities: Option<String>,
}

impl Settings {
    pub fn resolve(access: &Access) -> Result<Self> {
        let layers = access.layers(&VOCABULARY, None)?.expand(connection_string);
        let builder = match layers.credentials() {
            Some(keys) => with_keys(keys, &layers)?,
            None => with_identity(&layers)?,
        };
        let endpoint = layers.endpoint()?;
        let account = layers.credentials().and_then(|keys| keys.first(&ACCOUNT)).or(layers.first(&ACCOUNT));
        let Some(account) = account.map(Into::into).or_else(|| account_at(endpoint.as_deref()?)) else {
            let fix = format!("set {}, backup.abs.endpoint, or the secret's key storage-account", ACCOUNT[0]);
            bail!(Problem::new("no storage account is named for Azure Blob Storage", fix));
        };
        // It is not repeated, since the key may have taken its place.
        ensure!(is_name(&account), "the storage account's name holds a character that no such name has");
        let endpoint = endpoint.map_or_else(|| azures_endpoint(&account, &layers), Ok)?;
        Ok(Self { builder, account, endpoint, authorities: layers.authorities()? })
    }
}

fn with_keys(keys: &Layer, layers: &Layers) -> Result<MicrosoftAzureBuilder> {
    let builder = MicrosoftAzureBuilder::new();
    let garbled =
        |what| Problem::new(format!("the {what} for Azure Blob Storage is garbled"), "copy it again");
    if let Some(key) = keys.token(&KEY)? {
        AzureAccessKey::try_new(key).map_err(|_| garbled("key"))?;
        Ok(builder.with_access_key(key))
    } else if let Some(token) = keys.token(&[SAS])? {
        let pairs = split_sas(token).ok().filter(|pairs| pairs.iter().any(|(name, _)| name == "sig"));
        Ok(builder.with_sas_authorization(pairs.ok_or_else(|| garbled("SAS token"))?))
    } else if let Some(secret) = keys.first(&[CLIENT_SECRET]) {
        Ok(as_application(layers, CLIENT_SECRET)?.with_client_secret(secret))
    } else {
        Err(anyhow!("the connection string has neither an AccountKey nor a SharedAccessSignature"))
    }
}

fn with_identity(layers: &Layers) -> Result<MicrosoftAzureBuilder> {
    if let Some(file) = layers.first(&[TOKEN_FILE]) {
        return Ok(as_application(layers, TOKEN_FILE)?.with_federated_token_file(file));
    }
    layers.require_workload_identity()?;
    let url = layers.url(&["AZURE_MSI_ENDPOINT", "IDENTITY_ENDPOINT"])?;
    let builder =
        url.into_iter().fold(MicrosoftAzureBuilder::new(), MicrosoftAzureBuilder::with_msi_endpoint);
    Ok(layers.first(&[CLIENT]).into_iter().fold(builder, MicrosoftAzureBuilder::with_client_id))
}

/// object_store takes an application that lacks a setting for a wish to use the metadata service.
fn as_application(layers: &Layers, proof: &str) -> Result<MicrosoftAzureBuilder> {
    let (client, tenant) = (layers.beside(proof, CLIENT)?, layers.beside(proof, TENANT)?);
    ensure!(is_name(tenant), "{TENANT} holds a character that no tenant's ID has");
    let builder = MicrosoftAzureBuilder::new().with_client_id(client).with_tenant_id(tenant);
    let authority = layers.url(&["AZURE_AUTHORITY_HOST"])?;
    Ok(authority.into_iter().fold(builder, |builder, url| builder.with_config(Key::AuthorityHost, url)))
}

fn azures_endpoint(account: &str, layers: &Layers) -> Result<String> {
    let cloud = layers.first(&[CLOUD]).unwrap_or(CLOUDS[0].0);
    let known = CLOUDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(cloud)).map(|(_, suffix)| *suffix);
    let unknown =
        || Problem::new("the cloud that is named for Azure is not known", "set backup.abs.endpoint");
    let suffix = layers.first(&[SUFFIX]).or(known).filter(|it| is_name(it)).ok_or_else(unknown)?;
    Ok(format!("https://{account}.blob.{suffix}"))
}

/// An emulator has the account in its URL's path, and Azure at the start of its host name.
fn account_at(endpoint: &str) -> Option<String> {
    let url = Url::parse(endpoint).ok()?;
    let in_path = url.path_segments()?.find(|segment| !segment.is_empty());
    in_path.or_else(|| Some(url.domain()?.split_once('.')?.0)).map(Into::into)
}

fn connection_string(layer: &Layer) -> Layer {
    Layer::of(layer.first(&[CONNECTION]).unwrap_or_default().split(';').filter_map(|part| {
        let (name, value) = part.split_once('=')?;
        Some((PARTS.iter().find(|(part, _)| part.eq_ignore_ascii_case(name.trim()))?.1, value))
    }))
}

fn translate(key: &str, _: &Path, text: &str) -> Vec<(String, String)> {
    let name = match key {
        "storage-account" => ACCOUNT[0],
        "storage-key" => KEY[0],
        "sas-token" => SAS,
        "connection-string" => CONNECTION,
        _ => key,
    };
    vec![(name.into(), text.into())]
}

#[cfg(test)]
mod tests {
    use super::super::super::access::tests::{Pairs, with_access};
    use super::*;

    fn resolve(files: Pairs, variables: Pairs) -> Result<Settings> {
        with_access("az", files, variables, false, Settings::resolve)
    }

    #[test]
    fn the_account_and_the_endpoint_follow_from_each_other() {
        let found = |files, variables| resolve(files, variables).map(|it| [it.account, it.endpoint]).unwrap();
        let operator = [("storage-account", "a\n"), ("storage-key", "a2V5"), (CLOUD, "AzureChinaCloud")];
        assert_eq!(found(&operator, &[(ACCOUNT[0], "b")]), ["a", "https://a.blob.core.chinacloudapi.cn"]);
        let portal =
            "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=aw==;EndpointSuffix=core.windows.net";
        assert_eq!(found(&[], &[(CONNECTION, portal)]), ["a", "https://a.blob.core.windows.net"]);
        assert_eq!(account_at("https://a.blob.core.windows.net").unwrap(), "a");
        assert_eq!(account_at("http://127.0.0.1:10000/a").unwrap(), "a");
    }

    #[test]
    fn what_is_missing_or_garbled_is_named_and_not_shown() {
        let cases: [(Pairs, &str); 6] = [
            (&[(KEY[0], "a2V5")], "no storage account"),
            (&[(KEY[0], "hunter!")], "key for Azure Blob Storage is garbled"),
            (&[(SAS, "hunter=2")], "SAS token for Azure Blob Storage is garbled"),
            (&[(CONNECTION, "hunter")], "neither an AccountKey"),
            (&[(CLIENT_SECRET, "hunter"), (CLIENT, "c")], TENANT),
            (&[(TOKEN_FILE, "/token")], CLIENT),
        ];
        for (variables, words) in cases {
            let error = format!("{:#}", resolve(&[], variables).err().unwrap());
            assert!(error.contains(words) && !error.contains("hunter"), "{error}");
        }
    }
}
