//! How a failing upload is made known: one Event of its own name, an audit line and a counter.
//!
//! Only the leader writes these Events. So after one list it knows them all, and an upload that
//! never failed costs no request here. Another party's Event of the same name is left alone.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use common::status::Finding;
use common::{Key, Problem, Process, Remedy, event, lock, problem, retry};
use k8s_openapi::api::core::v1::Event;
use kube::api::{Api, DeleteParams, ListParams, PostParams, Preconditions};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::time::Instant;

use super::Pending;
use crate::audit;

const REASON: &str = "cannot process upload secret";
/// Kubernetes drops an Event after an hour, so one that still holds is checked this often.
const RECHECK: Duration = Duration::from_secs(600);
/// How soon an Event that could not be written is tried again.
const RETRY: Duration = Duration::from_secs(5);
/// An Event that nothing has confirmed for this long has expired.
const MEMORY: Duration = Duration::from_secs(24 * 3600);

/// Where an upload failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Find,
    Create,
    Validate,
    Store,
}

/// Why an upload was not taken in.
pub struct Failure {
    pub stage: Stage,
    pub problem: Problem,
    /// Whether the upload itself is at fault.
    pub is_rejection: bool,
}

impl Stage {
    /// A failure that is not the upload's fault, and so is retried.
    pub fn failure(self, problem: Problem) -> Failure {
        let remedy = if problem.remedy == Remedy::AwaitEdit { Remedy::Retry } else { problem.remedy };
        Failure { stage: self, problem: problem.with_remedy(remedy), is_rejection: false }
    }

    /// remote-secret's label value.
    fn label(self) -> &'static str {
        match self {
            Self::Find => "find_remote_secret_failed",
            Self::Create => "create_remote_secret_failed",
            Self::Validate => "invalid_upload_secret",
            Self::Store => "storage_write_failed",
        }
    }
}

impl Failure {
    pub fn invalid(problem: Problem) -> Self {
        Self { stage: Stage::Validate, problem, is_rejection: true }
    }
}

pub struct Reports {
    process: Process,
    rejections: Family<[(&'static str, &'static str); 2], Counter>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The uploads that fail now.
    failing: HashMap<Key, Failing>,
    /// The names under which an Event of ours may exist, and when that was last so.
    events: HashMap<Key, Instant>,
    /// Whether `events` includes those of earlier leaders.
    surveyed: bool,
}

struct Failing {
    upload: Pending,
    message: String,
    since: Instant,
    check_at: Instant,
}

impl Reports {
    pub fn new(process: &Process) -> Self {
        let rejections = Family::default();
        process.metrics.register("upload_rejections", "Uploads that failed, by cause", rejections.clone());
        Self { process: process.clone(), rejections, state: Mutex::default() }
    }

    /// Starts afresh, since another leader may have been at work.
    pub fn forget_all(&self) {
        *lock(&self.state) = State::default();
    }

    /// Learns which Events earlier leaders left in `namespaces`, or in the whole cluster.
    pub async fn survey(&self, namespaces: &[String]) -> Infallible {
        let client = &self.process.client;
        let mut apis: Vec<_> = namespaces.iter().map(|name| Api::namespaced(client.clone(), name)).collect();
        if apis.is_empty() {
            apis.push(Api::all(client.clone()));
        }
        for api in apis {
            for failures in 1.. {
                let Err(error) = self.list(&api).await else { break };
                let problem = Problem::kube("list the Events of failing uploads", &error);
                tracing::warn!(reason = problem.reason, "{problem}");
                tokio::time::sleep(retry::backoff(failures)).await;
            }
        }
        lock(&self.state).surveyed = true;
        std::future::pending().await
    }

