//! The three stores as an admin sees them.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use quintet_tests::services::moto::Moto;
use quintet_tests::services::relay::Relay;
use quintet_tests::services::vault::Vault;
use quintet_tests::{Controller, Object, Value, World, api, json};

use crate::docs;
use crate::tenant::Remote;

pub const REGION: &str = "eu-west-1";

pub enum Store {
    Kubernetes,
    Vault(Arc<Vault>),
    Aws(Arc<Moto>),
}

/// An entry's JSON object. In the encoded layout its values are base64.
#[derive(Debug, PartialEq)]
pub enum Entry {
    Plain(Value),
    Encoded(Value),
}

/// A Vault with no login yet.
pub async fn vault(world: &World) -> Arc<Vault> {
    let vault = world.keep(Vault::start(&world.planted, &docs::vault_policy(false)).await);
    world.count_as_writes(vault.relay.counter(|name| !name.starts_with("GET") && !name.contains("/auth/")));
    vault
}

/// An AWS account with no key yet.
pub async fn aws(world: &World) -> Arc<Moto> {
    let moto = world.keep(Moto::start(&world.planted).await);
    moto.allow_only(docs::iam_actions());
    world.count_as_writes(moto.relay.counter(|name| !matches!(name, "GetSecretValue" | "DescribeSecret" | "POST /")));
    moto
}

/// Starts the controller with the chart values of both objects.
pub async fn start(world: &World, mut values: Value, more: Value) -> Controller {
    values.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    world.start("upload-ingester", values).await
}

/// Starts the controller on `vault` with a token from a Secret.
pub async fn start_on_vault(world: &World, vault: &Vault, more: Value) -> Controller {
    start(world, vault_values(world, vault).await, more).await
}

async fn vault_values(world: &World, vault: &Vault) -> Value {
    let token = vault.new_token(json!({})).await;
    world.planted.add(&token);
    world.api.apply(&api::secret(&world.system, "vault", &[("token", token)])).await;
    json!({"store": "vault", "vaultHost": vault.url, "vaultAuthMethod": "token-file", "vaultTokenSecret": "vault"})
}

/// Puts a new key into the Secret `aws`, in a credentials file as Notepad saves it.
pub async fn new_credentials(world: &World, moto: &Moto) {
    let key = moto.new_key();
    let file =
        format!("\u{feff}[default]\r\naws_access_key_id = {}\r\naws_secret_access_key = {}\r\n", key.id, key.secret);
    world.api.apply(&api::secret(&world.system, "aws", &[("credentials", file)])).await;
}

/// Does what a kubelet does when a mounted Secret has changed, or a token has aged.
pub async fn sync_volumes(world: &World, controller: &Controller) {
    controller.launch().pod.as_ref().unwrap().sync_volumes(&world.api, &world.cluster.ca.pem()).await;
}

impl Store {
    pub async fn vault(world: &World) -> Self {
        Self::Vault(vault(world).await)
    }

    pub async fn aws(world: &World) -> Self {
        Self::Aws(aws(world).await)
    }

    /// Starts the controller on this store, with more chart values.
    pub async fn start(&self, world: &World, more: Value) -> Controller {
        start(world, self.values(world).await, more).await
    }

    /// The chart values that lead to it, with its credentials in place.
    pub async fn values(&self, world: &World) -> Value {
        match self {
            Self::Kubernetes => json!({"store": "kubernetes"}),
            Self::Vault(vault) => vault_values(world, vault).await,
            Self::Aws(moto) => {
                new_credentials(world, moto).await;
                json!({"store": "aws", "awsRegion": REGION, "awsEndpointUrl": moto.url, "awsCredentialsSecret": "aws"})
            }
        }
    }

    pub fn relay(&self) -> &Relay {
        match self {
            Self::Kubernetes => panic!("the kubernetes store has no relay"),
            Self::Vault(vault) => &vault.relay,
            Self::Aws(moto) => &moto.relay,
        }
    }

    /// The names of the calls that read an entry, and that make a new version of it current.
    pub fn calls(&self) -> (&'static str, &'static str) {
        match self {
            Self::Vault(_) => ("GET /v1/spi/data", "POST /v1/spi/data"),
            _ => ("GetSecretValue", "UpdateSecretVersionStage"),
        }
    }

