//! Listing and then watching one kind, for ever. A watch stores nothing itself, and lists again after a stream that
//! broke or went silent.
//!
//! Watch Secrets as `PartialObjectMeta<Secret>`, so that no value arrives. Keep no more of that metadata than is
//! needed, because `kubectl apply` copies values into an annotation. Watch custom resources as
//! [`Lenient`](super::resource::Lenient), so that one which cannot be decoded fails alone.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use kube::Resource;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::client::Streamed;
use super::stream_length::StreamLength;
use super::{list, without_managed_fields};
use crate::error::retry;
use crate::runtime::health::{Gate, Health};
use crate::{CommonReason, Key, Problem, Process};

/// A stream that outlasts its end by this much has gone silent.
const SILENCE_MARGIN: Duration = Duration::from_secs(10);
/// The process checks this long before the end of a stream that it is not frozen.
const AWAKE_MARGIN: Duration = Duration::from_secs(2);
/// A stream that keeps ending at once must not become a busy loop.
const MIN_STREAM_INTERVAL: Duration = Duration::from_millis(500);
/// Nothing works without its watches, so they back off less far than a pass does.
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// The pause between two lists is this many times as long as the first one took, up to `MAX_LIST_PAUSE`.
const LIST_PAUSE_FACTOR: u32 = 20;
const MAX_LIST_PAUSE: Duration = Duration::from_secs(45);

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

/// A watch that has yet to be run. From its creation until it has synced, the process is not ready.
pub struct Watch<K> {
    client: kube::Client,
    scopes: Vec<Scope>,
    /// The selectors, and how a list begins.
    params: ListParams,
    trim: fn(K) -> K,
    on_403: Option<Arc<Notify>>,
}

