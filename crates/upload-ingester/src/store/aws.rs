//! The `aws` store: one Secrets Manager secret per RemoteSecret, named `<instance>/<namespace>/<name>`.
//!
//! The service has no check-and-set, so a write adds a version under a label of ours and then moves
//! `AWSCURRENT` to it from the version that was read, which fails if somebody else was first.
//!
//! A name that waits for deletion can be reused only by restoring it. So deleting labels the current
//! version first, and a version with that label reads as absent however the reuse is interrupted.

mod client;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use clap::Args;
use common::http::Http;
use common::secret::Data;
use common::{Key, Problem, lock, text};
use tokio::time::{Instant, sleep};

use super::layout::{self, AwsValue, Layout};
use super::{Call, Store, Stored};
use client::{CURRENT, Client, Fault, Found};

/// The label under which a version is added. It stays on the newest one.
const STAGED: &str = "QUINTET_STAGED";
/// The label of the version that was current at the last deletion. It also keeps AWS from pruning it.
const DELETED: &str = "QUINTET_DELETED";
/// Stands for the version of a secret that waits for deletion. Real ones are at least 32 long.
const WAITING: &str = "waiting";
/// Reads are eventually consistent: for this long, one that still shows what we replaced is repeated.
const MAX_LAG: Duration = Duration::from_secs(10);

/// Flags of the `aws` store. Region, credentials and endpoint come from the SDK's usual sources.
#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "AWS store")]
pub struct AwsArgs {
    /// The first part of each secret's name; empty for none [default: spi-1]
    #[arg(long, value_name = "ID", value_parser = instance_id)]
    pub instance_id: Option<String>,
}

/// A name has room for 512 characters, of which a namespace and an object's name may take 318.
fn instance_id(text: &str) -> Result<String, String> {
    if text.len() <= 190 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_+=.@-".contains(&byte)) {
        return Ok(text.to_owned());
    }
    Err("use up to 190 letters, digits and /_+=.@-".to_owned())
}

/// The store.
pub struct SecretsManager {
    client: Client,
    prefix: String,
    layout: Layout,
    purge: bool,
    /// The versions that recent writes replaced, and when.
    replaced: Mutex<HashMap<Key, (Option<String>, Instant)>>,
}

impl Store for SecretsManager {
    fn read<'a>(&'a self, key: &'a Key) -> Call<'a, Stored> {
        Box::pin(async move {
            loop {
                let stored = self.read_once(&self.name(key)).await?;
                let lags = |(old, at): &(Option<String>, Instant)| *old == stored.version && at.elapsed() < MAX_LAG;
                if !lock(&self.replaced).get(key).is_some_and(lags) {
                    return Ok(stored);
                }
                sleep(MAX_LAG / 20).await;
            }
        })
    }

    fn write<'a>(&'a self, key: &'a Key, data: &'a Data, read: &'a Stored, upload: &'a str) -> Call<'a, ()> {
        Box::pin(async move {
            let (name, value) = (self.name(key), layout::to_aws(key, data, self.layout)?);
            let result = match read.version.as_deref() {
                None => self.create(key, &name, &value, upload).await,
                Some(WAITING) => self.reuse(&name, &value, upload).await,
                Some(old) => self.replace(&name, &value, upload, old).await,
            };
            match result {
                Ok(()) => {
                    let mut replaced = lock(&self.replaced);
                    replaced.retain(|_, (_, at)| at.elapsed() < MAX_LAG);
                    replaced.insert(key.clone(), (read.version.clone(), Instant::now()));
                    Ok(())
                }
                // AWS has no code of its own for a lost race.
                Err(problem)
                    if Fault::of(&problem) == Some(Fault::Refused)
                        && self.read_once(&name).await?.version != read.version =>
                {
                    Err(changed(&name))
                }
                Err(problem) => Err(problem),
            }
        })
    }

    fn delete<'a>(&'a self, key: &'a Key) -> Call<'a, ()> {
        Box::pin(async move {
            let name = self.name(key);
            lock(&self.replaced).remove(key);
            if !self.purge {
                let Some(secret) = self.client.describe(&name).await?.filter(|secret| !secret.waits_for_deletion)
                else {
                    return Ok(());
                };
                let labelled = secret.version(DELETED);
                if let Some(current) = secret.version(CURRENT).filter(|&current| Some(current) != labelled) {
                    self.client.move_label(&name, DELETED, labelled, current).await?;
                }
            }
            self.client.delete(&name, self.purge).await
        })
    }
}

