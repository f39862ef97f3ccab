//! One pass over one ManagedToken or TokenIssuer: observe, plan, apply, report.

use common::scope::Standing;
use common::{Fault, Key, Outcome, Problem, lock};

use crate::api::Managed;
use crate::apply::{Progress, apply};
use crate::context::Context;
use crate::credentials::Credentials;
use crate::{observe, plan, report, schedule};

/// Brings the resource `key` up to date. One without a namespace is a TokenIssuer.
pub async fn reconcile(context: &Context, key: Key) -> Outcome {
    let outcome =
        if key.namespace.is_empty() { Box::pin(lender(context, key)).await } else { token(context, key).await };
    if !context.reads().ahead().is_busy() {
        context.shared().clear();
    }
    outcome
}

async fn lender(context: &Context, key: Key) -> Outcome {
    let lender = match observe::lender(context, &key.name).await {
        // The tokens that name it report this, and its watch starts once the right is there.
        Err(problem) if Fault::of(&problem) == Some(Fault::Forbidden) => None,
        lender => lender?,
    };
    let Some(lender) = lender else {
        context.reporter().forget(&key);
        return Ok(None);
    };
    let result = observe::lenders_credentials(context, &lender).await.and_then(|(key, secret)| {
        plan::check_lender(
            lender.spec()?,
            &Credentials { key: &key, secret: secret.as_ref() },
            context.issuers().allowed(),
        )
    });
    report::lender(context, &lender, result).await
}

async fn token(context: &Context, key: Key) -> Outcome {
    let memory = lock(context.memories()).remove(&key).unwrap_or_default();
    let Some((object, is_gone)) = observe::resource(context, &key) else {
        observe::marked(context, &key, &memory.written).iter().for_each(|output| context.outputs().forget(output));
        context.reporter().forget(&key);
        return Ok(None);
    };
    let outside = match context.scope().standing(&key.namespace) {
        Standing::Served if context.mirrors().marked.covers(&key.namespace) => None,
        Standing::Outside(problem) => Some(problem),
        // The end of its list brings a pass. One scope that fails holds up no other.
        Standing::Served | Standing::Unknown => {
            lock(context.memories()).insert(key, memory);
            return Ok(None);
        }
    };
    let expires = object.status.as_ref().and_then(|status| Some(status.expires_at.as_ref()?.0.as_millisecond()));
    let mut progress = Progress { memory, changed: None, expires, refresh_at: None, is_postponed: false };
    let result = Box::pin(work(context, &object, is_gone, outside, &mut progress)).await;
    let result = result.inspect_err(|problem| context.scope().note(&key.namespace, problem));
    if is_gone && result.is_ok() {
        context.mirrors().endings.settled(&key);
        // That pass forgets it.
        context.reads().queue().add(key.clone());
    }
    let outcome = report::report(context, &object, is_gone, &mut progress, result).await;
    lock(context.memories()).insert(key, progress.memory);
    outcome
}

async fn work(
    context: &Context,
    object: &Managed,
    is_gone: bool,
    outside: Option<Problem>,
    progress: &mut Progress,
) -> Result<(), Problem> {
    let observed = match outside {
        Some(problem) => observe::from_outside(object, is_gone, problem)?,
        None => observe::observe(context, object, is_gone, &progress.memory.written).await?,
    };
    if let Some(order) = &observed.order {
        progress.expires = observed.placed.as_ref().map(|token| token.life.expires);
        order.iter().for_each(|order| progress.memory.expect(order.inputs));
    }
    let steps = plan::plan(&observed, &progress.memory, schedule::now());
    if plan::needs_confirming(&steps) {
        observe::confirm(context, &observed).await?;
    }
    apply(context, &observed, steps, progress).await
}
