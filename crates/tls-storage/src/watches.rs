//! What brings a pass: a watch on each named object, and a look at the files every second.

use std::convert::Infallible;
use std::time::Duration;

use common::Key;
use common::watch::{Change, Watch};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, select_all};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Resource;
use kube::core::PartialObjectMeta;

use crate::bundle::Kind;
use crate::context::Context;
use crate::folder;
use crate::settings::Origin;

/// Files are polled: a watch would miss a mounted volume's swap of links.
pub const POLL: Duration = Duration::from_secs(1);

pub async fn follow(context: &Context) -> Infallible {
    let secret = |name| watch::<Secret>(context, &Key::new(&*context.process().namespace, name));
    let mut tasks = vec![poll(context).boxed_local(), secret(&context.settings().flags.secret)];
    if let Some(Origin::Secret(name)) = context.settings().origin() {
        tasks.push(secret(name));
    }
    tasks.extend(context.settings().targets.iter().map(|target| match (target.kind, &Key::new("", &target.name)) {
        (Kind::Validating, key) => watch::<ValidatingWebhookConfiguration>(context, key),
        (Kind::Mutating, key) => watch::<MutatingWebhookConfiguration>(context, key),
        (Kind::Crd, key) => watch::<CustomResourceDefinition>(context, key),
        (Kind::ApiService, key) => watch::<APIService>(context, key),
        (Kind::ConfigMap, key) => watch::<ConfigMap>(context, &Key::new(&*context.process().namespace, &key.name)),
    }));
    select_all(tasks).await.0
}

pub fn wake_all(context: &Context) {
    context.reads().queue().add(context.key());
}

/// A watch only says that something happened. There is one job, and each of its passes reads everything.
fn watch<'a, K>(context: &'a Context, key: &Key) -> LocalBoxFuture<'a, Infallible>
where
    K: Resource<DynamicType = ()> + Clone + 'static,
{
    let run = Watch::<PartialObjectMeta<K>>::named(context.process(), key).optional().run(|change| {
        if !matches!(change, Change::ListStarted(_) | Change::Listed(_)) {
            wake_all(context);
        }
    });
    run.boxed_local()
}

async fn poll(context: &Context) -> Infallible {
    let files = context.settings().files();
    loop {
        tokio::time::sleep(POLL).await;
        if context.memory().await.files_seen != Some(folder::stamp(&files)) {
            wake_all(context);
        }
    }
}
