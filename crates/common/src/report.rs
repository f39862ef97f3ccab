//! How the state of a resource, or of a Secret that a controller keeps, becomes metrics and Events.

use std::collections::BTreeMap;
use std::sync::Mutex;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;

use crate::status::{Finding, READY};
use crate::{Key, Problem, Process, event, lock};

const RECOVERED: Finding = Finding { holds: true, reason: "Recovered", message: "the problem has passed" };

/// What a pass concludes about one object.
pub struct Verdict {
    holds: bool,
    reason: String,
    message: String,
    problem: Option<Problem>,
    expires: Option<Timestamp>,
}

impl Verdict {
    /// The verdict is the `problem` if there is one, and else `otherwise`. What is in place `expires` then.
    pub fn new(problem: Option<&Problem>, otherwise: Finding<'_>, expires: Option<Timestamp>) -> Self {
        let Finding { holds, reason, message } = problem.map_or(otherwise, Finding::from);
        Self { holds, reason: reason.to_owned(), message: message.to_owned(), problem: problem.cloned(), expires }
    }

    /// The same for a Secret that a controller keeps, of which there is nothing to say while all is well.
    pub fn of_secret(problem: Option<&Problem>, expires: Option<Timestamp>) -> Self {
        Self::new(problem, Finding { holds: true, reason: READY, message: "" }, expires)
    }

    /// What the `Ready` condition says.
    pub fn finding(&self) -> Finding<'_> {
        Finding { holds: self.holds, reason: &self.reason, message: &self.message }
    }
}

/// Publishes verdicts. A pass that was stale has none.
pub struct Reporter {
    process: Process,
    /// The reason of each warning that stands.
    warnings: Mutex<BTreeMap<Key, String>>,
}

impl Reporter {
    /// A reporter that has said nothing yet.
    pub fn new(process: &Process) -> Self {
        Self { process: process.clone(), warnings: Mutex::default() }
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Sets an object's metrics. Do so before writing its status, which may fail.
    pub fn measure(&self, key: &Key, verdict: &Verdict) {
        self.process.metrics.record(key, verdict.problem.as_ref());
        self.process.metrics.set_expiry(key, verdict.expires);
    }

    /// Publishes the Events that are due for a resource. Call it in every pass, once the status is up to
    /// date, with the conditions that it had `before`.
    pub async fn announce(&self, object: ObjectReference, verdict: &Verdict, before: &[Condition]) {
        let before = before.iter().find(|condition| condition.type_ == READY);
        if before.is_none_or(|old| old.reason != verdict.reason || (old.status == "True") != verdict.holds) {
            event::publish(&self.process, object, verdict.finding()).await;
        }
    }

    /// The same for an object without a status. A healthy start publishes nothing.
    pub async fn announce_secret(&self, object: ObjectReference, verdict: &Verdict) {
        let key = Key::new(object.namespace.clone().unwrap_or_default(), object.name.clone().unwrap_or_default());
        let finding = if verdict.holds {
            lock(&self.warnings).remove(&key).map(|_| RECOVERED)
        } else {
            let before = lock(&self.warnings).insert(key, verdict.reason.clone());
            (before.as_ref() != Some(&verdict.reason)).then(|| verdict.finding())
        };
        if let Some(finding) = finding {
            event::publish(&self.process, object, finding).await;
        }
    }

    /// Forgets an object that is gone.
    pub fn forget(&self, key: &Key) {
        self.process.metrics.forget(key);
        lock(&self.warnings).remove(key);
    }

    pub(crate) fn forget_all(&self) {
        lock(&self.warnings).clear();
    }
}
