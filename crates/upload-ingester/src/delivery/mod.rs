//! Carrying out a [`Plan`]: first everything that is wanted, then the removal of what is not.
//!
//! Each site fails alone, and each cluster goes at its own pace.

mod access;
mod accounts;
mod kubeconfig;
mod links;
mod naming;
mod plan;
mod removal;
mod route;
mod secrets;
mod spec;

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use common::secret::Data;
use common::{Key, Problem};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::api::RemoteSecret;
use crate::context::Context;
use access::Access;
use links::Links;
pub use plan::Plan;
use plan::Site;
pub use route::Rules;

/// How many namespaces of one cluster are served at once.
const SITES_AT_ONCE: usize = 8;
/// Another cluster gets this long before newer work for the same RemoteSecret may cut in.
const PATIENCE: Duration = Duration::from_secs(2);

/// The objects that this pass found to be wanted.
#[derive(Default)]
pub struct Uids(RefCell<HashSet<String>>);

impl Uids {
    fn holds(&self, metadata: &ObjectMeta) -> bool {
        metadata.uid.as_ref().is_some_and(|uid| self.0.borrow().contains(uid))
    }
}

pub fn plan(context: &Context, resource: &RemoteSecret) -> Plan {
    let owner = Key::of(&resource.metadata);
    Plan::new(resource, &context.rules, |namespace| {
        context.delivered.select(Some(namespace), |key, marked| (*marked == owner).then(|| key.name.clone()))
    })
}

/// Delivers `data` and cleans up. The plan takes the results.
pub async fn deliver(context: &Context, resource: &RemoteSecret, plan: &mut Plan, data: &Data) {
    let (owner, kept) = (plan.owner.clone(), Uids::default());
    let has_targets = |site: &Site| !site.targets.is_empty();
    each_site(context, plan, has_targets, async |site| {
        if let Err(problem) = serve(context, &owner, resource, site, data, &kept).await {
            site.fail(&problem);
        }
        site.targets.iter_mut().filter(|place| place.problem.is_none()).for_each(plan::Place::succeed);
    })
    .await;
    remove_unwanted(context, resource, plan, &kept).await;
}

/// Carries out a plan that only removes.
pub async fn clean_up(context: &Context, resource: &RemoteSecret, plan: &mut Plan) {
    remove_unwanted(context, resource, plan, &Uids::default()).await;
}

/// Forgets the outputs of a plan that only removes, and leaves them where they are.
pub fn forget(context: &Context, plan: &Plan) {
    for site in plan.sites.iter().filter(|site| site.cluster.is_empty()) {
        site.leftovers.iter().for_each(|place| context.outputs.forget(&Key::new(&site.namespace, &place.name)));
    }
}

async fn remove_unwanted(context: &Context, resource: &RemoteSecret, plan: &mut Plan, kept: &Uids) {
    let owner = plan.owner.clone();
    let is_due = |site: &Site| !(site.is_frozen() || site.leftovers.is_empty() && site.old_accounts.is_empty());
    each_site(context, plan, is_due, async |site| removal::clean(context, &owner, resource, site, kept).await).await;
}

/// Runs `work` on the sites that `pick` chooses.
async fn each_site(context: &Context, plan: &mut Plan, pick: impl Fn(&Site) -> bool, work: impl AsyncFn(&mut Site)) {
    let (owner, pick, work) = (&plan.owner, &pick, &work);
    let clusters = plan.sites.chunk_by_mut(|a, b| a.cluster == b.cluster).map(async |sites| {
        let is_local = sites.iter().all(|site| site.cluster.is_empty());
        let picked = futures::stream::iter(sites.iter_mut().filter(|site| pick(site)));
        let finished = tokio::select! {
            biased;
            () = picked.for_each_concurrent(SITES_AT_ONCE, |site| work(site)) => true,
            () = overtaken(context, owner), if !is_local => false,
        };
        for site in sites.iter_mut().filter(|_| !finished) {
            let places = site.targets.iter_mut().chain(&mut site.leftovers);
            places.for_each(|place| place.fail(Problem::stale(format_args!("RemoteSecret {owner}"))));
        }
    });
    futures::future::join_all(clusters).await;
}

/// Returns when a slow cluster should no longer hold up an upload, an edit or a repair. Stopping is as safe as a crash.
async fn overtaken(context: &Context, owner: &Key) {
    tokio::time::sleep(PATIENCE).await;
    while !context.inputs.is_overtaken(owner) {
        tokio::time::sleep(PATIENCE / 10).await;
    }
}

/// Delivers the Secrets of one site and links them. An error concerns all of them.
async fn serve(
    context: &Context,
    owner: &Key,
    resource: &RemoteSecret,
    site: &mut Site,
    data: &Data,
    kept: &Uids,
) -> Result<(), Problem> {
    let access = Access::open(context, owner, site.route.as_ref().map_err(Problem::clone)?).await?;
    let mut any_delivered = false;
    for place in site.targets.iter_mut().filter(|place| place.problem.is_none()) {
        match secrets::deliver(&access, place, resource.spec.secret.type_or_default(), data).await {
            Ok(None) => {}
            Ok(Some(uid)) => {
                kept.0.borrow_mut().insert(uid);
                place.delivered();
                any_delivered = true;
            }
            Err(problem) => place.fail(access.adjust(problem)),
        }
    }
    let (links, mut result) = (links(owner, site), Ok(()));
    for account in site.accounts.iter().filter(|_| any_delivered) {
        let key = Key::new(&site.namespace, &account.name);
        let linked = accounts::link(&access, &key, account, &links, is_settled(resource)).await;
        result = result.and(linked.map(|uid| kept.0.borrow_mut().extend(uid)));
    }
    result.map_err(|problem| access.adjust(problem))
}

/// The references that belong on a site's ServiceAccounts. A leftover keeps its own while it has to stay.
fn links<'a>(owner: &'a Key, site: &Site) -> Links<'a> {
    let staying = site.leftovers.iter().filter(|_| site.is_frozen());
    let delivered = site.targets.iter().chain(staying).filter_map(|place| place.entry.delivered());
    let known = site.targets.iter().chain(&site.leftovers).map(|place| place.name.clone());
    Links { owner, wanted: delivered.map(str::to_owned).collect(), known: known.collect() }
}

/// Whether an earlier pass has dealt with this very spec.
fn is_settled(resource: &RemoteSecret) -> bool {
    let mut conditions = resource.status.iter().flat_map(|status| &status.conditions);
    conditions.any(|it| it.type_ == "Deployed" && it.observed_generation == resource.metadata.generation)
}
