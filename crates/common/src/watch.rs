//! List-and-watch loops. They list in pages, store nothing, and list again after a stream that
//! broke or went silent.
//!
//! Watch Secrets as `PartialObjectMeta<Secret>`, so that no value arrives, and keep no more of the
//! metadata than is needed: `kubectl apply` copies values into an annotation. Watch custom
//! resources as `DeserializeGuard<K>`, so that one which cannot be decoded fails alone.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::Resource;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::guard::Streamed;
use crate::health::Gate;
use crate::{Fault, Key, Problem, Process, list, retry};

/// The server ends each watch after this many seconds. One that outlasts them has gone silent.
const STREAM_SECONDS: std::ops::RangeInclusive<u64> = 40..=55;
const SILENCE_MARGIN: Duration = Duration::from_secs(10);
/// Nothing works without its watches, so they back off less far than a pass does.
const MAX_WAIT: Duration = Duration::from_secs(15);
/// The longest that a list is put off after the one before it.
const MAX_REST: Duration = Duration::from_secs(45);

/// What a watch reports. A scope is a namespace, or `None` for the whole cluster.
pub enum Change<'a, K> {
    /// A list of this scope begins: at the start, and after a gap in which changes were missed.
    ListStarted(Option<&'a str>),
    /// An object from that list.
    Listed(K),
    /// The list is complete. Whatever it did not hold is gone.
    ListDone(Option<&'a str>),
    /// An object was created or changed.
    Applied(K),
    /// An object was deleted, or no longer matches the selector.
    Deleted(K),
}

/// A watch that has yet to be run. It holds readiness back from its creation until it has synced.
pub struct Watch<K> {
    client: kube::Client,
    scopes: Vec<(Option<String>, Gate)>,
    fields: Option<String>,
    labels: Option<String>,
    page: u32,
    trim: fn(K) -> K,
    refusals: Option<Arc<Notify>>,
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned> Watch<K> {
    /// Watches each of `namespaces`, or the whole cluster if there are none.
    pub fn new(process: &Process, namespaces: &[String]) -> Self {
        let mut scopes: Vec<_> = namespaces.iter().cloned().map(Some).collect();
        scopes.sort();
        scopes.dedup();
        if scopes.is_empty() {
            scopes.push(None);
        }
        let scopes = scopes.into_iter().map(|scope| {
            let gate = process.health.gate(Self::describe(scope.as_deref()));
            (scope, gate)
        });
        let client = process.client.clone();
        Self {
            client,
            scopes: scopes.collect(),
            fields: None,
            labels: None,
            page: list::FIRST_PAGE,
            trim: slim,
            refusals: None,
        }
    }

    /// Watches one object, in the form that a Role with `resourceNames` allows.
    pub fn named(process: &Process, key: &Key) -> Self {
        let namespace = Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty());
        Self::new(process, namespace.as_slice()).fields(format!("metadata.name={}", key.name))
    }

    /// Narrows the watch by a field selector.
    #[must_use]
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: Some(selector.into()), ..self }
    }

    /// Narrows the watch by a label selector.
    #[must_use]
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Starts a list with a page of another size than 50, for a kind whose objects are small.
    #[must_use]
    pub fn page_size(self, page: u32) -> Self {
        Self { page, ..self }
    }

    /// Reports objects with their `managedFields`.
    #[must_use]
    pub fn with_managed_fields(self) -> Self {
        Self { trim: |object| object, ..self }
    }

    /// Leaves readiness alone, for a controller that is of use without its cluster.
    #[must_use]
    pub fn optional(mut self) -> Self {
        for (_, gate) in &mut self.scopes {
            *gate = crate::health::Health::default().gate("");
        }
        self
    }

    /// Has each 403 told.
    pub(crate) fn telling(self, refusals: Option<Arc<Notify>>) -> Self {
        Self { refusals, ..self }
    }

    /// Reports changes for ever. Failures are logged with their fix and retried.
    pub async fn run(self, report: impl FnMut(Change<'_, K>)) -> Infallible {
        let report = RefCell::new(report);
        let report = |change: Change<'_, K>| report.borrow_mut()(change);
        let loops = self.scopes.iter().map(|(scope, gate)| self.follow(scope.as_deref(), gate, &report));
        futures::future::join_all(loops).await;
        std::future::pending().await
    }

    fn describe(scope: Option<&str>) -> String {
        format!("{} in {}", K::plural(&()), scope.unwrap_or("the cluster"))
    }

    async fn follow(&self, scope: Option<&str>, gate: &Gate, report: &dyn Fn(Change<'_, K>)) {
        let failures = Cell::new(0);
        let back_off = async |error: kube::Error| {
            gate.set(false);
            failures.set(failures.get() + 1);
            let problem = Problem::kube(format_args!("watch {}", Self::describe(scope)), &error);
            tracing::warn!(reason = problem.reason, "{problem}");
            if Fault::of(&problem) == Some(Fault::Forbidden) {
                self.refusals.iter().for_each(|refusals| refusals.notify_one());
            }
            sleep(retry::backoff(failures.get()).min(MAX_WAIT)).await;
        };
        loop {
            let began = Instant::now();
            let mut version = match self.list(scope, report).await {
                Ok(version) => version,
                Err(error) => {
                    back_off(error).await;
                    continue;
                }
            };
            // After a stream that broke, etcd may have been restored, and the server would resume from our
            // version without a word. Only a list tells. Streams fill the rest that keeps lists rare.
            let rested = Instant::now() + (began.elapsed() * 20).min(MAX_REST);
            let mut is_in_doubt = false;
            while !is_in_doubt || Instant::now() < rested {
                let started = Instant::now();
                let seconds =
                    if is_in_doubt { (rested - started).as_secs() + 1 } else { fastrand::u64(STREAM_SECONDS) };
                let length = Duration::from_secs(seconds);
                let ended =
                    timeout(length + SILENCE_MARGIN, self.stream(scope, &mut version, length, gate, report)).await;
                let took = started.elapsed();
                is_in_doubt |= !matches!(ended, Ok(Ok(()))) || !(length..length + SILENCE_MARGIN / 2).contains(&took);
                if took > MAX_WAIT {
                    failures.set(0);
                }
                // A stream that keeps ending at once must not become a busy loop.
                sleep_until(started + Duration::from_millis(500)).await;
                match ended {
                    // 410: our place has been compacted away. 504: it is ahead of a restored etcd.
                    Ok(Err(kube::Error::Api(status))) if matches!(status.code, 410 | 504) => break,
                    Ok(Err(error)) => back_off(error).await,
                    Ok(Ok(())) | Err(_) => {}
                }
            }
        }
    }

    async fn list(&self, scope: Option<&str>, report: &dyn Fn(Change<'_, K>)) -> kube::Result<String> {
        let params = ListParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            limit: Some(self.page),
            ..ListParams::default()
        };
        report(Change::ListStarted(scope));
        let version =
            list::each(&self.client, scope, params, |object| report(Change::Listed((self.trim)(object)))).await?;
        report(Change::ListDone(scope));
        Ok(version)
    }

    async fn stream(
        &self,
        scope: Option<&str>,
        version: &mut String,
        length: Duration,
        gate: &Gate,
        report: &dyn Fn(Change<'_, K>),
    ) -> kube::Result<()> {
        let requests = Request::new(K::url_path(&(), scope));
        let params = WatchParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            timeout: length.as_secs().try_into().ok(),
            ..WatchParams::default()
        };
        let request = if K::metadata_api() {
            requests.watch_metadata(&params, version)
        } else {
            requests.watch(&params, version)
        };
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        request.extensions_mut().insert(Streamed::Watch);
        let mut events = std::pin::pin!(self.client.request_events::<K>(request).await?);
        gate.set(true);
        while let Some(event) = events.next().await {
            let (object, change): (K, fn(K) -> Change<'static, K>) = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, Change::Applied),
                WatchEvent::Deleted(object) => (object, Change::Deleted),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
            };
            if let Some(reached) = &object.meta().resource_version {
                version.clone_from(reached);
            }
            report(change((self.trim)(object)));
        }
        Ok(())
    }
}

/// Drops `managedFields`, which is most of a small object.
pub fn slim<K: Resource>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    object
}
