//! The two watches per scope, and which ManagedToken each change wakes.
//!
//! Secrets are watched as metadata, and all that is kept of them is who owns which output.

use std::convert::Infallible;

use common::secret::Mark;
use common::watch::{Change, Watch};
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;

use crate::api::{KIND, Managed};
use crate::context::Context;

/// Follows `namespaces`, or the whole cluster if there are none, for ever.
pub async fn follow(context: &Context, namespaces: &[String]) -> Infallible {
    let (process, queue) = (context.process(), context.reads().queue());
    let (tokens, secrets) = (Watch::new(process, namespaces), Watch::new(process, namespaces));
    let keep = |token: Managed| Some(token.trimmed());
    let tokens = context.mirrors().tokens.follow(tokens, keep, |update| {
        if update.listed { queue.add_bulk(update.key.clone()) } else { queue.add(update.key.clone()) }
    });
    tokio::select! {
        never = tokens => never,
        never = secrets.run(|change| secret_changed(context, change)) => never,
    }
}

/// Asks for a pass over every ManagedToken in a namespace, or in all.
pub fn wake_all(context: &Context, scope: Option<&str>) {
    let tokens = context.mirrors().tokens.select(scope, |key, _| Some(key.clone()));
    tokens.into_iter().for_each(|key| context.reads().queue().add_bulk(key));
}

fn secret_changed(context: &Context, change: Change<'_, PartialObjectMeta<Secret>>) {
    let marked = &context.mirrors().marked;
    context.reads().hear(&change);
    if let Change::ListDone(scope) = change
        && !marked.covers(scope.unwrap_or_default())
    {
        wake_all(context, scope);
    }
    // A mark that was copied from another namespace gives its owner no say here.
    let owner = |secret: PartialObjectMeta<Secret>| {
        let owner = Mark::of(&secret.metadata)?.owner;
        (owner.kind == KIND && Some(owner.key.namespace) == secret.metadata.namespace).then_some(owner.key.name)
    };
    marked.take_in(change, owner, |_| {});
}
