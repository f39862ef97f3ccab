//! The writes, and the calls to ECR.

pub mod tokens;

use common::secret::{self, Written};
use common::{Key, Problem, finalizer};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, Patch, PatchParams};

use crate::account::{Account, Edit, Reference};
use crate::api::FINALIZER;
use crate::context::Context;
use crate::plan::Step;

/// Carries out one step, and returns what became of its Secret, if it has one.
pub async fn apply(context: &Context, step: Step) -> Result<Written, Problem> {
    let client = &context.process().client;
    tracing::debug!("{step}");
    match step {
        Step::Keep(wanted, write) => return context.outputs().apply(client, &wanted, write).await,
        Step::Release(key, write) => {
            return secret::write(client, &key, write).await.inspect(|_| context.outputs().forget(&key));
        }
        Step::AddFinalizer(resource) => {
            let written = finalizer::add(client, &resource.stored, &[FINALIZER]).await?;
            written.into_iter().for_each(|stored| context.cluster().remember(stored));
        }
        Step::RemoveFinalizer(resource) => drop(finalizer::remove(client, &resource.stored, &[FINALIZER]).await?),
        Step::Link(key, edit) => link(context, &key, &edit).await?,
    }
    Ok(Written::Unchanged)
}

async fn link(context: &Context, key: &Key, edit: &Edit) -> Result<(), Problem> {
    // Counted per reference, so that several rules arriving in turn are not taken for a fight.
    let front = |reference: &Reference| Key::new(&key.namespace, format!("{} ({})", key.name, reference.secret));
    let fights = &context.outputs().fights;
    edit.adds.iter().try_for_each(|reference| fights.check("ServiceAccount", &front(reference)))?;
    let api = Api::<ServiceAccount>::namespaced(context.process().client.clone(), &key.namespace);
    let params = PatchParams { field_manager: Some("quintet".to_owned()), ..PatchParams::default() };
    let written = api.patch(&key.name, &params, &Patch::Merge(&edit.patch)).await;
    let written = written.map_err(|error| Problem::kube_write(format_args!("update ServiceAccount {key}"), &error))?;
    edit.removes.iter().for_each(|reference| fights.forget(&front(reference)));
    edit.adds.iter().for_each(|reference| fights.repaired(&front(reference)));
    if let Some((_, accounts)) = context.cluster().accounts.synced() {
        accounts.put(&written.metadata, Account::of(&written));
    }
    Ok(())
}
