//! Conditions, and the conditional write of a resource's status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Key, Problem, guard, text, watch};

/// The condition that `kubectl wait` looks for.
pub const READY: &str = "Ready";

/// A status names at most this many failing targets.
pub const MAX_FAILING_TARGETS: usize = 50;

/// What one condition should say.
#[derive(Clone, Copy, Debug)]
pub struct Finding<'a> {
    /// Whether the condition is true.
    pub holds: bool,
    /// One CamelCase word.
    pub reason: &'a str,
    /// A sentence. Keep relative times and counts of attempts out, or each pass becomes a write.
    pub message: &'a str,
}

impl<'a> From<&'a Problem> for Finding<'a> {
    fn from(problem: &'a Problem) -> Self {
        Self { holds: false, reason: problem.reason, message: &problem.message }
    }
}

/// Sets the condition `type_`, keeping its transition time unless it flips. Returns whether its
/// state or reason changed, which is when an Event is due, once the status has been written.
pub fn set_condition(
    conditions: &mut Vec<Condition>,
    type_: &str,
    finding: Finding<'_>,
    generation: Option<i64>,
) -> bool {
    let mut new = Condition {
        type_: type_.to_owned(),
        status: if finding.holds { "True" } else { "False" }.to_owned(),
        reason: finding.reason.to_owned(),
        message: text::cut(finding.message, 2048).into_owned(),
        observed_generation: generation,
        last_transition_time: Time(whole_seconds(Timestamp::now())),
    };
    let Some(old) = conditions.iter_mut().find(|condition| condition.type_ == type_) else {
        conditions.push(new);
        return true;
    };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    let changed = old.status != new.status || old.reason != new.reason;
    *old = new;
    changed
}

/// Drops the fraction of a second, as Kubernetes does, so that a time equals its stored form.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Replaces the status of `object` if that is unchanged since it was read, and returns the result.
/// Call it only when the status differs. It needs the verb `patch` on the status subresource.
pub async fn write<K>(client: &kube::Client, object: &K, status: &impl Serialize) -> Result<K, Problem>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let patch = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": object.meta().resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let path = format!("{}/status", guard::path_of(object));
    guard::patch(client, &path, "application/json-patch+json", &patch).await.map(watch::slim).map_err(|error| {
        Problem::kube_write(format_args!("write the status of {} {}", K::kind(&()), Key::of(object.meta())), &error)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_state_or_reason_is_a_change_and_only_a_flip_moves_the_time() {
        let mut conditions = Vec::new();
        let down = Finding { holds: false, reason: "Down", message: "one" };
        assert!(set_condition(&mut conditions, READY, down, Some(1)));
        conditions[0].last_transition_time = Time(Timestamp::UNIX_EPOCH);
        assert!(!set_condition(&mut conditions, READY, Finding { message: "two", ..down }, Some(2)));
        assert!(set_condition(&mut conditions, READY, Finding { reason: "Denied", ..down }, Some(2)));
        assert_eq!(conditions[0].last_transition_time.0, Timestamp::UNIX_EPOCH);
        assert!(set_condition(&mut conditions, READY, Finding { holds: true, ..down }, Some(2)));
        assert_ne!(conditions[0].last_transition_time.0, Timestamp::UNIX_EPOCH);
        assert_eq!(conditions.len(), 1);
    }
}
