//! Working through a [`DeliveryPlan`], one object at a time: first everything that belongs in a target, and then the
//! removal of what no longer does. Each namespace fails alone, and each cluster goes at its own pace.

mod access;
mod apply;
mod consent;
mod existing_values;
mod grants;
mod verified;

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use common::k8s::deletion::DeletionPolicy;
use common::{Key, Problem, secret};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Context, LeaderState, observe, report};
use crate::api::RemoteSecret;
use crate::model::delivery::secrets::{self, EarlierCopy, Payload};
use crate::model::delivery::{
    Change, DeliveryPlan, LinkedAccount, Links, PULL_SECRETS, TargetNamespace, TargetSecret, clean_up,
};
use crate::model::observed::Observed;
use crate::model::route::Route;
use access::Access;
pub use existing_values::check_no_target_holds;
pub use grants::Denials;
pub use verified::VerifiedDeliveries;
use verified::{Memory, SeenObjects, VerifiedDelivery};

/// How many namespaces of one cluster are served at once.
const NAMESPACES_AT_ONCE: usize = 16;
/// Fewer namespaces are served at once if their data would pass this size, since each holds several copies of it.
const BYTES_AT_ONCE: usize = 512 * 1024;
/// Another cluster gets this long before newer work for the same RemoteSecret may cut in.
const SLOW_CLUSTER_GRACE: Duration = Duration::from_secs(2);
/// The wait before a denied clean-up is tried once more. An API server that has just started refuses everyone until it
/// has loaded its roles.
const DENIAL_RECHECK_DELAY: Duration = Duration::from_secs(3);

pub struct Delivery<'a> {
    context: &'a Context,
    leader: &'a LeaderState,
    observed: &'a Observed<'a>,
    owner: &'a Key,
    resource: &'a RemoteSecret,
    /// The UIDs of the objects that this pass has delivered or linked. A leftover among them is the same object under
    /// another spelling of its cluster, and stays.
    delivered_uids: RefCell<HashSet<String>>,
}

impl<'a> Delivery<'a> {
    pub fn new(context: &'a Context, leader: &'a LeaderState, observed: &'a Observed<'a>) -> Result<Self, Problem> {
        let resource = observed.existing()?;
        Ok(Self { context, leader, observed, owner: observed.key, resource, delivered_uids: RefCell::default() })
    }

    /// Delivers the payload and cleans up. The plan takes the results.
    pub async fn deliver(&self, plan: &mut DeliveryPlan, payload: Payload<'_>) {
        let size: usize = payload.data.values().map(Vec::len).sum();
        let at_once = (BYTES_AT_ONCE / size.max(1)).clamp(1, NAMESPACES_AT_ONCE);
        let full_check = || {
            self.leader.denials.forget(self.owner);
            self.leader.verified.start(self.observed, payload)
        };
        let (verified, before_rotation) = match self.leader.verified.take(self.observed, payload) {
            Memory::Current(verified) => (verified, None),
            Memory::OfEarlierData(earlier) => (full_check(), Some(earlier)),
            Memory::Nothing => (full_check(), None),
        };
        let verified = RefCell::new(verified);
        let serve = async |namespace: &mut TargetNamespace| {
            self.serve_unless_verified(namespace, payload, &verified, before_rotation.as_ref()).await;
            for secret in namespace.healthy_secrets() {
                secret.succeed();
            }
            consent::judge(self.context, self.owner, namespace).await;
        };
        self.in_each_namespace(plan, at_once, |namespace| !namespace.secrets.is_empty(), serve).await;
        self.remember(plan, verified.into_inner());
        self.release(plan, DeletionPolicy::CleanUp).await;
    }

    /// Ends the hold on the plan's leftovers and old ServiceAccounts.
    pub async fn release(&self, plan: &mut DeliveryPlan, policy: DeletionPolicy) {
        let clean_up = async |namespace: &mut TargetNamespace| self.clean_up(namespace, policy).await;
        self.in_each_namespace(plan, NAMESPACES_AT_ONCE, TargetNamespace::needs_clean_up, clean_up).await;
    }

    /// Runs `work` in the namespaces for which it `is_due`, in all clusters side by side.
    async fn in_each_namespace(
        &self,
        plan: &mut DeliveryPlan,
        at_once: usize,
        is_due: impl Fn(&TargetNamespace) -> bool,
        work: impl AsyncFn(&mut TargetNamespace),
    ) {
        let clusters = plan.namespaces.chunk_by_mut(|a, b| a.cluster == b.cluster).map(async |namespaces| {
            let is_local = namespaces.iter().all(|namespace| namespace.cluster.is_empty());
            let due = futures::stream::iter(namespaces.iter_mut().filter(|namespace| is_due(namespace)));
            tokio::select! {
                biased;
                () = due.for_each_concurrent(at_once, |namespace| work(namespace)) => return,
                () = self.newer_work_waits(), if !is_local => {}
            }
            for namespace in namespaces {
                for secret in namespace.secrets.iter_mut().chain(&mut namespace.leftovers) {
                    secret.fail(Problem::stale(format_args!("RemoteSecret {}", self.owner)));
                }
            }
        });
        futures::future::join_all(clusters).await;
    }

