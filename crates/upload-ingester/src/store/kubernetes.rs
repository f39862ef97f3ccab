//! The `kubernetes` store: one Secret per RemoteSecret, in the controller's own namespace.
//!
//! Deleting first saves a copy under another name, so a reused name neither sees nor overwrites
//! the old data. The copy is erased after thirty days.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use common::secret::{self, Data, Mark, Origin, Owner, Parts, Step, Written};
use common::{Key, Problem, Process, list, text};
use futures::future::LocalBoxFuture;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta};
use serde_json::{Map, Value, json};

use super::{Call, Refusal, Store, Stored};
use crate::api::Strings;

/// The owner's kind in an entry's mark. It differs from a delivered Secret's, so neither passes for the other.
const OWNER_KIND: &str = "RemoteSecretData";
/// The label of the copy that deleting leaves.
const DELETED_LABEL: &str = "quintet.dev/deleted";
/// When that copy may be erased.
const ERASE_AFTER: &str = "quintet.dev/erase-after";
/// Which upload wrote an entry last.
const UPLOAD: &str = "quintet.dev/upload";
const RECOVERY_WINDOW: Duration = Duration::from_secs(30 * 24 * 3600);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

/// The store.
pub struct Secrets {
    client: kube::Client,
    namespace: String,
    labels: Strings,
    purge: bool,
}

impl Store for Secrets {
    fn read<'a>(&'a self, key: &'a Key) -> Call<'a, Stored> {
        Box::pin(async move {
            let Some(entry) = self.get(key).await? else { return Ok(Stored::default()) };
            let data: Data = entry.data.into_iter().flatten().map(|(name, value)| (name, value.0)).collect();
            Ok(Stored { data: Some(data.into()), version: entry.metadata.resource_version })
        })
    }

    fn write<'a>(&'a self, key: &'a Key, data: &'a Data, read: &'a Stored, upload: &'a str) -> Call<'a, ()> {
        Box::pin(async move {
            let size: usize = data.values().map(Vec::len).sum();
            if size > secret::MAX_SIZE {
                let message = format!("the data of {key} would be {size} bytes, over the limit of 1 MiB; upload less");
                return Err(Problem::await_edit(Refusal::TooLarge.word(), message));
            }
            let place = self.place(key);
            let values: BTreeMap<_, _> =
                data.iter().map(|(name, value)| (name.clone(), ByteString(value.clone()))).collect();
            let step = match &read.version {
                None => {
                    let mut metadata = self.marked(&place, key);
                    metadata.annotations.get_or_insert_default().insert(UPLOAD.to_owned(), upload.to_owned());
                    creation(metadata, Some(values))
                }
                Some(version) => {
                    let old = read.data.iter().flat_map(|data| data.keys());
                    let mut changes: Map<_, _> = old.map(|name| (name.clone(), Value::Null)).collect();
                    changes.extend(values.into_iter().map(|(name, value)| (name, json!(value))));
                    let metadata =
                        json!({"resourceVersion": version, "labels": self.labels, "annotations": {UPLOAD: upload}});
                    Step::Patch(json!({"metadata": metadata, "data": changes}))
                }
            };
            self.save(&place, step).await
        })
    }

    fn delete<'a>(&'a self, key: &'a Key) -> Call<'a, ()> {
        Box::pin(async move {
            let Some(entry) = self.get(key).await? else { return Ok(()) };
            let place = self.place(key);
            if !self.purge {
                // The name follows from the entry's version, so a repeat finds its own copy.
                let state = format!("{:?}{:?}", entry.metadata.uid, entry.metadata.resource_version);
                let name = format!("{}-deleted-{}", place.name, &text::sha256_hex(state.as_bytes())[..8]);
                let copy = Key::new(&self.namespace, name);
                let mut metadata = self.marked(&copy, key);
                metadata.labels.get_or_insert_default().insert(DELETED_LABEL.to_owned(), "true".to_owned());
                let until = common::status::whole_seconds(Timestamp::now() + RECOVERY_WINDOW);
                metadata.annotations.get_or_insert_default().insert(ERASE_AFTER.to_owned(), until.to_string());
                match self.save(&copy, creation(metadata, entry.data)).await {
                    Err(problem) if problem.is_stale() && secret::get(&self.client, &copy).await?.is_some() => {}
                    result => result?,
                }
            }
            secret::write(&self.client, &place, Step::Delete(Box::new(entry.metadata))).await.map(drop)
        })
    }

    fn creates_unread(&self) -> bool {
        true
    }

    /// Erases the copies of deleted data as they come due.
    fn maintain(&self) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async {
            loop {
                if let Err(problem) = self.erase_due().await {
                    tracing::warn!(reason = problem.reason, "{problem}");
                }
                tokio::time::sleep(EXPIRY_INTERVAL).await;
            }
        })
    }
}

