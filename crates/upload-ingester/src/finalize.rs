//! The end of a RemoteSecret. Each finalizer goes as soon as its own job is done.

use common::{Problem, finalizer};

use crate::names::{self, STORAGE_FINALIZER, TARGETS_FINALIZER};
use crate::reconcile::Pass;
use crate::status::Report;
use crate::{audit, delivery};

pub async fn finalize(pass: &mut Pass<'_>) -> Result<(), Problem> {
    let (context, key, resource) = (pass.context, pass.key, pass.existing()?);
    let held = finalizer::held(resource);
    let retains = match names::annotation(&resource.metadata, names::RETAIN) {
        None | Some("false") => false,
        Some("true") => true,
        // A slip such as "True" must not cost the data that it was meant to keep.
        Some(_) => {
            let message = format!("RemoteSecret {key} has an unclear {}; set it to true or false", names::RETAIN);
            let mut report = Report::default();
            report.problems.push(Problem::await_edit("InvalidSpec", message));
            return pass.conclude(report).await;
        }
    };
    let (mut report, mut done) = (Report::default(), Vec::new());

    if held.contains(&TARGETS_FINALIZER) {
        let mut plan = delivery::plan(context, resource).into_removal();
        if retains {
            delivery::forget(context, &plan);
        } else {
            delivery::clean_up(context, resource, &mut plan).await;
            report.problems = plan.problems();
            report.targets = Some(plan.entries());
        }
        if report.problems.is_empty() {
            done.push(TARGETS_FINALIZER);
        }
    }
    if held.contains(&STORAGE_FINALIZER) {
        match if retains { Ok(()) } else { context.store.delete(key).await } {
            Ok(()) => {
                let keys = resource.status.iter().flat_map(|status| &status.secret).flat_map(|secret| &secret.keys);
                audit::done(key, if retains { "retain" } else { "delete" }, "the stored data", keys);
                done.push(STORAGE_FINALIZER);
            }
            Err(problem) => report.problems.push(problem),
        }
    }

    let is_gone = held.len() == done.len();
    match finalizer::remove(&context.process.client, resource, &done).await? {
        Some(_) if is_gone => pass.resource = None,
        Some(changed) => pass.remember(changed),
        None => {}
    }
    if report.problems.is_empty() { Ok(()) } else { pass.conclude(report).await }
}