impl SecretsManager {
    pub fn new(http: Http, args: &AwsArgs, layout: Layout, purge: bool) -> Self {
        let prefix = match args.instance_id.as_deref().unwrap_or("spi-1") {
            "" => String::new(),
            id => format!("{id}/"),
        };
        Self { client: Client::new(http), prefix, layout, purge, replaced: Mutex::default() }
    }

    fn name(&self, key: &Key) -> String {
        format!("{}{key}", self.prefix)
    }

    async fn read_once(&self, name: &str) -> Result<Stored, Problem> {
        match self.client.get(name).await? {
            Found::Nothing => Ok(Stored::default()),
            Found::WaitingForDeletion => Ok(Stored { data: None, version: Some(WAITING.to_owned()) }),
            Found::Version { id, labels, value } => {
                let data = (!labels.iter().any(|label| label == DELETED)).then(|| layout::from_aws(&value)).transpose();
                let data = data.map_err(|cause| layout::unreadable(&format!("{name} in Secrets Manager"), &cause))?;
                Ok(Stored { data: data.map(Into::into), version: Some(id) })
            }
        }
    }

    async fn create(&self, key: &Key, name: &str, value: &AwsValue, upload: &str) -> Result<(), Problem> {
        let id = &version_id(upload, "", value);
        if self.client.create(key, name, value, id).await? {
            return Ok(());
        }
        // An admin may have made it without a value, to choose its KMS key. A first version becomes
        // current by itself, and any other means that we lost a race.
        let labels = self.client.add_version(name, value, id, STAGED).await?;
        if labels.iter().any(|label| label == CURRENT) { Ok(()) } else { Err(changed(name)) }
    }

    async fn replace(&self, name: &str, value: &AwsValue, upload: &str, old: &str) -> Result<(), Problem> {
        let id = &version_id(upload, old, value);
        self.client.add_version(name, value, id, STAGED).await?;
        self.client.move_label(name, CURRENT, Some(old), id).await
    }

    async fn reuse(&self, name: &str, value: &AwsValue, upload: &str) -> Result<(), Problem> {
        let secret = self.client.describe(name).await?;
        let secret = secret.filter(|secret| secret.waits_for_deletion).ok_or_else(|| changed(name))?;
        match secret.version(CURRENT) {
            Some(old) if secret.version(DELETED) == Some(old) => {
                self.client.restore(name).await?;
                self.replace(name, value, upload, old).await
            }
            // Restoring it would bring back data that somebody else meant to be gone.
            _ => {
                let fix = "if that lasts, have an admin restore it or delete it without recovery";
                let message = format!("{name} in Secrets Manager is still being deleted; {fix}");
                Err(Problem::retry("PendingDeletion", message))
            }
        }
    }
}

fn changed(name: &str) -> Problem {
    Problem::stale(format_args!("{name} in Secrets Manager"))
}

/// The idempotency token, which becomes the version's ID. AWS ignores a repeat and refuses the same
/// token with another value, so it covers all that decides the value. The value itself stays out:
/// the ID is no secret, and returning to earlier data must make a new version.
fn version_id(upload: &str, replaces: &str, value: &AwsValue) -> String {
    let is_plain = matches!(value, AwsValue::Text(_));
    text::sha256_hex(format!("{upload} {replaces} {is_plain}").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_versions_id_follows_the_upload_and_what_it_replaces_but_not_the_values() {
        let id = |upload, replaces, value| version_id(upload, replaces, &value);
        let text = |value: &str| AwsValue::Text(value.to_owned());
        let first = id("u1", "", text("a"));
        assert_eq!((first.len(), &first), (64, &id("u1", "", text("b"))));
        for other in [id("u2", "", text("a")), id("u1", "v", text("a")), id("u1", "", AwsValue::Binary(vec![]))] {
            assert_ne!(first, other);
        }
    }

    #[test]
    fn an_instance_id_leaves_room_for_the_longest_name() {
        assert!(instance_id("").is_ok() && instance_id(&"a".repeat(190)).is_ok());
        assert!(instance_id(&"a".repeat(191)).is_err() && instance_id("arn:aws").is_err());
    }
}
