//! Cleaning up one site. What is denied is given up with a warning; what merely fails is tried again.

use common::status::Finding;
use common::{Key, Problem, event, problem};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Resource;
use kube::api::{Api, PostParams};

use super::access::Access;
use super::plan::{Place, Site};
use super::{Uids, accounts, links, secrets};
use crate::api::RemoteSecret;
use crate::context::Context;
use crate::{audit, names};

/// How long another cluster that does not answer can keep a RemoteSecret from going.
const UNREACHABLE_LIMIT: SignedDuration = SignedDuration::from_hours(1);

/// Unlinks the old ServiceAccounts and removes the leftovers. What is done or given up leaves `site`.
pub async fn clean(context: &Context, owner: &Key, resource: &RemoteSecret, site: &mut Site, kept: &Uids) {
    let access = match &site.route {
        Ok(route) => Access::open(context, owner, route).await,
        Err(problem) => Err(problem.clone()),
    };
    let deleted = resource.metadata.deletion_timestamp.as_ref().filter(|_| !site.cluster.is_empty());
    let is_overdue = deleted.is_some_and(|since| Timestamp::now().duration_since(since.0) > UNREACHABLE_LIMIT);
    let gives_up = |problem: &Problem| is_denial(problem) || is_overdue && !problem.is_stale();
    let mut abandoned = None;

    let (links, mut unlinked) = (links(owner, site), Ok(()));
    for name in site.old_accounts.clone() {
        let result = match &access {
            Ok(access) => accounts::unlink(access, &Key::new(&site.namespace, &name), &links, kept).await,
            Err(problem) => Err(problem.clone()),
        };
        match result {
            Err(problem) if !gives_up(&problem) => unlinked = Err(problem),
            result => {
                abandoned = abandoned.or(result.err());
                site.old_accounts.remove(&name);
            }
        }
    }
    if let Err(problem) = &unlinked {
        site.fail(problem);
    }

    let was_delivered = site.targets.iter().chain(&site.leftovers).any(|place| place.entry.delivered().is_some());
    for place in &mut site.leftovers {
        let result = match &access {
            Ok(access) => secrets::remove(access, &Key::new(&site.namespace, &place.name), kept).await,
            Err(problem) => Err(problem.clone()),
        };
        // The entry also records the ServiceAccounts, so it stays while any of them is left.
        match result {
            Err(problem) if !gives_up(&problem) => place.fail(problem),
            result => {
                abandoned = abandoned.or(result.err());
                unlinked.clone().unwrap_or_else(|problem| place.fail(problem));
            }
        }
    }
    site.leftovers.retain(|place: &Place| place.problem.is_some());
    if let Some(problem) = abandoned.filter(|_| was_delivered) {
        warn(context, resource, site, &problem).await;
    }
}

/// Whether waiting is of no use, because the way to the target has been taken away.
fn is_denial(problem: &Problem) -> bool {
    let refusals = ["EndpointNotAllowed", "InvalidName", "InvalidSpec", "TargetRefused"];
    ["Forbidden", "Unauthorized", "NoCredentials", "NoGrant"].iter().chain(&refusals).any(|it| *it == problem.reason)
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