    async fn list(&self, api: &Api<Event>) -> kube::Result<()> {
        let mut params = ListParams::default().fields(&format!("reason={REASON}")).limit(200);
        loop {
            let page = api.list(&params).await?;
            lock(&self.state).events.extend(page.items.iter().map(|event| (Key::of(&event.metadata), Instant::now())));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Reports a failure, once for each version of the upload and each cause. Returns how long this
    /// replica has seen it fail in this way.
    pub async fn failed(&self, upload: &Pending, failure: &Failure, keys: &[String]) -> Duration {
        let (now, message) = (Instant::now(), &failure.problem.message);
        let (since, check_at) = {
            let mut state = lock(&self.state);
            if state.events.len() == state.events.capacity() {
                state.events.retain(|_, confirmed| now < *confirmed + MEMORY);
                state.failing.retain(|_, failing| now < failing.check_at + MEMORY);
            }
            state.events.insert(upload.key.clone(), now);
            match state.failing.get(&upload.key).filter(|it| it.upload == *upload && it.message == *message) {
                Some(failing) => (failing.since, failing.check_at),
                None => {
                    let labels = [("operation", "secret_data_upload"), ("reason", failure.stage.label())];
                    self.rejections.get_or_create(&labels).inc();
                    let action = if failure.is_rejection { "reject" } else { "store" };
                    audit::failed(
                        &upload.owner(),
                        action,
                        format_args!("upload {}", upload.key),
                        keys,
                        &failure.problem,
                    );
                    (now, now)
                }
            }
        };
        if check_at <= now {
            let published = self.publish(upload, message).await;
            let check_at = now + if published.is_ok() { RECHECK } else { RETRY };
            let failing = Failing { upload: upload.clone(), message: message.clone(), since, check_at };
            lock(&self.state).failing.insert(upload.key.clone(), failing);
            if let Err(problem) = published {
                tracing::warn!(reason = problem.reason, "{problem}");
            }
        }
        now - since
    }

    /// When the Event of a failing upload should be looked at again.
    pub fn next_check(&self, upload: &Pending) -> Duration {
        let check_at = lock(&self.state).failing.get(&upload.key).map(|failing| failing.check_at);
        check_at.map_or(RETRY, |at| at.saturating_duration_since(Instant::now()))
    }

    /// Forgets the failure of an upload that was edited or deleted. Returns whether there was one.
    pub fn withdraw(&self, upload: &Key) -> bool {
        lock(&self.state).failing.remove(upload).is_some()
    }

    /// Removes the Event of an upload that is now stored.
    pub async fn succeeded(&self, upload: &Pending) -> Result<(), Problem> {
        let key = &upload.key;
        let may_exist = {
            let state = lock(&self.state);
            !state.surveyed || state.events.contains_key(key)
        };
        if may_exist && let Some(event) = self.get(key).await?.filter(is_ours) {
            let conditions =
                Preconditions { uid: event.metadata.uid, resource_version: event.metadata.resource_version };
            if let Err(error) =
                self.api(key).delete(&key.name, &DeleteParams::default().preconditions(conditions)).await
                && !problem::is_not_found(&error)
            {
                return Err(Problem::kube(format_args!("delete Event {key}"), &error));
            }
        }
        let mut state = lock(&self.state);
        state.events.remove(key);
        state.failing.remove(key);
        Ok(())
    }

    async fn publish(&self, upload: &Pending, message: &str) -> Result<(), Problem> {
        let key = &upload.key;
        let reference = event::secret_reference(key, Some(upload.uid.clone()));
        let mut new = event::build(&self.process, reference, Finding { holds: false, reason: REASON, message });
        (new.metadata.name, new.metadata.generate_name) = (Some(key.name.clone()), None);
        let result = match self.get(key).await? {
            None => self.api(key).create(&PostParams::default(), &new).await,
            Some(old) if !is_ours(&old) => return Ok(()),
            Some(old) if old.message == new.message && old.involved_object == new.involved_object => return Ok(()),
            Some(old) => {
                new.metadata = old.metadata;
                self.api(key).replace(&key.name, &PostParams::default(), &new).await
            }
        };
        match result {
            Err(error) if !problem::is_namespace_terminating(&error) => {
                Err(Problem::kube(format_args!("write Event {key}"), &error))
            }
            _ => Ok(()),
        }
    }

    async fn get(&self, key: &Key) -> Result<Option<Event>, Problem> {
        self.api(key).get_opt(&key.name).await.map_err(|error| Problem::kube(format_args!("read Event {key}"), &error))
    }

    fn api(&self, key: &Key) -> Api<Event> {
        Api::namespaced(self.process.client.clone(), &key.namespace)
    }
}

fn is_ours(event: &Event) -> bool {
    event.reason.as_deref() == Some(REASON)
}
