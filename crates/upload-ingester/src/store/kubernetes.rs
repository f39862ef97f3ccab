//! The `kubernetes` store: one Secret per RemoteSecret, in the controller's own namespace.
//!
//! Replacing or deleting first saves a copy under another name, so a reused name neither sees nor
//! overwrites deleted data. A copy is erased after thirty days, or when its namespace's budget is spent.

mod copies;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use common::ahead::{Ahead, Shelf};
use common::secret::{self, Data, Mark, Origin, Parts, Step, Written};
use common::{Key, Problem, Process, retry, text};
use futures::future::LocalBoxFuture;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::core::{Request, Resource};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Call, Refusal, Store, Stored, Write};
use crate::api::Strings;
use crate::names::REVISION;
use copies::{Copies, DELETED, ERASE_AFTER, REPLACED, SIZE, values};

/// Which upload wrote an entry last.
const UPLOAD: &str = "quintet.dev/upload";
const DEFAULT_BUDGET: u64 = 16 << 20;
const RECOVERY_WINDOW: Duration = Duration::from_secs(30 * 24 * 3600);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// The store.
pub struct Secrets {
    client: kube::Client,
    namespace: String,
    labels: Strings,
    keep: u64,
    copies: Copies,
    ahead: Ahead<Key>,
    /// Brings the upkeep forward.
    untidy: Notify,
}

impl Store for Secrets {
    fn read<'a>(&'a self, key: &'a Key, _: u64) -> Call<'a, Stored> {
        Box::pin(async move {
            let Some(entry) = self.get(key, &copies::entry_name(key)).await? else {
                let is_recoverable = self.copies.of(key).await?.iter().any(|copy| copy.is_deleted);
                return Ok(Stored { is_recoverable, ..Stored::default() });
            };
            Ok(Stored {
                revision: copies::revision(&entry.metadata),
                written_by: secret::annotation(&entry, UPLOAD).map(str::to_owned),
                version: entry.metadata.resource_version.clone(),
                data: Some(values(entry).into()),
                ..Stored::default()
            })
        })
    }

