//! Which ServiceAccounts need an edit, and where the targets of a rollout stand.

use common::Key;
use common::status::MAX_FAILING_TARGETS;

use super::Observed;
use crate::account::{Edit, Reference};
use crate::job::Job;
use crate::memory::Rollout;
use crate::rule::Rule;
use crate::status::{MAX_LISTED, Survey};

/// A reference is added once the rule's own copy is there, so that none points at a stranger's
/// Secret. It stays while the copy is merely missing, and while its rule is not understood.
pub fn account(Observed { cluster, rollouts }: &Observed<'_>, key: &Key) -> Option<Edit> {
    let rules = || rollouts.iter().map(|rollout| &rollout.rule);
    let wanted = rules().filter(|rule| {
        rule.accounts.include(&key.name)
            && cluster.serves(rule, &key.namespace)
            && cluster.ledger.is_held_by(&Key::new(&key.namespace, &rule.secret.name), rule)
    });
    let wanted = wanted.map(|rule| Reference { secret: rule.secret.name.clone(), rule: rule.name().to_owned() });
    cluster.accounts.synced()?.1.get(key)?.plan(wanted.collect(), |reference| {
        rules().find(|rule| rule.name() == reference.rule).is_none_or(|rule| {
            rule.secret.name == reference.secret
                && rule.accounts.include(&key.name)
                && cluster.selects(rule, &key.namespace) != Some(false)
        })
    })
}

/// The passes over ServiceAccounts that need an edit for the sake of `rule`.
fn accounts_behind(observed: &Observed<'_>, rule: &Rule) -> impl Iterator<Item = Job> {
    let keys = observed.cluster.accounts.keys_in(None).into_iter();
    keys.filter(|key| account(observed, key).is_some_and(|edit| edit.concerns(rule.name()))).map(Job::Account)
}

/// A pass over every target that `rule` has, had or may get.
pub fn all(observed: &Observed<'_>, rule: &Rule) -> impl Iterator<Item = Job> {
    let cluster = observed.cluster;
    let served = cluster.candidates(rule).into_iter().filter(|namespace| cluster.serves(rule, namespace));
    let others = cluster.ledger.held_by(rule, |key, _| cluster.disowns(rule, key).then(|| key.clone()));
    let copies = served.map(|namespace| Key::new(namespace, &rule.secret.name)).chain(others);
    copies.map(Job::Copy).chain(accounts_behind(observed, rule))
}

pub fn survey(observed: &Observed<'_>, rollout: &Rollout) -> Survey {
    let (cluster, rule, failing) = (observed.cluster, &rollout.rule, rollout.failing.borrow());
    let mut survey = Survey { wrote: rollout.wrote.get(), failing_count: failing.len(), ..Survey::default() };
    survey.failing = failing.iter().take(MAX_FAILING_TARGETS).map(|(job, why)| (job.clone(), why.clone())).collect();
    for namespace in cluster.candidates(rule) {
        if !cluster.serves(rule, &namespace) {
            survey.pending |= cluster.selects(rule, &namespace).is_none();
            continue;
        }
        let key = Key::new(namespace, &rule.secret.name);
        if cluster.ledger.is_held_by(&key, rule) {
            survey.managed_count += 1;
            survey.managed.extend((survey.managed.len() < MAX_LISTED).then(|| key.namespace.clone()));
        }
        let behind = rollout.content.as_ref().is_some_and(|content| !cluster.ledger.is_current(&key, content));
        survey.pending |= behind && !rollout.has_failed(&Job::Copy(key));
    }
    let expiries = cluster.ledger.held_by(rule, |key, content| {
        survey.pending |= cluster.disowns(rule, key) && !rollout.has_failed(&Job::Copy(key.clone()));
        content?.expires
    });
    survey.expires = expiries.into_iter().min();
    survey.pending |= (rule.is_retired() || !rule.accounts.0.is_empty()) && cluster.accounts.synced().is_none();
    survey.pending |= accounts_behind(observed, rule).any(|job| !rollout.has_failed(&job));
    survey
}
