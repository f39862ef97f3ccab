//! Carrying out a [`Change`], if the tenant may. Each write is conditional on what was read.

use common::account::Owners;
use common::secret::{self, Step, Written};
use common::{Key, Problem, problem};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::api::{Api, DeleteParams, PostParams, Preconditions};
use serde_json::Value;

use crate::access::Access;
use crate::plan::{Change, PULL_SECRETS};

const ACCOUNTS: &str = "serviceaccounts";

/// Returns the UID of the object that is now in place. There is none if its namespace is being deleted.
pub async fn apply(access: &Access<'_>, key: &Key, change: Change) -> Result<Option<String>, Problem> {
    let audit = |action, kind, keys: Vec<&String>| {
        let at = access.server.as_ref().map(|server| format!(" at {server}")).unwrap_or_default();
        crate::audit::done(access.owner, action, format_args!("{kind} {key}{at}"), keys);
    };
    match change {
        Change::Deliver(wanted, step, found) => {
            allow(access, key, &step).await?;
            let uid = found.as_ref().and_then(|secret| secret.metadata.uid.clone());
            let written = match found.filter(|_| !access.is_own()) {
                None if access.is_own() => {
                    access.context.memory().outputs().apply(&access.client, &wanted, step).await?
                }
                found => send(access, key, found, step).await?,
            };
            let Written::Saved(saved) = written else {
                return Ok(uid.filter(|_| matches!(written, Written::Unchanged)));
            };
            access.saw(&*saved);
            audit("deliver", "Secret", wanted.data.keys().collect());
            return Ok(saved.metadata.uid);
        }
        Change::Release(action, step, found) => {
            allow(access, key, &step).await?;
            send(access, key, Some(found), step).await?;
            audit(action, "Secret", Vec::new());
        }
        Change::Account(action, account) => {
            let Some(saved) = save(access, key, &account).await? else { return Ok(None) };
            audit(action, "ServiceAccount", Vec::new());
            return give_back(access, key, &PULL_SECRETS.owners(&account), saved).await;
        }
        Change::GiveBack(account) => return give_back(access, key, &PULL_SECRETS.owners(&account), account).await,
        Change::DeleteAccount(found) => {
            access.allow("delete", ACCOUNTS, key).await?;
            let seen = Preconditions { uid: found.uid, resource_version: found.resource_version };
            let api = Api::<ServiceAccount>::namespaced(access.client.clone(), &key.namespace);
            let deleted = api.delete(&key.name, &DeleteParams::default().preconditions(seen)).await;
            deleted.map_err(|error| Problem::kube_write(format_args!("delete ServiceAccount {key}"), &error))?;
            audit("unlink", "ServiceAccount", Vec::new());
        }
    }
    Ok(None)
}

async fn save(access: &Access<'_>, key: &Key, account: &ServiceAccount) -> Result<Option<ServiceAccount>, Problem> {
    let (api, params) = (Api::namespaced(access.client.clone(), &key.namespace), PostParams::default());
    let saved = if account.metadata.uid.is_some() {
        access.allow("update", ACCOUNTS, key).await?;
        let saved = api.replace(&key.name, &params, account).await;
        saved.map_err(|error| Problem::kube_write(format_args!("update ServiceAccount {key}"), &error))?
    } else {
        access.allow("create", ACCOUNTS, key).await?;
        match api.create(&params, account).await {
            Err(error) if problem::is_namespace_terminating(&error) => return Ok(None),
            saved => saved.map_err(|error| Problem::kube(format_args!("create ServiceAccount {key}"), &error))?,
        }
    };
    access.saw(&saved);
    Ok(Some(saved))
}

async fn give_back(
    access: &Access<'_>,
    key: &Key,
    earlier: &Owners,
    mut account: ServiceAccount,
) -> Result<Option<String>, Problem> {
    if PULL_SECRETS.is_taken(&account) {
        access.allow("update", ACCOUNTS, key).await?;
        account = PULL_SECRETS.give_back(&access.client, earlier, account).await?;
        access.saw(&account);
    }
    Ok(account.metadata.uid)
}

async fn allow(access: &Access<'_>, key: &Key, step: &Step) -> Result<(), Problem> {
    let verbs: &[&str] = match step {
        Step::Nothing => &[],
        Step::Create { .. } => &["create"],
        Step::Patch(_) => &["update"],
        Step::Recreate { .. } => &["delete", "create"],
        Step::Delete(_) => &["delete"],
    };
    for verb in verbs {
        access.allow(verb, "secrets", key).await?;
    }
    Ok(())
}

/// A tenant's kubeconfig that was made for remote-secret allows `update`, and may not allow `patch`.
async fn send(access: &Access<'_>, key: &Key, found: Option<Secret>, step: Step) -> Result<Written, Problem> {
    let (Step::Patch(patch), Some(found), false) = (&step, found, access.is_own()) else {
        return secret::write(&access.client, key, step).await;
    };
    let update = async {
        let mut secret = serde_json::to_value(found).map_err(kube::Error::SerdeError)?;
        merge(&mut secret, patch);
        let secret = serde_json::from_value(secret).map_err(kube::Error::SerdeError)?;
        Api::namespaced(access.client.clone(), &key.namespace).replace(&key.name, &PostParams::default(), &secret).await
    };
    let saved = update.await.map_err(|error| Problem::kube_write(format_args!("update Secret {key}"), &error))?;
    Ok(Written::Saved(Box::new(saved)))
}

/// Applies a JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => serde_json::Map::new(),
    };
    for (name, change) in changes {
        match change {
            Value::Null => drop(fields.remove(name)),
            _ => merge(fields.entry(name).or_insert(Value::Null), change),
        }
    }
    *target = Value::Object(fields);
}