    /// Returns when a slow cluster should no longer hold up an upload, an edit or a repair. Stopping the work there is
    /// as safe as a crash.
    async fn newer_work_waits(&self) {
        let has_new_upload = || {
            let uploads = observe::pending_uploads(self.context, self.owner);
            uploads.iter().any(|upload| !self.observed.uploads.contains(upload))
        };
        tokio::time::sleep(SLOW_CLUSTER_GRACE).await;
        while !self.context.runtime.dependencies.is_outdated(self.owner) && !has_new_upload() {
            tokio::time::sleep(SLOW_CLUSTER_GRACE / 10).await;
        }
    }

    /// Keeps for the next pass what is known about the namespaces that are still targets.
    fn remember(&self, plan: &DeliveryPlan, mut verified: VerifiedDelivery) {
        let targets = plan.namespaces.iter().filter(|it| it.route == Ok(Route::Granted) && !it.secrets.is_empty());
        let targets: HashSet<_> = targets.map(|namespace| &namespace.name).collect();
        verified.namespaces.retain(|name, _| targets.contains(name));
        self.leader.denials.retain(self.owner, |request| {
            let name = &request.object.namespace;
            targets.contains(name) && !verified.namespaces.contains_key(name)
        });
        if !targets.is_empty() {
            self.leader.verified.put(self.owner, verified);
        }
    }

    /// Serves one namespace, and records any failure in it. One that is reached by a grant and is still as an earlier
    /// pass left it takes no request.
    async fn serve_unless_verified(
        &self,
        namespace: &mut TargetNamespace,
        payload: Payload<'_>,
        verified: &RefCell<VerifiedDelivery>,
        before_rotation: Option<&VerifiedDelivery>,
    ) {
        let is_granted = namespace.route == Ok(Route::Granted);
        let earlier = if is_granted { verified.borrow_mut().namespaces.remove(&namespace.name) } else { None };
        let mut access = match Access::open(self.context, self.observed, namespace, None).await {
            Ok(access) => access,
            Err(problem) => return namespace.fail(&problem),
        };
        access.denials = Some(&self.leader.denials);
        let seen = match earlier {
            Some(seen) if seen.is_current(&self.context.caches, namespace) => {
                self.keep_as_seen(namespace, &seen);
                seen
            }
            _ => {
                if let Err(problem) =
                    self.serve(&access, namespace, payload, before_rotation.filter(|_| is_granted)).await
                {
                    namespace.fail(&problem);
                }
                access.seen.take()
            }
        };
        if is_granted && namespace.is_complete() {
            verified.borrow_mut().namespaces.insert(namespace.name.clone(), seen);
        }
    }

    /// Counts a namespace as served, exactly as if its objects had just been read.
    fn keep_as_seen(&self, namespace: &mut TargetNamespace, seen: &SeenObjects) {
        seen.add_as_inputs(&self.context.runtime.dependencies, self.owner, &namespace.name);
        self.delivered_uids.borrow_mut().extend(seen.uids());
        for secret in namespace.healthy_secrets() {
            secret.record_delivery();
        }
    }

    /// Delivers the Secrets of one namespace and links them. An error concerns all of them.
    async fn serve(
        &self,
        access: &Access<'_>,
        namespace: &mut TargetNamespace,
        payload: Payload<'_>,
        before_rotation: Option<&VerifiedDelivery>,
    ) -> Result<(), Problem> {
        let mut has_delivered = false;
        for secret in namespace.healthy_secrets() {
            let earlier = before_rotation.and_then(|known| known.unchanged_copy(&self.context.caches, &secret.key()));
            match self.deliver_secret(access, secret, payload, earlier).await {
                Ok(Some(uid)) => {
                    self.delivered_uids.borrow_mut().insert(uid);
                    secret.record_delivery();
                    has_delivered = true;
                }
                // The namespace is being deleted.
                Ok(None) => {}
                Err(problem) => secret.fail(access.retry_unless_watched(problem)),
            }
        }
        if !has_delivered {
            return Ok(());
        }
        namespace.granted_to = access.grantees.first().cloned();

        let links = namespace.links(self.owner);
        let mut first_failure = Ok(());
        for account in &namespace.accounts {
            match self.link(access, &Key::new(&namespace.name, &account.name), account, &links).await {
                Ok(uid) => self.delivered_uids.borrow_mut().extend(uid),
                Err(problem) => first_failure = first_failure.and(Err(access.retry_unless_watched(problem))),
            }
        }
        first_failure
    }

