//! The writes, and the calls to ECR.

pub mod tokens;

use common::secret::{self, Written};
use common::{Key, Problem, finalizer};

use crate::account::{Account, Edit, FIELD, Reference};
use crate::api::FINALIZER;
use crate::context::Context;
use crate::plan::Step;

/// Carries out one step, and returns what became of its Secret, if it has one.
pub async fn apply(context: &Context, step: Step) -> Result<Written, Problem> {
    let client = &context.process().client;
    tracing::debug!("{step}");
    match step {
        Step::Keep(wanted, mut write) => {
            if let secret::Step::Create { by_name, .. } | secret::Step::Recreate { by_name, .. } = &mut write {
                *by_name |= !context.args().limits.secret_name.is_empty();
            }
            return context.outputs().apply(client, &wanted, write).await;
        }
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
    let fights = context.outputs().fights;
    let repairs = edit.adds.iter().filter(|_| !edit.owners.is_applied());
    repairs.clone().try_for_each(|reference| fights.check("ServiceAccount", &front(reference)))?;
    let written = FIELD.patch(&context.process().client, key, &edit.owners, &edit.patch).await?;
    edit.removes.iter().for_each(|reference| fights.forget(&front(reference)));
    repairs.for_each(|reference| fights.repaired(&front(reference)));
    if let Some((_, accounts)) = context.cluster().accounts.synced() {
        accounts.put(&written.metadata, Account::of(&written));
    }
    Ok(())
}
