//! The two watches per scope, and which ManagedToken each change wakes.
//!
//! Secrets are watched as metadata, and all that is kept of them is who owns which output.

use std::convert::Infallible;

use common::secret::Mark;
use common::watch::{Change, Watch};
use common::{Key, retry};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::core::PartialObjectMeta;

use crate::api::{KIND, Managed};
use crate::context::{Context, Mirrors};

/// Follows the namespaces that are served, for ever.
pub async fn follow(context: &Context) -> Infallible {
    let (process, namespaces) = (context.process(), context.namespaces());
    let (tokens, secrets) = (Watch::new(process, namespaces), Watch::new(process, namespaces));
    tokio::select! {
        never = tokens.run(|change| token_changed(context, change)) => never,
        never = secrets.run(|change| secret_changed(context, change)) => never,
    }
}

/// Asks for a pass over every ManagedToken in a namespace, or in all.
pub fn wake_all(context: &Context, scope: Option<&str>) {
    let tokens = context.mirrors().tokens.select(scope, |key, token| Some((key.clone(), token.clone())));
    tokens.iter().for_each(|(key, token)| wake_with_many(context, key, token));
}

/// A refresh that is due must not wait for all the others, also before a first pass has set its timer.
fn wake_with_many(context: &Context, key: &Key, token: &Managed) {
    let queue = context.reads().queue();
    queue.add_bulk(key.clone());
    if let Some(status) = token.status.as_ref().filter(|status| status.expires_at.is_some()) {
        let wait = status.next_refresh_at.as_ref().map(|time| retry::until(time.0, Timestamp::now()));
        queue.add_after(key.clone(), wait.unwrap_or_default());
    }
}

fn token_changed(context: &Context, change: Change<'_, Managed>) {
    let Mirrors { tokens, endings, .. } = context.mirrors();
    endings.hear(&change);
    let keep = |token: Managed| Some(token.trimmed());
    tokens.take_in(change, keep, |update| match update.new {
        Some(token) if update.listed => wake_with_many(context, update.key, token),
        _ => context.reads().queue().add(update.key.clone()),
    });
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