    /// Returns the UID of the Secret that is in place.
    async fn deliver_secret(
        &self,
        access: &Access<'_>,
        target: &TargetSecret,
        payload: Payload<'_>,
        earlier: Option<EarlierCopy<'_>>,
    ) -> Result<Option<String>, Problem> {
        let key = target.key();
        if let Some(earlier) = earlier {
            access.depend_on::<Secret>(&key);
            match self.apply(access, &key, secrets::rotate(self.owner, target, payload, earlier)?).await {
                // A refusal may have a cause that only a read shows, such as a Secret that is immutable.
                Err(problem) if !problem.is_interruption() => {}
                result => return result,
            }
        }
        let found = access.read_secret(&key).await?;
        // A Secret that a finalizer holds after its deletion still gets the values, and is then reported.
        let held = found.as_ref().map_or(Ok(()), secret::check_not_held);
        let uid = self.apply(access, &key, secrets::deliver(self.owner, target, payload, found)?).await?;
        held?;
        Ok(uid)
    }

    /// Returns the UID of the ServiceAccount that is linked.
    async fn link(
        &self,
        access: &Access<'_>,
        key: &Key,
        link: &LinkedAccount,
        links: &Links<'_>,
    ) -> Result<Option<String>, Problem> {
        let found = access.read_account(key).await?;
        let account = links.linked(key, link, found.as_ref())?;
        if found.as_ref() == Some(&account) {
            return self.apply(access, key, Change::GiveBackPullSecrets(account)).await;
        }
        // Once a spec has been carried out, any write is a repair. But a team's server-side apply resets the list
        // every time, and restoring our reference after that is routine.
        let was_applied = found.as_ref().is_some_and(|found| {
            found.image_pull_secrets != account.image_pull_secrets && PULL_SECRETS.other_managers(found).is_applied()
        });
        let is_repair = self.resource.is_generation_observed() && access.is_watched() && !was_applied;
        // Repairs are counted for each RemoteSecret, since many may each have to repair one ServiceAccount once.
        let repair_key = Key::new(&key.namespace, format!("{} for {}", key.name, self.owner));
        if is_repair {
            self.leader.account_repairs.check("ServiceAccount", &repair_key)?;
        }
        let uid = self.apply(access, key, Change::SaveAccount { action: "link", account }).await?;
        if is_repair {
            self.leader.account_repairs.record(&repair_key);
        }
        Ok(uid)
    }

    /// Unlinks the old ServiceAccounts and removes the leftovers. What is denied is given up with a Warning. What
    /// merely fails stays in `namespace`, to be tried again.
    async fn clean_up(&self, namespace: &mut TargetNamespace, policy: DeletionPolicy) {
        let mut results = self.try_clean_up(namespace, policy).await;
        if results.has_denial() {
            tokio::time::sleep(DENIAL_RECHECK_DELAY).await;
            results = self.try_clean_up(namespace, policy).await;
        }
        let is_overdue = clean_up::is_overdue(self.resource, namespace, policy, self.context.now());
        if let Some(problem) = clean_up::record(namespace, results, is_overdue)
            && policy == DeletionPolicy::CleanUp
            && !consent::is_gone(self.context, namespace).await
        {
            report::clean_up_failed(self.context, self.resource, namespace, &problem).await;
        }
    }

    async fn try_clean_up(&self, namespace: &TargetNamespace, policy: DeletionPolicy) -> clean_up::Results {
        let access = match Access::open(self.context, self.observed, namespace, namespace.granted_to.as_ref()).await {
            Ok(access) => access,
            Err(problem) => return clean_up::Results::all_failed(namespace, &problem),
        };
        let links = namespace.links(self.owner);
        let mut accounts = Vec::new();
        for name in &namespace.old_accounts {
            accounts.push(self.release_account(&access, &Key::new(&namespace.name, name), &links, policy).await);
        }
        let mut leftovers = Vec::new();
        for leftover in &namespace.leftovers {
            leftovers.push(self.release_secret(&access, &leftover.key(), policy).await);
        }
        clean_up::Results { accounts, leftovers }
    }

    async fn release_account(
        &self,
        access: &Access<'_>,
        key: &Key,
        links: &Links<'_>,
        policy: DeletionPolicy,
    ) -> Result<(), Problem> {
        if let Some(found) = access.read_account(key).await?
            && !self.was_just_delivered(&found.metadata)
            && let Some(change) = links.release(found, policy)
        {
            self.apply(access, key, change).await?;
        }
        Ok(())
    }

    async fn release_secret(&self, access: &Access<'_>, key: &Key, policy: DeletionPolicy) -> Result<(), Problem> {
        if access.is_watched() {
            self.leader.outputs.forget(key);
        }
        if let Some(found) = access.read_secret(key).await?
            && !self.was_just_delivered(&found.metadata)
            && let Some(change) = secrets::release(self.owner, found, policy)
        {
            self.apply(access, key, change).await?;
        }
        Ok(())
    }

    fn was_just_delivered(&self, metadata: &ObjectMeta) -> bool {
        metadata.uid.as_ref().is_some_and(|uid| self.delivered_uids.borrow().contains(uid))
    }

    async fn apply(&self, access: &Access<'_>, key: &Key, change: Change) -> Result<Option<String>, Problem> {
        apply::apply(access, &self.leader.outputs, key, change).await
    }
}
