//! The one exit of a pass: its result becomes metrics, the status and, on a change of state, an Event.

use common::status::{self, Finding, READY};
use common::{Key, Problem, Process, event};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;

use crate::api::Observed;
use crate::schedule::{Millis, timestamp};

const ISSUED: Finding = Finding { holds: true, reason: "Issued", message: "the Secret holds a fresh token" };

/// Publishes `result`, which is the time of the next refresh or a problem, and when the token that
/// is in place `expires`. Returns the new object if its status had to be written.
pub async fn publish(
    process: &Process,
    token: &Observed,
    result: Result<Millis, &Problem>,
    expires: Option<Millis>,
) -> Result<Option<Observed>, Problem> {
    let key = Key::of(&token.metadata);
    process.metrics.record(&key, result.err());
    process.metrics.set_expiry(&key, expires.map(timestamp));

    let time = |time| Time(status::whole_seconds(timestamp(time)));
    let finding = result.map_or_else(Finding::from, |_| ISSUED);
    let mut new = token.status.clone().unwrap_or_default();
    let state_changed = status::set_condition(&mut new.conditions, READY, finding, token.metadata.generation);
    new.observed_generation = token.metadata.generation;
    new.secret_name = token.spec.as_ref().map(|spec| spec.output(&key).name);
    new.expires_at = expires.map(time);
    new.next_refresh_at = result.ok().map(time);
    if token.status.as_ref() == Some(&new) {
        return Ok(None);
    }
    let written = status::write(&process.client, token, &new).await?;
    if state_changed {
        event::publish(process, token.object_ref(&()), finding).await;
    }
    Ok(Some(written))
}