    /// The largest text that fits under the key `k`.
    pub fn largest(&self) -> usize {
        match self {
            Self::Kubernetes => 1 << 20,
            Self::Vault(_) => 1_000_000 - r#"{"k":""}"#.len(),
            Self::Aws(_) => 65_536 - r#"{"k":""}"#.len(),
        }
    }

    /// Something that changes with each version of the entry, or null if the store has no trace of it.
    pub async fn versions(&self, world: &World, remote: &Remote<'_>) -> Value {
        match self {
            Self::Kubernetes => {
                let mut entries = world.api.list("Secret", &world.system).await;
                entries
                    .retain(|entry| entry["metadata"].to_string().contains(remote.name) && entry["type"] == "Opaque");
                let versions: Vec<_> = entries.iter().map(|entry| entry.text("/metadata/resourceVersion")).collect();
                if versions.is_empty() { Value::Null } else { json!(versions) }
            }
            Self::Vault(vault) => {
                vault.get(&format!("spi/metadata/{}", remote.key())).await.1["data"]["versions"].take()
            }
            Self::Aws(moto) => {
                let secret = call(moto, remote, "DescribeSecret", json!({})).await;
                secret.unwrap_or_default()["VersionIdsToStages"].take()
            }
        }
    }

    /// What another program reads from an outside store.
    pub async fn entry(&self, key: &str) -> Option<Entry> {
        let encoded = |text| Entry::Encoded(serde_json::from_slice(&STANDARD.decode(text).unwrap()).unwrap());
        match self {
            Self::Kubernetes => panic!("the kubernetes store has no layout"),
            Self::Vault(vault) => match vault.get(&format!("spi/data/{key}")).await.1["data"]["data"].take() {
                Value::Null => None,
                data => Some(data["bytes"].as_str().map_or_else(|| Entry::Plain(data.clone()), encoded)),
            },
            Self::Aws(moto) => {
                let input = json!({"SecretId": format!("spi-1/{key}"), "VersionStage": "AWSCURRENT"});
                let found = moto.secrets_manager(REGION, "GetSecretValue", &input).await.ok()?;
                let plain =
                    found["SecretString"].as_str().map(|text| Entry::Plain(serde_json::from_str(text).unwrap()));
                Some(plain.unwrap_or_else(|| encoded(found.text("/SecretBinary"))))
            }
        }
    }

    /// Writes to an outside store as another program would.
    pub async fn put(&self, key: &str, entry: &Entry) {
        match self {
            Self::Kubernetes => panic!("the kubernetes store has no layout"),
            Self::Vault(vault) => {
                let data = match entry {
                    Entry::Plain(data) => data.clone(),
                    Entry::Encoded(data) => json!({"bytes": api::encode(data.to_string())}),
                };
                let path = format!("spi/data/{key}");
                let version = vault.get(&path).await.1["data"]["metadata"]["version"].as_u64().unwrap_or(0);
                vault.post(&path, &json!({"options": {"cas": version}, "data": data})).await;
            }
            Self::Aws(moto) => {
                let mut input = match entry {
                    Entry::Plain(data) => json!({"SecretString": data.to_string()}),
                    Entry::Encoded(data) => json!({"SecretBinary": api::encode(data.to_string())}),
                };
                let name = format!("spi-1/{key}");
                let current = json!({"SecretId": name, "VersionStage": "AWSCURRENT"});
                let Ok(current) = moto.secrets_manager(REGION, "GetSecretValue", &current).await else {
                    input["Name"] = name.into();
                    moto.secrets_manager(REGION, "CreateSecret", &input).await.unwrap();
                    return;
                };
                // In two steps, since moto's one-step write loses track of a label that was moved.
                (input["SecretId"], input["VersionStages"]) = (json!(name), json!(["AWSPENDING"]));
                let added = moto.secrets_manager(REGION, "PutSecretValue", &input).await.unwrap();
                let input = json!({
                    "SecretId": name, "VersionStage": "AWSCURRENT",
                    "RemoveFromVersionId": current["VersionId"], "MoveToVersionId": added["VersionId"],
                });
                moto.secrets_manager(REGION, "UpdateSecretVersionStage", &input).await.unwrap();
            }
        }
    }
}

/// Calls Secrets Manager as an admin, about the secret of `remote`.
pub async fn call(moto: &Moto, remote: &Remote<'_>, operation: &str, mut input: Value) -> Result<Value, String> {
    input[if operation == "CreateSecret" { "Name" } else { "SecretId" }] = format!("spi-1/{}", remote.key()).into();
    moto.secrets_manager(REGION, operation, &input).await
}
