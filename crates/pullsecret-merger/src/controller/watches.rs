//! The watches, which fill the caches and ask for passes.
//!
//! Secrets, Namespaces and Pods are watched as metadata. Of other people's Secrets nothing is kept.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use common::Key;
use common::k8s::cache::Update;
use common::k8s::namespaces::ServedNamespaces;
use common::k8s::watch::{Change, Watch};
use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use kube::core::PartialObjectMeta;

use super::context::{Context, Leader};
use super::wake;
use crate::api::RuleResource;
use crate::model::account::Account;
use crate::model::cluster::{CachedRule, MatchingPod, Namespace};
use crate::model::copy_index::CopyChange;
use crate::model::filtered_cache::{Filtered, FilteredCache};
use crate::model::indexed_cache::Indexed;
use crate::model::job::Job;
use crate::model::rule::{AccountNames, Rule};
use crate::model::selector::Matcher;
use crate::model::state;

type SecretMeta = PartialObjectMeta<core::Secret>;

/// Namespaces and ServiceAccounts are small, and there may be tens of thousands.
const SMALL_OBJECTS_PAGE: u32 = 250;
/// Pods come and go all the time, so their effect on the Pod policy's parameter is gathered for this long.
const POD_BATCH: Duration = Duration::from_secs(1);

pub async fn run(context: &Context) -> Infallible {
    match &context.args.rule {
        Some(rule) => watch_for_flags(context, rule).await,
        None => watch_for_resources(context).await,
    }
}

/// A rule by flags may touch only a few Secrets, so each has a watch of its own.
async fn watch_for_flags(context: &Context, rule: &Rule) -> Infallible {
    let process = &context.runtime.process;
    context.cluster.set_filters(std::slice::from_ref(rule));
    let mut inputs = rule.sources.clone();
    inputs.push(state::secret_key(rule, context.own_namespace()));
    let inputs = inputs.iter().map(|key| {
        Watch::<SecretMeta>::named(process, key).run(|change| context.runtime.dependencies.on_change(&change))
    });
    let target = Watch::named(process, &rule.owner.key).run(|change| on_secret_event(context, None, change));
    tokio::join!(target, join_all(inputs)).0
}

async fn watch_for_resources(context: &Context) -> Infallible {
    let cluster = &context.cluster;
    // The rules say which Secrets, Pods and ServiceAccounts are worth keeping, so those watches start later.
    let targets = async {
        cluster.rules.synced().await;
        cluster.namespaces.synced().await;
        update_filters(context);
        tokio::join!(
            watch_secrets(context),
            watch_filtered(context, &cluster.pods, async |pods| watch_pods(context, pods).await),
            watch_filtered(context, &cluster.accounts, async |accounts| watch_accounts(context, accounts).await),
        )
    };
    tokio::join!(watch_rules(context), watch_namespaces(context), watch_inputs(context), targets).0
}

async fn watch_rules(context: &Context) -> Infallible {
    let keep = |resource| Some(CachedRule::new(resource, &context.args.limits));
    let on_event = |change: Change<'_, RuleResource>| {
        context.deletions.on_change(&change);
        context.cluster.rules.apply(change, keep, |update| on_rule_change(context, &update));
    };
    Watch::new(&context.runtime.process, &[]).run(on_event).await
}

fn on_rule_change(context: &Context, update: &Update<'_, CachedRule>) {
    let name = &update.key.name;
    if let (Some(old), Some(new)) = (update.old, update.new)
        && old.asks_for_the_same_as(new)
    {
        // Someone else may have changed the status.
        wake::report(context, name);
        return;
    }
    update_filters(context);
    wake::pod_policy(context, Duration::ZERO);
    context.runtime.queue.add(Job::Rule(name.clone()));
}

fn update_filters(context: &Context) {
    context.cluster.set_filters(&context.cluster.followed_rules());
    context.filters_changed.send_replace(());
}

async fn watch_namespaces(context: &Context) -> Infallible {
    let watch = Watch::new(&context.runtime.process, &[]).page_size(SMALL_OBJECTS_PAGE);
    let keep = |found: PartialObjectMeta<core::Namespace>| Some(Namespace::from(found.metadata));
    let on_change = |update: Update<'_, Namespace>| {
        if update.old != update.new {
            context.if_leading(|leader| on_namespace_change(leader, &update));
        }
    };
    context.cluster.namespaces.follow(watch, keep, on_change).await
}

fn on_namespace_change(leader: Leader<'_>, update: &Update<'_, Namespace>) {
    let name = &update.key.name;
    for rollout in leader.state.rollouts() {
        let rule = &rollout.rule;
        let matches = update.old.into_iter().chain(update.new).any(|it| rule.matches_namespace(name, &it.attributes));
        let has_copy = leader.context.cluster.copies.is_owned_by(&rule.copy_in(name), rule);
        if matches || has_copy || rule.pod_selectors().is_some() {
            wake::copy_in(leader.context, &rollout, name, update.is_from_list);
        }
    }
    wake::accounts_in(leader, name);
}