    fn read_replaced<'a>(&'a self, key: &'a Key, _: &'a Stored, revision: u64) -> Call<'a, Option<Data>> {
        Box::pin(async move {
            let mut copies = self.copies.of(key).await?.into_iter();
            let Some(copy) = copies.find(|it| !it.is_deleted && it.revision == revision) else { return Ok(None) };
            Ok(self.get(key, &copy.name).await?.filter(|it| copies::revision(&it.metadata) == revision).map(values))
        })
    }

    fn write<'a>(&'a self, key: &'a Key, new: &'a Write, read: &'a Stored) -> Call<'a, ()> {
        Box::pin(async move {
            let size: usize = new.data.values().map(Vec::len).sum();
            if size > secret::MAX_SIZE {
                let message = format!("the data of {key} would be {size} bytes, over the limit of 1 MiB; upload less");
                return Err(Problem::await_edit(Refusal::TooLarge.word(), message));
            }
            // The copies take turns, so that one request saves the newest and drops the oldest. There is one more
            // than can be restored, or restoring the oldest would overwrite it before that is safe.
            if let Some(old) = read.data.as_ref().filter(|_| self.keep > 0) {
                let name = copies::replaced_name(key, read.revision % (self.keep + 1));
                self.save_copy(key, &name, REPLACED, read.revision, old).await?;
            }
            let mut metadata = self.metadata(key, &copies::entry_name(key), new.revision);
            metadata.annotations.get_or_insert_default().insert(UPLOAD.to_owned(), new.id.clone());
            metadata.resource_version.clone_from(&read.version);
            match &read.data {
                None => drop(self.create(metadata, &new.data).await?),
                Some(old) => {
                    let removed = old.keys().map(|name| (name.clone(), None));
                    let data: BTreeMap<_, _> =
                        removed.chain(encoded(&new.data).map(|(name, it)| (name, Some(it)))).collect();
                    let (place, patch) = (Key::of(&metadata), json!({"metadata": metadata, "data": data}));
                    drop(data);
                    self.change_entry(&place, Step::Patch(patch)).await?;
                }
            }
            // The rest are those of deleted data whose name is reused, or of a higher --keep-revisions.
            let kept = new.revision.saturating_sub(self.keep + 1)..new.revision;
            self.tidy(key, |revision| !kept.contains(&revision)).await;
            Ok(())
        })
    }

    fn delete<'a>(&'a self, key: &'a Key, purge: bool) -> Call<'a, ()> {
        Box::pin(async move {
            if purge {
                self.copies.erase_replaced(key, |_| true).await?;
            }
            let Some(entry) = self.get(key, &copies::entry_name(key)).await? else { return Ok(()) };
            let metadata = entry.metadata.clone();
            if !purge {
                // The name follows from the entry's version, so a repeat finds its own copy.
                let state = text::sha256_hex(format!("{:?}{:?}", metadata.uid, metadata.resource_version).as_bytes());
                let name = copies::deleted_name(key, &state[..8]);
                self.save_copy(key, &name, DELETED, copies::revision(&metadata), &values(entry)).await?;
            }
            self.change_entry(&Key::of(&metadata), Step::Delete(Box::new(metadata))).await?;
            self.tidy(key, |_| false).await;
            Ok(())
        })
    }

    fn creates_unread(&self) -> bool {
        true
    }

    fn shelf(&self, key: &Key) -> Option<(Shelf, Key)> {
        let shelf = Shelf::Owned(copies::OWNER_KIND, Some(self.namespace.clone()));
        Some((shelf, Key::new(&self.namespace, copies::entry_name(key))))
    }

    fn maintain(&self) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async {
            self.copies.begin_term().await;
            let (mut failures, mut relist) = (0, false);
            loop {
                if let Err(problem) = self.copies.upkeep(relist).await {
                    tracing::warn!(reason = problem.reason, "{problem}");
                    (failures, relist) = (failures + 1, false);
                    tokio::time::sleep(retry::backoff(failures)).await;
                } else {
                    (failures, relist) = (0, timeout(UPKEEP_INTERVAL, self.untidy.notified()).await.is_err());
                }
            }
        })
    }
}

impl Secrets {
    pub fn new(process: &Process, labels: Strings, keep: u64, budget: Option<u64>, ahead: Ahead<Key>) -> Self {
        let copies = Copies::new(process, budget.unwrap_or(DEFAULT_BUDGET));
        let (client, namespace) = (process.client.clone(), process.namespace.to_string());
        Self { client, namespace, labels, keep, copies, ahead, untidy: Notify::new() }
    }

    /// A change whose reply is lost is not made again, so the copy that was saved for it is left to the upkeep.
    async fn change_entry(&self, place: &Key, step: Step) -> Result<(), Problem> {
        let written = secret::write(&self.client, place, step).await;
        written.map(drop).inspect_err(|_| self.untidy.notify_one())
    }

    /// Erases the replaced revisions that are `unwanted`, and what is over the budget. A failure is not the
    /// write's, which has happened, and is left to the upkeep.
    async fn tidy(&self, key: &Key, unwanted: impl Fn(u64) -> bool) {
        if self.copies.erase_replaced(key, unwanted).await.and(self.copies.evict(&key.namespace).await).is_err() {
            self.untidy.notify_one();
        }
    }

    async fn get(&self, key: &Key, name: &str) -> Result<Option<Secret>, Problem> {
        let place = Key::new(&self.namespace, name);
        let entry = match self.ahead.take(key, &place) {
            None => secret::get(&self.client, &place).await?,
            listed => listed,
        };
        if entry.as_ref().is_none_or(|it| Mark::of(&it.metadata).is_some_and(|mark| mark.owner == copies::owner(key))) {
            return Ok(entry);
        }
        let message = format!("Secret {place} is not marked as the stored data of {key}; have an admin delete it");
        Err(Problem::retry("Conflict", message))
    }

