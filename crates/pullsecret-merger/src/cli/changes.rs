//! What the controller's passes would do to each target.

use std::collections::BTreeSet;
use std::rc::Rc;

use common::{Key, Problem};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::dry_run::DryRunSecret;
use super::snapshot::{Snapshot, name_of};
use crate::controller::copy::{self, Effect, RuleResult, WriteKind};
use crate::controller::list_copies;
use crate::model::docker::RegistryChanges;
use crate::model::job::Job;
use crate::model::rollout::Rollout;
use crate::model::rule::Rule;
use crate::model::targets;

const READS_AT_ONCE: usize = 16;
/// Reading one copy by itself takes about as long as listing this many.
const LISTED_PER_READ: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Update,
    Remove,
    Fail,
    Keep,
}

/// What one rule would do to one object.
#[derive(Serialize)]
pub struct Change {
    pub namespace: String,
    pub kind: &'static str,
    pub name: String,
    pub rule: String,
    pub action: Action,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    #[serde(skip_serializing_if = "RegistryChanges::is_empty")]
    pub registries: RegistryChanges,
    /// Whether a Pod that could pull before may no longer.
    #[serde(skip)]
    pub takes_away: bool,
}

impl Change {
    pub fn new(kind: &'static str, key: &Key, rule: String, action: Action, detail: impl ToString) -> Self {
        Self {
            namespace: key.namespace.clone(),
            kind,
            name: key.name.clone(),
            rule,
            action,
            detail: detail.to_string(),
            registries: RegistryChanges::default(),
            takes_away: action == Action::Remove,
        }
    }

    fn of_copy(key: &Key, rule: &Rule, action: Action, detail: impl ToString) -> Self {
        Self::new("Secret", key, name_of(rule), action, detail)
    }
}

/// Finds the current copies in one list of the whole cluster's, if that is quicker than reading each of the `chosen`.
pub async fn list_copies_if_quicker(snapshot: &Snapshot, chosen: &[Rc<Rollout>]) -> Result<(), Problem> {
    let Snapshot { client, cluster, .. } = snapshot;
    let reads: usize = chosen.iter().map(|rollout| cluster.copies.owned_by(&rollout.rule).len()).sum();
    if reads * LISTED_PER_READ <= cluster.copies.count() {
        return Ok(());
    }
    let rollouts = snapshot.rollouts();
    let record = |found| {
        list_copies::record_if_current(cluster, &rollouts, &found);
    };
    list_copies::for_each_copy(client, None, record).await
}

/// What becomes of every target of the `chosen` rollouts, also at the hands of other rules, in order of namespace.
/// Failures are recorded in the rollouts, as the controller records them.
pub async fn of(snapshot: &Snapshot, chosen: &[Rc<Rollout>]) -> Result<Vec<Change>, Problem> {
    let cluster = &snapshot.cluster;
    let rollouts = snapshot.rollouts();
    let jobs = || chosen.iter().flat_map(|rollout| targets::all(cluster, rollout)).collect::<BTreeSet<_>>();

    let copies = jobs().into_iter().filter_map(|job| if let Job::Copy(key) = job { Some(key) } else { None });
    let passes = futures::stream::iter(copies).map(async |key| passes_over_copy(snapshot, &rollouts, &key).await);
    let mut changes: Vec<_> = passes.buffered(READS_AT_ONCE).try_concat().await?;

    // References follow the copies, so the jobs are worked out again.
    for job in jobs() {
        let Job::Account(key) = job else { continue };
        let Some(edit) = targets::account_edit(cluster, &rollouts, &key) else { continue };
        let Some(rollout) = chosen.iter().find(|rollout| edit.concerns(rollout.rule.name())) else { continue };
        let adds = edit.adds.iter().map(|reference| format!("add the reference to {}", reference.secret));
        let removes = edit.removes.iter().map(|reference| format!("remove the reference to {}", reference.secret));
        let detail = adds.chain(removes).collect::<Vec<_>>().join(", ");
        let mut change = Change::new("ServiceAccount", &key, name_of(&rollout.rule), Action::Update, detail);
        change.takes_away = edit.removes.iter().any(|gone| edit.adds.iter().all(|new| new.secret != gone.secret));
        changes.push(change);
    }
    changes.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    Ok(changes)
}

/// Runs the pass over a copy. After a release it runs another, as the watch would ask for.
async fn passes_over_copy(snapshot: &Snapshot, rollouts: &[Rc<Rollout>], key: &Key) -> Result<Vec<Change>, Problem> {
    let secret = DryRunSecret::read(&snapshot.client, &snapshot.cluster, key).await?;
    let mut results = Vec::new();
    let mut pass = copy::reconcile(&snapshot.cluster, rollouts, &secret, key).await;
    if let Some(released) = pass.acted.take_if(|acted| matches!(acted.result, Ok(Effect::Released(_)))) {
        results.push(released);
        pass = copy::reconcile(&snapshot.cluster, rollouts, &secret, key).await;
    }
    results.extend(pass.acted);
    results.extend(pass.others);
    Ok(results.into_iter().filter_map(|result| describe(key, result, &secret)).collect())
}

fn describe(key: &Key, result: RuleResult, secret: &DryRunSecret<'_>) -> Option<Change> {
    let change = |action, detail: &str| Change::of_copy(key, &result.rollout.rule, action, detail);
    let effect = match result.result {
        Ok(effect) => effect,
        Err(problem) => {
            let failure = change(Action::Fail, &problem.message);
            result.rollout.failing.borrow_mut().insert(Job::Copy(key.clone()), problem);
            return Some(failure);
        }
    };
    let write = match effect {
        Effect::Nothing | Effect::NamespaceTerminating => return None,
        Effect::Current => return Some(change(Action::Keep, "")),
        Effect::Released(WriteKind::Delete) => return Some(change(Action::Remove, "")),
        Effect::Released(_) => return Some(change(Action::Remove, "others have a part in it, so only its logins go")),
        Effect::Delivered { write, .. } => write,
    };
    let registries = secret.registry_changes.take();
    let mut change = match write {
        WriteKind::Create => change(Action::Create, ""),
        WriteKind::PatchLogins if registries.is_empty() => change(Action::Update, "its logins are written anew"),
        WriteKind::PatchLogins => change(Action::Update, &registries.clause()),
        WriteKind::PatchMetadata => change(Action::Update, "only its metadata changes"),
        WriteKind::Recreate | WriteKind::Delete => change(Action::Update, "it is deleted and created again"),
    };
    change.takes_away = !registries.removed.is_empty();
    change.registries = registries;
    Some(change)
}
