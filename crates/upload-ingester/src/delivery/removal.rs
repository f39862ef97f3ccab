//! Cleaning up one site. What is denied is given up with a warning; what merely fails is tried again.

use std::time::Duration;

use common::status::Finding;
use common::{Key, Problem, event, problem};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Resource;
use kube::api::{Api, PostParams};

use super::access::Access;
use super::plan::Site;
use super::{Uids, accounts, links, secrets};
use crate::api::RemoteSecret;
use crate::context::Context;
use crate::{audit, names};

/// How long another cluster that does not answer can keep a RemoteSecret from going.
const UNREACHABLE_LIMIT: SignedDuration = SignedDuration::from_hours(1);
/// An API server that has just started refuses everyone until it has loaded its roles.
const SECOND_OPINION: Duration = Duration::from_secs(3);

/// The result for each old ServiceAccount and each leftover, in their order.
type Results = (Vec<Result<(), Problem>>, Vec<Result<(), Problem>>);

/// Unlinks the old ServiceAccounts and removes the leftovers. What is done or given up leaves `site`.
pub async fn clean(context: &Context, owner: &Key, resource: &RemoteSecret, site: &mut Site, kept: &Uids) {
    let mut results = attempt(context, owner, site, kept).await;
    if failures(&results).any(is_refusal) {
        tokio::time::sleep(SECOND_OPINION).await;
        results = attempt(context, owner, site, kept).await;
    }
    let deleted = resource.metadata.deletion_timestamp.as_ref().filter(|_| !site.cluster.is_empty());
    let deleted_for = deleted.map(|since| Timestamp::now().duration_since(since.0));
    let was_delivered = site.targets.iter().chain(&site.leftovers).any(|place| place.entry.delivered().is_some());
    if let Some(problem) = failures(&results).find(|problem| was_delivered && gives_up(problem, deleted_for)) {
        warn(context, resource, site, problem).await;
    }

    let open = |result: Result<(), Problem>| result.err().filter(|problem| !gives_up(problem, deleted_for));
    let mut unlinking = None;
    for (name, result) in std::mem::take(&mut site.old_accounts).into_iter().zip(results.0) {
        if let Some(problem) = open(result) {
            site.old_accounts.insert(name);
            site.fail(&problem);
            unlinking = Some(problem);
        }
    }
    // An entry also records the ServiceAccounts, so it stays while any of them is left.
    for (mut place, result) in std::mem::take(&mut site.leftovers).into_iter().zip(results.1) {
        if let Some(problem) = open(result).or_else(|| unlinking.clone()) {
            place.fail(problem);
            site.leftovers.push(place);
        }
    }
}

async fn attempt(context: &Context, owner: &Key, site: &Site, kept: &Uids) -> Results {
    let opened = async { Access::open(context, owner, site.route.as_ref().map_err(Problem::clone)?).await };
    let access = match opened.await {
        Ok(access) => access,
        Err(problem) => {
            return (vec![Err(problem.clone()); site.old_accounts.len()], vec![Err(problem); site.leftovers.len()]);
        }
    };
    let (links, mut results) = (links(owner, site), Results::default());
    for name in &site.old_accounts {
        results.0.push(accounts::unlink(&access, &Key::new(&site.namespace, name), &links, kept).await);
    }
    for place in &site.leftovers {
        results.1.push(secrets::remove(&access, &Key::new(&site.namespace, &place.name), kept).await);
    }
    results
}

fn failures(results: &Results) -> impl Iterator<Item = &Problem> {
    results.0.iter().chain(&results.1).filter_map(|result| result.as_ref().err())
}

fn is_refusal(problem: &Problem) -> bool {
    matches!(problem.reason, "Forbidden" | "Unauthorized")
}

/// Whether waiting is of no use. `deleted_for` is set for another cluster's target of a deleted RemoteSecret.
fn gives_up(problem: &Problem, deleted_for: Option<SignedDuration>) -> bool {
    let no_way = ["EndpointNotAllowed", "InvalidName", "InvalidSpec", "NoCredentials", "NoGrant", "TargetRefused"];
    let is_overdue = deleted_for.is_some_and(|time| time > UNREACHABLE_LIMIT) && !problem.is_stale();
    is_refusal(problem) || no_way.contains(&problem.reason) || is_overdue
}

async fn warn(context: &Context, resource: &RemoteSecret, site: &Site, problem: &Problem) {
    let owner = Key::of(&resource.metadata);
    let namespace = common::text::quoted(&site.namespace);
    audit::failed(&owner, "remove", format_args!("target {namespace}"), [], problem);
    let message = format!("what was delivered to namespace {namespace} is left there, to delete by hand: {problem}");
    let finding = Finding { holds: false, reason: "target cleanup failed", message: &message };
    let mut event = event::build(&context.process, resource.object_ref(&()), finding);
    event.metadata.annotations = Some([(names::CLUSTER_URL.to_owned(), site.cluster.clone())].into());
    let api = Api::<Event>::namespaced(context.process.client.clone(), &owner.namespace);
    if let Err(error) = api.create(&PostParams::default(), &event).await
        && !problem::is_namespace_terminating(&error)
    {
        let problem = Problem::kube(format_args!("create an Event in {}", owner.namespace), &error);
        tracing::warn!(reason = problem.reason, "{problem}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_final_and_an_outage_only_an_hour_after_the_deletion() {
        let minutes = |minutes| Some(SignedDuration::from_mins(minutes));
        let outage = Problem::retry("ApiUnavailable", "");
        assert!(gives_up(&Problem::retry("NoGrant", ""), None));
        assert_eq!([None, minutes(59), minutes(61)].map(|time| gives_up(&outage, time)), [false, false, true]);
        assert!(!gives_up(&Problem::stale("it"), minutes(61)));
    }
}