/// One list-and-watch loop.
struct Scope {
    /// `None` is the whole cluster.
    namespace: Option<String>,
    /// Open while the loop works.
    gate: Gate,
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned> Watch<K> {
    /// Watches each of `namespaces`, or the whole cluster if there are none.
    pub fn new(process: &Process, namespaces: &[String]) -> Self {
        let mut namespaces: BTreeSet<_> = namespaces.iter().cloned().map(Some).collect();
        if namespaces.is_empty() {
            namespaces.insert(None);
        }
        let scopes = namespaces.into_iter().map(|namespace| {
            let gate = process.health.gate(Self::describe(namespace.as_deref()));
            Scope { namespace, gate }
        });
        Self {
            client: process.client.clone(),
            scopes: scopes.collect(),
            params: ListParams::default().limit(list::FIRST_PAGE),
            trim: without_managed_fields,
            on_403: None,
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
        Self { params: self.params.fields(&selector.into()), ..self }
    }

    /// Narrows the watch by a label selector.
    #[must_use]
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { params: self.params.labels(&selector.into()), ..self }
    }

    /// Starts a list with a page of another size than 50, for a kind whose objects are small.
    #[must_use]
    pub fn page_size(self, first_page: u32) -> Self {
        Self { params: self.params.limit(first_page), ..self }
    }

    /// Lists [from the watch cache](list::from_watch_cache), for one of many watches that each select a few objects
    /// of the whole cluster. The stream makes up for a list that is behind.
    #[must_use]
    pub fn listed_from_watch_cache(self) -> Self {
        Self { params: list::from_watch_cache(self.params), ..self }
    }

    /// Reports objects with their `managedFields`.
    #[must_use]
    pub fn with_managed_fields(self) -> Self {
        Self { trim: |object| object, ..self }
    }

    /// Leaves readiness alone, for a controller that is of use without its cluster.
    #[must_use]
    pub fn optional(mut self) -> Self {
        for scope in &mut self.scopes {
            // Nothing asks this `Health`, so its gate holds nothing back.
            scope.gate = Health::default().gate("");
        }
        self
    }

    /// Notifies `on_403` whenever the API server forbids the list or the watch.
    pub(super) fn notifying_of_403(self, on_403: Option<Arc<Notify>>) -> Self {
        Self { on_403, ..self }
    }

    /// Reports changes for ever. Failures are logged with their fix, and retried.
    pub async fn run(self, report: impl FnMut(Change<'_, K>)) -> Infallible {
        let report = RefCell::new(report);
        let report = |change: Change<'_, K>| report.borrow_mut()(change);
        futures::future::join_all(self.scopes.iter().map(|scope| self.list_and_watch(scope, &report))).await;
        std::future::pending().await
    }

    fn describe(namespace: Option<&str>) -> String {
        format!("{} in {}", K::plural(&()), namespace.unwrap_or("the cluster"))
    }

    async fn list_and_watch(&self, scope: &Scope, report: &dyn Fn(Change<'_, K>)) {
        let mut failures = 0;
        let mut lengths = StreamLength::new();
        loop {
            let began = Instant::now();
            match self.list(scope.namespace.as_deref(), report).await {
                Ok(version) => {
                    let earliest_list = Instant::now() + (began.elapsed() * LIST_PAUSE_FACTOR).min(MAX_LIST_PAUSE);
                    self.watch_until_list_is_due(scope, version, earliest_list, &mut failures, &mut lengths, report)
                        .await;
                }
                Err(error) => self.back_off(scope, &error, &mut failures).await,
            }
        }
    }

    /// Runs one stream after another, starting from `version`.
    ///
    /// A stream that breaks may mean that etcd was restored. The API server would then resume from our version
    /// without a word, so only a new list shows the truth. To limit the load, that list waits until
    /// `earliest_list`, and streams go on until then.
    async fn watch_until_list_is_due(
        &self,
        scope: &Scope,
        mut version: String,
        earliest_list: Instant,
        failures: &mut u32,
        lengths: &mut StreamLength,
        report: &dyn Fn(Change<'_, K>),
    ) {
        let mut needs_list = false;
        while !needs_list || Instant::now() < earliest_list {
            let started = Instant::now();
            let mut length = lengths.next();
            if needs_list {
                length = length.min(Duration::from_secs((earliest_list - started).as_secs() + 1));
            }
            let was_awake = AtomicBool::new(false);
            let ended = tokio::select! {
                ended = timeout(length + SILENCE_MARGIN, self.stream(scope, &mut version, length, report)) => ended,
                never = note_if_awake_before(started + length, &was_awake) => match never {},
            };
            let took = started.elapsed();
            lengths.record(length, took);
            let ended_on_time = was_awake.into_inner() && (length..length + SILENCE_MARGIN / 2).contains(&took);
            if !ended_on_time || !matches!(ended, Ok(Ok(()))) {
                needs_list = true;
            }
            if took > MAX_BACKOFF {
                *failures = 0;
            }
            sleep_until(started + MIN_STREAM_INTERVAL).await;
            match ended {
                // After 410 our version has been compacted away. After 504 it is ahead of a restored etcd.
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 410 | 504) => return,
                Ok(Err(error)) => self.back_off(scope, &error, failures).await,
                Ok(Ok(())) | Err(_) => {}
            }
        }
    }

    async fn back_off(&self, scope: &Scope, error: &kube::Error, failures: &mut u32) {
        scope.gate.set(false);
        *failures += 1;
        let problem = Problem::kube(format_args!("watch {}", Self::describe(scope.namespace.as_deref())), error);
        problem.log();
        if problem.is(CommonReason::Forbidden)
            && let Some(on_403) = &self.on_403
        {
            on_403.notify_one();
        }
        sleep(retry::backoff(*failures).min(MAX_BACKOFF)).await;
    }

    /// Reports one complete list, and returns its resourceVersion.
    async fn list(&self, scope: Option<&str>, report: &dyn Fn(Change<'_, K>)) -> kube::Result<String> {
        let params = self.params.clone();
        report(Change::ListStarted(scope));
        let version =
            list::each(&self.client, scope, params, |object| report(Change::Listed((self.trim)(object)))).await?;
        report(Change::ListDone(scope));
        Ok(version)
    }

    /// Reports the events after `version` for the time `length`, and moves `version` along.
    async fn stream(
        &self,
        scope: &Scope,
        version: &mut String,
        length: Duration,
        report: &dyn Fn(Change<'_, K>),
    ) -> kube::Result<()> {
        let requests = Request::new(K::url_path(&(), scope.namespace.as_deref()));
        let params = WatchParams {
            field_selector: self.params.field_selector.clone(),
            label_selector: self.params.label_selector.clone(),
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
        scope.gate.set(true);
        while let Some(event) = events.next().await {
            let change = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => Change::Applied((self.trim)(object)),
                WatchEvent::Deleted(object) => Change::Deleted((self.trim)(object)),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
            };
            if let Change::Applied(object) | Change::Deleted(object) = &change
                && let Some(reached) = &object.meta().resource_version
            {
                version.clone_from(reached);
            }
            report(change);
        }
        Ok(())
    }
}

/// Sets `was_awake` if the process runs shortly before `end`. A process that was frozen sees a broken stream end
/// only when it wakes, and that may happen to be just when the stream was due to end.
async fn note_if_awake_before(end: Instant, was_awake: &AtomicBool) -> Infallible {
    sleep(end.duration_since(Instant::now()).saturating_sub(AWAKE_MARGIN)).await;
    was_awake.store(Instant::now() < end, Ordering::Relaxed);
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::client::Body;

    use super::*;

    /// How many lists a watch makes in five minutes, if each stream ends when it is due or at a proxy's `cut_off`. If
    /// the process `is_frozen`, it sleeps through each stream.
    async fn count_lists(cut_off: Duration, is_frozen: bool) -> usize {
        let server = tower::service_fn(move |request: http::Request<Body>| async move {
            let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            let Some((_, seconds)) = query.find(|(name, _)| name == "timeoutSeconds") else {
                let list = br#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
                return http::Response::builder().body(Body::from(list.to_vec()));
            };
            let length = Duration::from_secs(seconds.parse().unwrap()).min(cut_off);
            if is_frozen {
                // The watch sets its own timer first.
                sleep(Duration::from_millis(1)).await;
                tokio::time::advance(length).await;
            } else {
                sleep(length).await;
            }
            http::Response::builder().body(Body::empty())
        });
        let process = Process::with_client(kube::Client::new(server, "a"));
        let mut lists = 0;
        let watch = Watch::<ConfigMap>::new(&process, &[]).run(|change| {
            lists += usize::from(matches!(change, Change::ListDone(_)));
        });
        let _ = timeout(Duration::from_secs(300), watch).await;
        lists
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_ends_on_time_brings_no_list() {
        assert_eq!(count_lists(Duration::MAX, false).await, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_proxy_that_cuts_idle_streams_brings_two_more_lists_and_not_one_for_each_timeout() {
        assert_eq!(count_lists(Duration::from_secs(20), false).await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_seems_to_end_on_time_as_a_frozen_process_wakes_brings_a_list() {
        assert!(count_lists(Duration::MAX, true).await > 1);
    }
}
