//! The requests that link and unlink one ServiceAccount. Each write is conditional on what was read.

use common::{Key, Problem, problem, watch};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, DeleteParams, PostParams, Preconditions};

use super::Uids;
use super::access::Access;
use super::links::Links;
use super::spec::Account;
use crate::inputs::Kind;

const KIND: &str = "ServiceAccount";
const RESOURCE: &str = "serviceaccounts";

/// Makes the ServiceAccount refer to the Secrets, and returns its UID. `is_settled` says that the
/// spec was carried out before, which makes any write a repair.
pub async fn link(
    access: &Access<'_>,
    key: &Key,
    account: &Account,
    links: &Links<'_>,
    is_settled: bool,
) -> Result<Option<String>, Problem> {
    access.depend(Kind::ServiceAccount, key);
    let observed = read(access, key).await?;
    let wanted = links.linked(key, account, observed.as_ref())?;
    if observed.as_ref() == Some(&wanted) {
        return Ok(wanted.metadata.uid);
    }
    // Many RemoteSecrets may each have to repair one ServiceAccount once, which is no fight.
    let (fights, fight) =
        (&access.context.account_fights, Key::new(&key.namespace, format!("{} for {}", key.name, access.owner)));
    let is_repair = is_settled && access.is_own;
    if is_repair {
        fights.check(KIND, &fight)?;
    }
    let saved = if observed.is_some() {
        update(access, key, &wanted).await?
    } else {
        access.allow("create", RESOURCE, key).await?;
        match api(access, key).create(&PostParams::default(), &wanted).await {
            Err(error) if problem::is_namespace_terminating(&error) => return Ok(None),
            result => result.map_err(|error| Problem::kube(format_args!("create {KIND} {key}"), &error))?,
        }
    };
    if is_repair {
        fights.repaired(&fight);
    }
    access.saw(Kind::ServiceAccount, &saved.metadata);
    access.audit("link", KIND, key, []);
    Ok(saved.metadata.uid)
}

/// Takes our references out of the ServiceAccount, or deletes a managed one.
pub async fn unlink(access: &Access<'_>, key: &Key, links: &Links<'_>, kept: &Uids) -> Result<(), Problem> {
    let Some(observed) = read(access, key).await?.filter(|account| !kept.holds(&account.metadata)) else {
        return Ok(());
    };
    match links.unlinked(&observed) {
        Some(wanted) if wanted == observed => return Ok(()),
        Some(wanted) => drop(update(access, key, &wanted).await?),
        None => {
            access.allow("delete", RESOURCE, key).await?;
            let (uid, resource_version) = (observed.metadata.uid, observed.metadata.resource_version);
            let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
            let deleted = api(access, key).delete(&key.name, &params).await;
            deleted.map_err(|error| Problem::kube_write(format_args!("delete {KIND} {key}"), &error))?;
        }
    }
    access.audit("unlink", KIND, key, []);
    Ok(())
}

async fn read(access: &Access<'_>, key: &Key) -> Result<Option<ServiceAccount>, Problem> {
    key.check()?;
    access.allow("get", RESOURCE, key).await?;
    let found = api(access, key).get_opt(&key.name).await;
    let found = found.map_err(|error| Problem::kube(format_args!("read {KIND} {key}"), &error))?;
    Ok(found.map(watch::slim).inspect(|account| access.saw(Kind::ServiceAccount, &account.metadata)))
}

async fn update(access: &Access<'_>, key: &Key, wanted: &ServiceAccount) -> Result<ServiceAccount, Problem> {
    access.allow("update", RESOURCE, key).await?;
    let saved = api(access, key).replace(&key.name, &PostParams::default(), wanted).await;
    saved.map_err(|error| Problem::kube_write(format_args!("update {KIND} {key}"), &error))
}

fn api(access: &Access<'_>, key: &Key) -> Api<ServiceAccount> {
    Api::namespaced(access.client.clone(), &key.namespace)
}
