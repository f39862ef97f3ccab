//! The three watches, and which passes their changes ask for. Secrets and ServiceAccounts arrive as
//! metadata, and nothing is kept of unrelated ones.

use std::convert::Infallible;

use common::cache::Update;
use common::secret::Mark;
use common::watch::{Change, Watch};
use common::{Key, key};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::PartialObjectMeta;
use kube::core::DeserializeGuard;

use crate::api::RemoteSecret;
use crate::context::Context;
use crate::inputs::{Kind, UNSEEN};
use crate::names;
use crate::upload::Pending;

/// Keeps the context's view of the cluster current, for ever.
pub async fn follow(context: &Context) -> Infallible {
    let (process, scope) = (&context.process, &context.rules.watched);
    let resources = Watch::<DeserializeGuard<RemoteSecret>>::new(process, scope);
    let keep = |object: DeserializeGuard<RemoteSecret>| Some(object.0.ok().map(slim));
    tokio::select! {
        never = context.resources.follow(resources, keep, |update| on_resource(context, &update)) => never,
        never = Watch::new(process, scope).run(|change| on_secret(context, &change)) => never,
        never = Watch::new(process, scope).run(|change| on_account(context, &change)) => never,
    }
}

/// Drops the metadata that no pass reads, such as kubectl's copy of the whole object.
pub fn slim(mut resource: RemoteSecret) -> RemoteSecret {
    let metadata = &mut resource.metadata;
    (metadata.labels, metadata.managed_fields) = (None, None);
    metadata.annotations.iter_mut().for_each(|annotations| annotations.retain(|name, _| name == names::RETAIN));
    resource
}

fn on_resource(context: &Context, update: &Update<'_, Option<RemoteSecret>>) {
    if update.listed {
        return context.queue.add_bulk(update.key.clone());
    }
    let version = update.new.and_then(Option::as_ref).map_or(UNSEEN, |resource| key::version(&resource.metadata));
    wake(context, Kind::RemoteSecret, update.key, version);
}

fn on_secret(context: &Context, change: &Change<'_, PartialObjectMeta<Secret>>) {
    context.delivered.take_in(change, delivered_for);
    let before = context.uploads.take_in(change, Pending::of);
    context.waiting.set(context.uploads.count() as u64);
    let (secret, now) = match change {
        Change::Applied(secret) => (secret, Pending::of(&secret.metadata)),
        Change::Deleted(secret) => (secret, None),
        Change::ListDone(scope) => return wake_all(context, *scope),
        Change::ListStarted(_) | Change::Listed(_) => return,
    };
    let key = Key::of(&secret.metadata);
    wake(context, Kind::Secret, &key, key::version(&secret.metadata));
    // The end of an upload that was stored is no news; that of a failing one is.
    let withdrawn = before.filter(|_| context.reports.withdraw(&key));
    for upload in now.iter().chain(&withdrawn) {
        wake(context, Kind::RemoteSecret, &upload.owner(), UNSEEN);
    }
}

fn on_account(context: &Context, change: &Change<'_, PartialObjectMeta<ServiceAccount>>) {
    let is_identity = |metadata: &ObjectMeta| names::label(metadata, names::AUTH_ACCOUNT).map(drop);
    let was_identity = context.identities.take_in(change, is_identity).is_some();
    match change {
        Change::Applied(account) | Change::Deleted(account) => {
            let key = Key::of(&account.metadata);
            wake(context, Kind::ServiceAccount, &key, key::version(&account.metadata));
            if was_identity != context.identities.contains(&key) {
                wake_all(context, Some(&key.namespace));
            }
        }
        Change::ListDone(scope) => wake_all(context, *scope),
        Change::ListStarted(_) | Change::Listed(_) => {}
    }
}

fn delivered_for(metadata: &ObjectMeta) -> Option<Key> {
    if let Some(mark) = Mark::of(metadata) {
        return (mark.owner.kind == names::KIND).then_some(mark.owner.key);
    }
    let (namespace, name) = names::annotation(metadata, names::MANAGED_BY)?.split_once('/')?;
    Some(Key::new(namespace, name)).filter(|owner| owner.check().is_ok())
}

fn wake(context: &Context, kind: Kind, key: &Key, version: u64) {
    context.inputs.heard(kind, key, version).into_iter().for_each(|owner| context.queue.add(owner));
}

/// After a list anything in its scope may have changed unheard, including what others deliver there.
fn wake_all(context: &Context, scope: Option<&str>) {
    let within = |key: &Key| scope.is_none_or(|namespace| namespace == key.namespace);
    let resources = context.resources.keys().into_iter().filter(within);
    let uploads = context.uploads.select(scope, |_, upload| Some(upload.owner()));
    resources.chain(uploads).chain(context.inputs.readers_in(scope)).for_each(|key| context.queue.add_bulk(key));
}