impl Secrets {
    pub fn new(process: &Process, labels: Strings, purge: bool) -> Self {
        Self { client: process.client.clone(), namespace: process.namespace.to_string(), labels, purge }
    }

    async fn erase_due(&self) -> Result<(), Problem> {
        let selector = format!("{}={OWNER_KIND},{DELETED_LABEL}", secret::OWNER_LABEL);
        let (params, mut due) = (ListParams::default().labels(&selector).limit(50), Vec::new());
        let keep = |copy: PartialObjectMeta<Secret>| due.extend(Some(copy.metadata).filter(is_due));
        list::each(&self.client, Some(&self.namespace), params, keep).await.map_err(|error| {
            Problem::kube(format_args!("list the deleted data in namespace {}", self.namespace), &error)
        })?;
        for copy in due {
            let key = Key::of(&copy);
            secret::write(&self.client, &key, Step::Delete(Box::new(copy))).await?;
            tracing::info!(target: common::log::AUDIT, object = %key, action = "erase", "erased deleted data");
        }
        Ok(())
    }

    /// The Secret that holds the data of `key`.
    fn place(&self, key: &Key) -> Key {
        Key::new(&self.namespace, format!("data-{}", &text::sha256_hex(key.to_string().as_bytes())[..40]))
    }

    /// The mark is not bound to the name, so that a copy can be put back under the entry's.
    fn marked(&self, place: &Key, key: &Key) -> ObjectMeta {
        let (mut labels, mut annotations) = (self.labels.clone(), Strings::new());
        Mark { owner: owner(key), origin: Origin::Created, parts: Parts::default() }
            .stamp(&mut labels, &mut annotations);
        ObjectMeta {
            namespace: Some(place.namespace.clone()),
            name: Some(place.name.clone()),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        }
    }

    async fn get(&self, key: &Key) -> Result<Option<Secret>, Problem> {
        let place = self.place(key);
        let entry = secret::get(&self.client, &place).await?;
        let is_ours = |entry: &Secret| Mark::of(&entry.metadata).is_some_and(|mark| mark.owner == owner(key));
        if entry.as_ref().is_none_or(is_ours) {
            return Ok(entry);
        }
        let message = format!("Secret {place} is not marked as the stored data of {key}; have an admin delete it");
        Err(Problem::retry("Conflict", message))
    }

    async fn save(&self, place: &Key, step: Step) -> Result<(), Problem> {
        match secret::write(&self.client, place, step).await? {
            Written::NamespaceTerminating => Err(Problem::retry(
                "StoreUnavailable",
                format!("the store's namespace {} is being deleted; install the controller again", self.namespace),
            )),
            _ => Ok(()),
        }
    }
}

fn owner(key: &Key) -> Owner {
    Owner::new(OWNER_KIND, key.clone())
}

fn creation(metadata: ObjectMeta, data: Option<BTreeMap<String, ByteString>>) -> Step {
    Step::Create { secret: Box::new(Secret { metadata, data, ..Secret::default() }), by_name: false }
}

/// A copy without a readable date is kept.
fn is_due(copy: &ObjectMeta) -> bool {
    let until = crate::names::annotation(copy, ERASE_AFTER).and_then(|until| until.parse::<Timestamp>().ok());
    until.is_some_and(|until| until <= Timestamp::now())
}
