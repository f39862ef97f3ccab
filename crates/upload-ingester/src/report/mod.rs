//! The end of every pass: metrics, status, Event, and when to look again.

mod status;
pub mod uploads;

use common::status::Finding;
use common::{Key, Outcome, Problem, event, problem};
use k8s_openapi::api::core::v1::Event;
use kube::Resource;
use kube::api::{Api, PostParams};

use crate::api::RemoteSecret;
use crate::apply::apply;
use crate::context::Context;
use crate::observed::Observed;
use crate::plan::{Site, Step};
use crate::{audit, names};
pub use status::Findings;

pub async fn report(context: &Context, observed: &mut Observed<'_>, mut findings: Findings) -> Outcome {
    let (key, verdict) = (observed.key, findings.verdict());
    if observed.has_vanished || observed.resource.is_none() && context.mirrors().resources.get(key).is_none() {
        context.reporter().forget(key);
    } else if !findings.problems.is_stale() {
        context.reporter().measure(key, &verdict);
        findings.problems.wake_in(observed.rules.resync.mul_f64(1.0 - fastrand::f64() / 10.0));
        // Once our finalizers are off, there is nothing to say, and perhaps no object.
        let is_done = observed.is_deleted() && findings.problems.all().is_empty();
        if let Some(resource) = observed.resource.as_ref().filter(|_| !is_done) {
            let (reference, (status, is_change)) = (resource.object_ref(&()), status::conclude(resource, &findings));
            let before = if is_change { observed.status().conditions } else { status.conditions.clone() };
            let written = apply(context, observed, [Step::Status(Box::new(status))]).await;
            if written.is_ok() {
                context.reporter().announce(reference, &verdict, &before).await;
                if let Some(problem) = findings.problems.all().first().filter(|_| is_change) {
                    audit::failed(key, "reconcile", format_args!("RemoteSecret {key}"), [], problem);
                }
            }
            findings.problems.extend(written.err());
        }
    }
    findings.problems.finish(context.reads().queue(), key)
}

/// Warns that the clean-up of a site was given up.
pub async fn given_up(context: &Context, resource: &RemoteSecret, site: &Site, problem: &Problem) {
    let (owner, namespace) = (Key::of(&resource.metadata), common::text::quoted(&site.namespace));
    audit::failed(&owner, "remove", format_args!("target {namespace}"), [], problem);
    let message = format!("what was delivered to namespace {namespace} is left there, to delete by hand: {problem}");
    let finding = Finding { holds: false, reason: "target cleanup failed", message: &message };
    let mut event = event::build(context.process(), resource.object_ref(&()), finding);
    event.metadata.annotations = Some([(names::CLUSTER_URL.to_owned(), site.cluster.clone())].into());
    let api = Api::<Event>::namespaced(context.process().client.clone(), &owner.namespace);
    if let Err(error) = api.create(&PostParams::default(), &event).await
        && !problem::is_namespace_terminating(&error)
    {
        let problem = Problem::kube(format_args!("create an Event in {}", owner.namespace), &error);
        tracing::warn!(reason = problem.reason, "{problem}");
    }
}
