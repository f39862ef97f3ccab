//! The pass over one ServiceAccount. It works from the cache, so an edit costs one write.

use std::rc::Rc;

use common::{Key, Outcome, Problem};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, Patch, PatchParams};

use crate::account::{Account, Edit, Reference};
use crate::controller::{Controller, Job, Rollout, Selected};
use crate::rule::Rule;

impl Edit {
    fn concerns(&self, rule: &Rule) -> bool {
        self.adds.iter().chain(&self.removes).any(|reference| reference.rule == rule.name())
    }
}

impl Controller {
    pub(super) async fn account_pass(&self, key: &Key) -> Outcome {
        // The end of the list brings a pass for each account that needs one.
        let Some((_, cache)) = self.accounts.synced() else { return Ok(None) };
        let (job, rollouts) = (Job::Account(key.clone()), self.rollouts());
        let edit = cache.get(key).and_then(|account| self.plan_account(&rollouts, key, &account));
        let result = match &edit {
            Some(edit) => self.edit_account(key, edit).await.map(|new| cache.put(&new.metadata, Account::of(&new))),
            None => Ok(()),
        };
        for rollout in &rollouts {
            let concerned = edit.as_ref().is_some_and(|edit| edit.concerns(&rollout.rule));
            rollout.wrote.set(rollout.wrote.get() || (concerned && result.is_ok()));
            self.file(rollout, &job, result.as_ref().err().filter(|_| concerned));
        }
        result.map(|()| None)
    }

    async fn edit_account(&self, key: &Key, edit: &Edit) -> Result<ServiceAccount, Problem> {
        // Counted per reference, so that several rules arriving in turn are not taken for a fight.
        let front = |reference: &Reference| Key::new(&key.namespace, format!("{} ({})", key.name, reference.secret));
        let fights = &self.outputs.fights;
        edit.adds.iter().try_for_each(|reference| fights.check("ServiceAccount", &front(reference)))?;
        let api = Api::<ServiceAccount>::namespaced(self.process.client.clone(), &key.namespace);
        let params = PatchParams { field_manager: Some("quintet".to_owned()), ..PatchParams::default() };
        let written = api.patch(&key.name, &params, &Patch::Merge(&edit.patch)).await;
        let written =
            written.map_err(|error| Problem::kube_write(format_args!("update ServiceAccount {key}"), &error))?;
        edit.removes.iter().for_each(|reference| fights.forget(&front(reference)));
        edit.adds.iter().for_each(|reference| fights.repaired(&front(reference)));
        Ok(written)
    }

    /// A reference is added once the rule's own copy is there, so that none points at a stranger's
    /// Secret. It stays while the copy is merely missing, and while its rule is not understood.
    fn plan_account(&self, rollouts: &[Rc<Rollout>], key: &Key, account: &Account) -> Option<Edit> {
        let rules = || rollouts.iter().map(|rollout| &rollout.rule);
        let wanted = rules().filter(|rule| {
            rule.accounts.include(&key.name)
                && self.serves(rule, &key.namespace)
                && self.ledger.is_held_by(&Key::new(&key.namespace, &rule.secret.name), rule)
        });
        let wanted = wanted.map(|rule| Reference { secret: rule.secret.name.clone(), rule: rule.name().to_owned() });
        account.plan(wanted.collect(), |reference| {
            rules().find(|rule| rule.name() == reference.rule).is_none_or(|rule| {
                rule.secret.name == reference.secret
                    && rule.accounts.include(&key.name)
                    && self.selects(rule, &key.namespace) != Selected::No
            })
        })
    }

    pub(super) fn wake_accounts_in(&self, namespace: &str) {
        let Some((_, cache)) = self.accounts.synced() else { return };
        let rollouts = self.rollouts();
        for (key, account) in cache.in_namespace(namespace) {
            let job = Job::Account(key.clone());
            let failing = rollouts.iter().any(|rollout| rollout.failing.borrow().contains_key(&job));
            if failing || self.plan_account(&rollouts, &key, &account).is_some() {
                self.wake(job, true);
            }
        }
    }

    /// The ServiceAccounts that need an edit for the sake of `rule`.
    pub fn accounts_behind(&self, rule: &Rule) -> Vec<Key> {
        let Some((_, cache)) = self.accounts.synced() else { return Vec::new() };
        let rollouts = self.rollouts();
        let edit = |key: &Key| self.plan_account(&rollouts, key, &*cache.get(key)?);
        cache.keys().into_iter().filter(|key| edit(key).is_some_and(|edit| edit.concerns(rule))).collect()
    }
}
