//! The pass that reads many copies in one list.
//!
//! The watch shows only metadata, so a new leader does not know what the copies hold. Instead of reading each, it
//! streams them in a list and records those that are right. The others get their usual pass, which reads them.

use std::collections::BTreeSet;
use std::time::Duration;

use common::k8s::list;
use common::secret::{OWNER_LABEL, Step};
use common::{Key, Outcome, Problem};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;

use super::context::Leader;
use crate::api::KIND;
use crate::model::copy;
use crate::model::job::Job;

/// The API server holds a whole page in memory, and copies may be large. Later pages grow if they come quickly.
const FIRST_PAGE: u32 = 50;
/// The longest that the copies' passes wait for the list.
const DEADLINE: Duration = Duration::from_secs(30);

pub async fn reconcile(leader: Leader<'_>) -> Outcome {
    let waiting = leader.state.awaiting_list.take();
    if waiting.is_empty() {
        return Ok(None);
    }
    match tokio::time::timeout(DEADLINE, list_and_record(leader, &waiting)).await {
        Ok(Ok(())) => {}
        Ok(Err(problem)) => problem.log(),
        Err(_) => tracing::warn!("the list of copies is taking too long, so the rest are read one by one"),
    }
    // Another rollout may have asked for these copies meanwhile, and this list has served it too.
    leader.state.awaiting_list.borrow_mut().retain(|key| !waiting.contains(key));
    // The pass over a copy that was recorded takes no request.
    for key in waiting {
        leader.context.runtime.queue.add_bulk(Job::Copy(key));
    }
    Ok(None)
}

async fn list_and_record(leader: Leader<'_>, waiting: &BTreeSet<Key>) -> Result<(), Problem> {
    let own_copies = ListParams::default().labels(&format!("{OWNER_LABEL}={KIND}")).limit(FIRST_PAGE);
    // An outdated copy does no harm, since the index believes a record only at the version that the watch shows.
    let own_copies = list::from_watch_cache(own_copies);
    let lists = if leader.context.args.limits.has_listed_names() {
        // The controller may list these Secrets only by their name.
        let names: BTreeSet<_> = waiting.iter().map(|key| &key.name).collect();
        names.into_iter().map(|name| own_copies.clone().fields(&format!("metadata.name={name}"))).collect()
    } else {
        vec![own_copies]
    };
    for params in lists {
        let listed = list::each(leader.context.client(), None, params, |copy| record_if_current(leader, &copy)).await;
        listed.map_err(|error| Problem::kube("list the copies", &error))?;
    }
    Ok(())
}

fn record_if_current(leader: Leader<'_>, found: &Secret) {
    let cluster = &leader.context.cluster;
    let key = Key::of(&found.metadata);
    if !cluster.copies.is_unread(&key) {
        return;
    }
    let claims = copy::claims(cluster, &leader.state.rollouts(), &key);
    let Some(rollout) = claims.claimants.first() else { return };
    let Some(content) = &rollout.content else { return };
    if let Ok(delivery) = copy::plan_delivery(rollout, content, &key, Some(found))
        && delivery.step == Step::Nothing
    {
        cluster.copies.record(found, content);
        leader.state.outputs.record(&delivery.desired);
    }
}
