//! The pass that reads many copies in one list.
//!
//! The watch shows only metadata, so a new leader does not know what the copies hold. Instead of reading each, it
//! streams them in a list and records those that are right. The others get their usual pass, which reads them.
//! `plan` does the same.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use common::k8s::list;
use common::secret::{Desired, OWNER_LABEL, Step};
use common::{Key, Outcome, Problem};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use kube::api::ListParams;

use super::context::Leader;
use super::wake;
use crate::api::KIND;
use crate::model::cluster::Cluster;
use crate::model::copy;
use crate::model::job::Job;
use crate::model::rollout::Rollout;

/// The API server holds a whole page in memory, and copies may be large. Later pages grow if they come quickly.
const FIRST_PAGE: u32 = 50;
/// The longest that the copies' passes wait for the list.
const DEADLINE: Duration = Duration::from_secs(30);

pub async fn reconcile(leader: Leader<'_>) -> Outcome {
    let mut waiting = leader.state.awaiting_list.take();
    if waiting.is_empty() {
        return Ok(None);
    }
    match tokio::time::timeout(DEADLINE, list_and_record(leader, &mut waiting)).await {
        Ok(Ok(())) => {}
        Ok(Err(problem)) => problem.log(),
        Err(_) => tracing::warn!("the list of copies is taking too long, so the rest are read one by one"),
    }
    // Another rollout may have asked for these copies meanwhile, and this list has served it too.
    leader.state.awaiting_list.borrow_mut().retain(|key| !waiting.contains(key));
    for key in waiting {
        leader.context.runtime.queue.add_bulk(Job::Copy(key));
    }
    for rollout in leader.state.rollouts() {
        wake::report(leader.context, rollout.rule.name());
    }
    Ok(None)
}

/// Takes the copies that need no pass out of `waiting`. A queued pass takes about as much memory as a known copy.
async fn list_and_record(leader: Leader<'_>, waiting: &mut BTreeSet<Key>) -> Result<(), Problem> {
    let Leader { context, state } = leader;
    let mut names = BTreeSet::new();
    names.extend(waiting.iter().map(|key| key.name.clone()));
    let mut record = |found: Secret| {
        let rollouts = state.rollouts();
        let Some(desired) = record_if_current(&context.cluster, &rollouts, &found) else { return };
        state.outputs.record(&desired);
        if !needs_pass(&context.cluster, &rollouts, &desired.key) {
            waiting.remove(&desired.key);
            state.awaiting_list.borrow_mut().remove(&desired.key);
        }
    };
    if !context.args.limits.has_listed_names() {
        return for_each_copy(context.client(), None, record).await;
    }
    // The controller may list these Secrets only by their name.
    for name in names {
        for_each_copy(context.client(), Some(&name), &mut record).await?;
    }
    Ok(())
}

/// Whether a pass over a recorded copy has anything to do: the copy has changed since, or a rule has to learn its fate.
fn needs_pass(cluster: &Cluster, rollouts: &[Rc<Rollout>], key: &Key) -> bool {
    let claims = copy::claims(cluster, rollouts, key);
    let [rollout] = claims.claimants.as_slice() else { return true };
    let concerns_others = claims.releasing.is_some() || !claims.readers.is_empty() || !claims.former.is_empty();
    let is_current = rollout.content.as_ref().is_some_and(|content| cluster.copies.is_current(key, content));
    concerns_others || !is_current || rollout.has_failed(&Job::Copy(key.clone()))
}

/// Hands each copy of one name, or of any, to `each`.
pub async fn for_each_copy(client: &Client, name: Option<&str>, each: impl FnMut(Secret)) -> Result<(), Problem> {
    let mut params = ListParams::default().labels(&format!("{OWNER_LABEL}={KIND}")).limit(FIRST_PAGE);
    params.field_selector = name.map(|name| format!("metadata.name={name}"));
    // An outdated copy does no harm, since the index believes a record only at the version that it knows.
    match list::each(client, None, list::from_watch_cache(params), each).await {
        Ok(_) => Ok(()),
        Err(error) => Err(Problem::kube("list the copies", &error)),
    }
}

/// Records an unread copy in the index if it needs no write, and then returns what it holds.
pub fn record_if_current(cluster: &Cluster, rollouts: &[Rc<Rollout>], found: &Secret) -> Option<Desired> {
    let key = Key::of(&found.metadata);
    if !cluster.copies.is_unread(&key) {
        return None;
    }
    let claims = copy::claims(cluster, rollouts, &key);
    let rollout = claims.claimants.first()?;
    let content = rollout.content.as_ref()?;
    let delivery = copy::plan_delivery(rollout, content, &key, Some(found)).ok()?;
    if delivery.step != Step::Nothing {
        return None;
    }
    cluster.copies.record(found, content);
    Some(delivery.desired)
}