/// Watches all Secrets, or those of each name that the controller may write.
async fn watch_secrets(context: &Context) {
    let process = &context.runtime.process;
    if !context.args.limits.has_listed_names() {
        match Watch::new(process, &[]).run(|change| on_secret_event(context, None, change)).await {}
    }
    let watches = context.args.limits.secret_name.iter().map(|name| {
        let watch = Watch::named(process, &Key::new("", name)).listed_from_watch_cache();
        watch.run(|change| on_secret_event(context, Some(name), change))
    });
    join_all(watches).await;
}

/// Where copies are watched by name, the sources and the state Secrets need watches of their own.
async fn watch_inputs(context: &Context) {
    if !context.args.limits.has_listed_names() {
        return;
    }
    let mut namespaces = context.args.source_namespace.clone();
    namespaces.push(context.own_namespace().to_owned());
    let inputs = ServedNamespaces::new(&context.runtime.process, &namespaces, &Default::default());
    let on_event = |change: Change<'_, SecretMeta>| context.runtime.dependencies.on_change(&change);
    inputs.run::<SecretMeta>(async |namespace| inputs.watch(namespace).run(on_event).await, |_| {}).await;
}

/// Takes in an event from the watch of Secrets named `watched_name`, or of all.
fn on_secret_event(context: &Context, watched_name: Option<&str>, change: Change<'_, SecretMeta>) {
    let is_end_of_list = matches!(change, Change::ListDone(_));
    if watched_name.is_none() {
        context.runtime.dependencies.on_change(&change);
    }
    context.cluster.copies.apply(watched_name, change, |change| {
        context.if_leading(|leader| on_copy_change(leader, &change));
    });
    if is_end_of_list {
        context.if_leading(wake::after_list);
    }
}

fn on_copy_change(leader: Leader<'_>, change: &CopyChange<'_>) {
    let rollouts = leader.state.rollouts();
    // The first rollout of each rule brings a pass over all of its copies.
    if rollouts.is_empty() {
        return;
    }
    wake::job(leader.context, Job::Copy(change.key.clone()), change.is_from_list);
    // A rule that has released the copy has no part in that pass, and waits for this news.
    for rollout in rollouts {
        if change.owners.iter().any(|owner| owner.is(&rollout.rule)) {
            wake::report(leader.context, rollout.rule.name());
        }
    }
}

/// Runs `watch` for the present filter of `cache`, and starts it again for each new filter.
async fn watch_filtered<F: PartialEq, T: Indexed>(
    context: &Context,
    cache: &FilteredCache<F, T>,
    watch: impl AsyncFn(&Filtered<F, T>) -> Infallible,
) -> Infallible {
    let mut filters_changed = context.filters_changed.subscribe();
    loop {
        let current = cache.current();
        let until_replaced = async {
            while Rc::ptr_eq(&current, &cache.current()) {
                // The sender lives as long as the context, so this cannot fail.
                let _ = filters_changed.changed().await;
            }
        };
        let announce_first_list = async {
            current.cache.objects().synced().await;
            context.if_leading(wake::after_list);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = until_replaced => {}
            never = watch(&current) => return never,
            never = announce_first_list => return never,
        }
    }
}

/// Pods are watched only while a rule selects by them.
async fn watch_pods(context: &Context, pods: &Filtered<Vec<Matcher>, MatchingPod>) -> Infallible {
    if pods.filter.is_empty() {
        return std::future::pending().await;
    }
    let keep = |pod: PartialObjectMeta<core::Pod>| MatchingPod::of(&pods.filter, pod.metadata);
    let on_change = |update: Update<'_, MatchingPod>| {
        if update.old != update.new {
            context.if_leading(|leader| on_pod_change(leader, &update));
        }
    };
    Watch::new(&context.runtime.process, &[]).run(|change| pods.cache.apply(change, keep, on_change)).await
}

fn on_pod_change(leader: Leader<'_>, update: &Update<'_, MatchingPod>) {
    wake::pod_policy(leader.context, POD_BATCH);
    for rollout in leader.state.rollouts() {
        if rollout.rule.pod_selectors().is_some() {
            wake::copy_in(leader.context, &rollout, &update.key.namespace, update.is_from_list);
        }
    }
}

/// ServiceAccounts are watched even if no rule names one, since references may be left to remove.
async fn watch_accounts(context: &Context, accounts: &Filtered<AccountNames, Account>) -> Infallible {
    let watch = Watch::new(&context.runtime.process, &[]).page_size(SMALL_OBJECTS_PAGE).with_managed_fields();
    let keep = |found: core::ServiceAccount| Account::if_relevant(&accounts.filter, &found);
    let on_change = |update: Update<'_, Account>| context.if_leading(|leader| on_account_change(leader, &update));
    watch.run(|change| accounts.cache.apply(change, keep, on_change)).await
}

fn on_account_change(leader: Leader<'_>, update: &Update<'_, Account>) {
    if update.old.into_iter().chain(update.new).any(Account::is_exempt) {
        wake::pod_policy(leader.context, Duration::ZERO);
    }
    wake::account(leader, update.key, update.is_from_list);
    // A rule may be waiting to remove its reference from an account that has just lost it, or is gone.
    if let Some(old) = update.old {
        for rule in old.edited_for() {
            wake::report(leader.context, rule);
        }
    }
}
