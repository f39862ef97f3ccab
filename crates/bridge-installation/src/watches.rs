//! The one watch: the Secret, by name and as metadata.

use std::convert::Infallible;

use common::watch::Watch;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;

use crate::context::Context;

pub async fn follow(context: &Context) -> Infallible {
    let watch = Watch::<PartialObjectMeta<Secret>>::named(context.process(), context.key());
    watch.run(|change| context.reads().hear(&change)).await
}

pub async fn wake_all(context: &Context) -> Infallible {
    context.reads().queue().add(context.key().clone());
    std::future::pending().await
}
