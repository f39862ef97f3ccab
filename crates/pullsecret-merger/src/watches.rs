//! The watches, and which passes each change asks for.
//!
//! Secrets, Namespaces and Pods are watched as metadata. Of other people's Secrets nothing is kept.

use std::convert::Infallible;

use common::cache::{Cache, Update};
use common::watch::{Change, Watch};
use common::{Key, finalizer, leader};
use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use kube::core::PartialObjectMeta;
use tokio::sync::SetOnce;

use crate::account::Account;
use crate::api::Stored;
use crate::controller::{Controller, Job, Namespace, Resource};
use crate::plan::Holder;
use crate::rule::{AccountNames, Places, Rule};
use crate::selector::{Matcher, Traits};

type SecretMeta = PartialObjectMeta<core::Secret>;

/// Namespaces and ServiceAccounts are small, and there may be tens of thousands.
const SMALL_OBJECTS_PAGE: u32 = 250;

impl Controller {
    /// Watches for ever, and works whenever this replica leads and the first lists are complete.
    pub async fn run(&self) -> Infallible {
        let secrets_listed = SetOnce::new();
        let watch = async {
            match &self.flag_rule {
                Some(rule) => self.watch_by_name(rule, &secrets_listed).await,
                None => self.watch_cluster(&secrets_listed).await,
            }
        };
        let work = leader::lead(&self.process, &self.args.lease, async || {
            secrets_listed.wait().await;
            self.work().await
        });
        tokio::join!(watch, work).0
    }

    async fn watch_by_name(&self, rule: &Rule, listed: &SetOnce<()>) -> Infallible {
        self.target_names.borrow_mut().insert(rule.secret.name.clone());
        let inputs = rule.sources.iter().cloned().chain([self.state_key(rule)]).map(|key| {
            Watch::<SecretMeta>::named(&self.process, &key).run(|change| {
                if !matches!(change, Change::ListStarted(_) | Change::Listed(_)) {
                    self.wake_rules();
                }
            })
        });
        let target = Watch::named(&self.process, &rule.owner.key).run(|change| self.secret_changed(change, listed));
        tokio::join!(target, join_all(inputs)).0
    }

    async fn watch_cluster(&self, listed: &SetOnce<()>) -> Infallible {
        let resources = Watch::<Stored>::new(&self.process, &[]);
        let resources =
            self.resources.follow(resources, |stored| Some(stored.into()), |update| self.rule_changed(&update));
        let namespaces = Watch::<PartialObjectMeta<core::Namespace>>::new(&self.process, &[]);
        let namespaces = self.namespaces.follow(
            namespaces.page_size(SMALL_OBJECTS_PAGE),
            |found| {
                let terminating = found.metadata.deletion_timestamp.is_some();
                Some(Namespace { traits: Traits::of(found.metadata), terminating })
            },
            |update| self.scope_changed(&update.key.name, &update),
        );
        let secrets = Watch::new(&self.process, &[]);
        // The rules say which of these objects are worth keeping.
        let narrowed = async {
            tokio::join!(self.resources.synced(), self.namespaces.synced());
            self.narrow();
            let resume = || self.rollouts().iter().for_each(|rollout| self.fan_out(rollout));
            tokio::join!(
                secrets.run(|change| self.secret_changed(change, listed)),
                self.pods.run(async |filter, cache| self.watch_pods(filter, cache).await, resume),
                self.accounts.run(async |filter, cache| self.watch_accounts(filter, cache).await, resume),
            )
        };
        tokio::join!(resources, namespaces, narrowed).0
    }

    fn rule_changed(&self, update: &Update<'_, Resource>) {
        let name = &update.key.name;
        if let (Some(old), Some(new)) = (update.old, update.new)
            && old.rule == new.rule
            && finalizer::held(&old.stored) == finalizer::held(&new.stored)
        {
            return self.wake_report(name);
        }
        if self.resources.is_synced() {
            self.narrow();
        }
        self.wake(Job::Rule(name.clone()), true);
    }

    /// Derives from the rules which Secrets, Pods and ServiceAccounts matter.
    fn narrow(&self) {
        let resources = self.resources.in_namespace("");
        let rules = || resources.iter().filter_map(|(_, resource)| resource.rule.as_ref().ok());
        *self.target_names.borrow_mut() = rules().map(|rule| rule.secret.name.clone()).collect();
        let pods = rules().filter_map(|rule| match &rule.places {
            Places::Selected { pods, .. } if !pods.is_empty() => Some(pods.clone()),
            _ => None,
        });
        self.pods.narrow_to(pods.collect());
        self.accounts.narrow_to(AccountNames(rules().flat_map(|rule| rule.accounts.0.iter().cloned()).collect()));
    }

    /// A namespace, or a Pod in it, changed in a way that may change which rules select it.
    fn scope_changed<T: PartialEq>(&self, namespace: &str, update: &Update<'_, T>) {
        if update.old == update.new {
            return;
        }
        for rollout in self.rollouts() {
            self.wake(Job::Copy(Key::new(namespace, &rollout.rule.secret.name)), !update.listed);
        }
    }

    fn secret_changed(&self, change: Change<'_, SecretMeta>, first_list: &SetOnce<()>) {
        let (secret, exists, listed) = match change {
            Change::ListStarted(_) => return self.ledger.list_started(),
            Change::ListDone(_) => {
                self.ledger.list_done().into_iter().for_each(|key| self.wake(Job::Copy(key), false));
                // Later lists find it set already.
                let _ = first_list.set(());
                return self.wake_rules();
            }
            Change::Listed(secret) => (secret, true, true),
            Change::Applied(secret) => (secret, true, false),
            Change::Deleted(secret) => (secret, false, false),
        };
        let key = Key::of(&secret.metadata);
        for rule in self.readers.of(&key) {
            self.wake(Job::Rule(rule.name), true);
        }
        let matters = self.target_names.borrow().contains(&key.name)
            || self.ledger.knows(&key)
            || Holder::of(&secret.metadata).is_some();
        if matters && self.ledger.saw(&secret.metadata, exists, listed) {
            if !self.leading.get() {
                self.ledger.prune(&key);
            }
            self.wake(Job::Copy(key), !listed);
        }
    }

    async fn watch_pods(&self, filter: &[Matcher], cache: &Cache<Vec<usize>>) -> Infallible {
        if filter.is_empty() {
            return std::future::pending().await;
        }
        let keep = |pod: PartialObjectMeta<core::Pod>| {
            let traits = Traits::of(pod.metadata);
            let matched: Vec<_> = (0..filter.len()).filter(|&index| filter[index].matches(&traits)).collect();
            (!matched.is_empty()).then_some(matched)
        };
        let watch = Watch::new(&self.process, &[]);
        cache.follow(watch, keep, |update| self.scope_changed(&update.key.namespace, &update)).await
    }

    /// It runs even if no rule names an account, since references may be left to remove.
    async fn watch_accounts(&self, names: &AccountNames, cache: &Cache<Account>) -> Infallible {
        let keep = |found: core::ServiceAccount| {
            let account = Account::of(&found);
            (names.include(found.metadata.name.as_deref()?) || !account.added.is_empty()).then_some(account)
        };
        let changed = |update: Update<'_, Account>| {
            if cache.is_synced() {
                self.wake(Job::Account(update.key.clone()), !update.listed);
            }
        };
        cache.follow(Watch::new(&self.process, &[]).page_size(SMALL_OBJECTS_PAGE), keep, changed).await
    }
}
