//! With `--migrate-from`, a RemoteSecret's data moves before its uploads are taken in.

use std::time::Duration;

use common::{Problem, Problems};

use super::uploads::ingest;
use crate::apply::apply;
use crate::context::Context;
use crate::failure::Stage;
use crate::observed::Observed;
use crate::store::Refusal;
use crate::{observe, plan, report};

pub async fn move_and_ingest(
    context: &Context,
    observed: &mut Observed<'_>,
    timers: &mut Problems,
) -> Result<(), Problem> {
    if observed.resource.is_none() {
        let ingested = ingest(context, observed, timers).await;
        // One that an upload has created has the old store looked at in a pass of its own.
        timers.wake_in(observed.resource.is_some().then_some(Duration::ZERO));
        return ingested;
    }
    let Err(problem) = migrate(context, observed).await else { return ingest(context, observed, timers).await };
    let has_data = |observed: &Observed<'_>| observed.stored().is_ok_and(|stored| stored.data.is_some());
    // Uploads wait for data that has yet to move, unless it never can: then a smaller one is the way out.
    if !problem.is_stale() && (has_data(observed) || Refusal::of(&problem) == Some(Refusal::TooLarge)) {
        ingest(context, observed, timers).await?;
    } else {
        report::uploads::waiting(context, observed.uploads, Stage::Store, &problem).await;
    }
    if !has_data(observed) {
        observed.stored = Some(Err(problem.clone()));
    }
    Err(Stage::Store.failure()(problem).problem)
}

/// Copies the data, reads it back, and only then deletes it in the old store.
async fn migrate(context: &Context, observed: &mut Observed<'_>) -> Result<(), Problem> {
    if context.memory().moved().contains(observed.key) {
        return Ok(());
    }
    observe::stored(context, observed, None).await;
    let old = observe::old_stored(context, observed).await?;
    if old.data.is_some() && observed.stored().is_ok_and(|new| new.revision > old.revision) {
        observe::stored(context, observed, Some(old.revision)).await;
    }
    if let Some(copy) = plan::data::copy(observed, &old)? {
        // Data that has arrived without its number has not moved yet.
        let copied = apply(context, observed, [copy]).await;
        copied.inspect_err(|problem| observed.stored = Some(Err(problem.clone())))?;
        observe::stored(context, observed, None).await;
    }
    apply(context, observed, plan::data::retire(observed, &old)?).await?;
    if !old.is_behind || observed.stored()?.data.is_some() {
        context.memory().moved().insert(observed.key.clone());
    }
    Ok(())
}