    /// The mark is not bound to the name, so that a copy can be put back under the entry's.
    fn metadata(&self, key: &Key, name: &str, revision: u64) -> ObjectMeta {
        let (mut labels, mut annotations) = (self.labels.clone(), [(REVISION.to_owned(), revision.to_string())].into());
        let mark = Mark { owner: copies::owner(key), origin: Origin::Created, parts: Parts::default() };
        mark.stamp(&mut labels, &mut annotations);
        let (namespace, name) = (Some(self.namespace.clone()), Some(name.to_owned()));
        ObjectMeta { namespace, name, labels: Some(labels), annotations: Some(annotations), ..ObjectMeta::default() }
    }

    async fn save_copy(&self, key: &Key, name: &str, label: &str, revision: u64, data: &Data) -> Result<(), Problem> {
        let mut metadata = self.metadata(key, name, revision);
        metadata.labels.get_or_insert_default().insert(label.to_owned(), "true".to_owned());
        let until = common::status::whole_seconds(Timestamp::now() + RECOVERY_WINDOW).to_string();
        let notes = [(ERASE_AFTER.to_owned(), until), (SIZE.to_owned(), copies::size(data).to_string())];
        metadata.annotations.get_or_insert_default().extend(notes);
        let known = self.copies.of(key).await?.into_iter().find(|copy| copy.name == name);
        metadata.resource_version = known.map(|copy| copy.version.to_string());
        let saved = match self.save(metadata.clone(), data).await {
            // A reply was lost, or an admin has touched the copy.
            Err(problem) if problem.is_stale() => {
                metadata.resource_version = self.get(key, name).await?.and_then(|it| it.metadata.resource_version);
                self.save(metadata, data).await
            }
            saved => saved,
        };
        saved.map(|saved| self.copies.record(&saved))
    }

    /// Creates a copy or, if `metadata` has a version, overwrites that one, whose keys are not known.
    async fn save(&self, metadata: ObjectMeta, data: &Data) -> Result<ObjectMeta, Problem> {
        if metadata.resource_version.is_none() {
            return self.create(metadata, data).await;
        }
        let place = Key::of(&metadata);
        let patch = Patch::Merge(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
            {"op": "add", "path": "/metadata/labels", "value": metadata.labels},
            {"op": "add", "path": "/metadata/annotations", "value": metadata.annotations},
            {"op": "add", "path": "/data", "value": encoded(data).collect::<BTreeMap<_, _>>()},
        ]));
        let send = async move {
            let requests = Request::new(Secret::url_path(&(), Some(&self.namespace)));
            let request =
                requests.patch_metadata(metadata.name.as_deref().unwrap_or_default(), &PatchParams::default(), &patch);
            drop(patch);
            let mut request = request.map_err(kube::Error::BuildRequest)?;
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
            self.client.request::<PartialObjectMeta<Secret>>(request).await
        };
        send.await
            .map(|it| it.metadata)
            .map_err(|error| Problem::kube_write(format_args!("update Secret {place}"), &error))
    }

    async fn create(&self, metadata: ObjectMeta, data: &Data) -> Result<ObjectMeta, Problem> {
        let place = Key::of(&metadata);
        let secret = Box::new(Secret { metadata, data: Some(encoded(data).collect()), ..Secret::default() });
        match secret::write(&self.client, &place, Step::Create { secret, by_name: false }).await? {
            Written::Saved(saved) => Ok(saved.metadata),
            _ => Err(Problem::retry(
                "StoreUnavailable",
                format!("the store's namespace {} is being deleted; install the controller again", self.namespace),
            )),
        }
    }
}

fn encoded(data: &Data) -> impl Iterator<Item = (String, ByteString)> {
    data.iter().map(|(name, value)| (name.clone(), ByteString(value.clone())))
}
