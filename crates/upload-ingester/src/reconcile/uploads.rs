//! Taking in the uploads of one RemoteSecret, oldest first.
//!
//! An upload is deleted only after its receipt is written, and the next one starts only after that.
//! So after a crash at most one upload is applied again, onto its own result, which changes nothing.

use common::{Problem, Problems};
use k8s_openapi::jiff::Timestamp;

use crate::apply::apply;
use crate::context::Context;
use crate::observed::Observed;
use crate::plan::{self, Step};
use crate::report::uploads as report;
use crate::upload::{Failure, Pending, Stage, Turn, Upload};
use crate::{observe, store};

/// An invalid upload is reported and passed over. Any other failure holds up those behind it, so that
/// the order is kept, and is returned. `timers` is told when a rejected one needs another look.
pub async fn ingest(context: &Context, observed: &mut Observed<'_>, timers: &mut Problems) -> Result<(), Problem> {
    let (uploads, mut rejected, mut result) = (observed.uploads, Vec::new(), Ok(()));
    for (position, pending) in uploads.iter().enumerate() {
        let mut keys = Vec::new();
        match take(context, observed, pending, &mut keys).await {
            Ok(()) => {}
            Err(failure) if failure.problem.is_stale() => return Err(failure.problem),
            Err(failure) if failure.is_rejection => rejected.push((pending, failure, keys)),
            Err(failure) => {
                // A deletion that seems to fail may have worked, and nothing would then remove its Event.
                if pending.turn(observed.resource.as_ref()) != Turn::Stored {
                    report::failed(context, pending, &failure, &keys).await;
                }
                report::waiting(context, &uploads[position + 1..], failure.stage, &failure.problem).await;
                result = Err(failure.problem);
                break;
            }
        }
    }
    for (pending, mut failure, keys) in rejected {
        if let Turn::Superseded(problem) = pending.turn(observed.resource.as_ref()) {
            failure = problem.into();
        }
        let (rejected_for, next_check) = report::failed(context, pending, &failure, &keys).await;
        match observed.rules.delete_rejected_after.map(|limit| limit.saturating_sub(rejected_for)) {
            Some(left) if left.is_zero() => {
                result = result.and(apply(context, observed, [Step::DeleteUpload(pending.clone())]).await);
            }
            left => timers.wake_in(left.map_or(next_check, |left| left.min(next_check))),
        }
    }
    result
}

/// Stores and deletes one upload. `keys` gets the names of its keys.
async fn take(
    context: &Context,
    observed: &mut Observed<'_>,
    pending: &Pending,
    keys: &mut Vec<String>,
) -> Result<(), Failure> {
    match pending.turn(observed.resource.as_ref()) {
        Turn::Superseded(problem) => return Err(problem.into()),
        Turn::Stored => {}
        Turn::Due => {
            let Some(upload) = observe::upload(context, pending).await.map_err(Stage::Find.failure())? else {
                return Ok(());
            };
            keys.extend(upload.data.keys().cloned());
            let creation = plan::admit(observed, &upload)?;
            apply(context, observed, creation).await.map_err(Stage::Create.failure())?;
            // Nothing can be created in a namespace that is being deleted.
            if observed.resource.is_none() {
                return Ok(());
            }
            // A first upload rarely finds data, and the check-and-set fails if it does. Any failure takes the long way.
            let is_first = observed.stored.is_none() && observed.status().secret.is_none() && !upload.is_partial();
            if !(is_first
                && context.store().creates_unread()
                && save(context, observed, pending, &upload).await.is_ok())
            {
                observe::stored(context, observed).await;
                save(context, observed, pending, &upload).await?;
            }
        }
    }
    // The Event goes first: once the upload is gone, nothing would bring us back to it.
    report::succeeded(context, pending).await.map_err(Stage::Store.failure())?;
    apply(context, observed, [Step::DeleteUpload(pending.clone())]).await.map_err(Stage::Store.failure())
}

async fn save(
    context: &Context,
    observed: &mut Observed<'_>,
    pending: &Pending,
    upload: &Upload,
) -> Result<(), Failure> {
    let steps = plan::plan(observed, pending, upload, Timestamp::now())?;
    apply(context, observed, steps).await.map_err(|problem| match store::Refusal::of(&problem) {
        Some(store::Refusal::TooLarge) => problem.into(),
        _ => Stage::Store.failure()(problem),
    })?;
    if pending.turn(observed.resource.as_ref()) == Turn::Stored {
        return Ok(());
    }
    let message = format!(
        "the data of {} is stored, but the RemoteSecret CRD has no status.lastUpload for its receipt; have an admin \
         upgrade the CRD",
        observed.key
    );
    Err(Stage::Store.failure()(Problem::retry("OutdatedCrd", message)))
}
