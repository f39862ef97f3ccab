//! Delivering and removing one Secret, under the ownership rule. A Secret that remote-secret marked
//! as this RemoteSecret's counts as created.

use common::secret::{self, Claim, Data, Mark, Owner, Parts, Step, Wanted, Written};
use common::{Key, Problem, text};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, PostParams};
use serde_json::Value;

use super::Uids;
use super::access::Access;
use super::plan::Place;
use crate::api::Strings;
use crate::inputs::Kind;
use crate::names;

/// Puts the Secret in place, and returns its UID. There is none if the namespace is being deleted.
pub async fn deliver(access: &Access<'_>, place: &Place, type_: &str, data: &Data) -> Result<Option<String>, Problem> {
    let key = Key::new(&place.entry.namespace, &place.name);
    access.allow("get", "secrets", &key).await?;
    access.depend(Kind::Secret, &key);
    let wanted = wanted(access.owner, key.clone(), place, type_, data);
    // A first delivery rarely finds anything in its way, and a creation fails if it does.
    let is_first = place.entry.delivered().is_none() && place.entry.error.is_empty();
    if is_first && access.is_own && !access.context.delivered.contains(&key) {
        match write(access, &wanted, None).await {
            Err(problem) if problem.is_stale() || problem.reason == "NoGrant" => {}
            result => return result,
        }
    }
    let observed = secret::get(&access.client, &key).await?;
    let Some(observed) = observed else { return write(access, &wanted, None).await };
    access.saw(Kind::Secret, &observed.metadata);
    write(access, &inherit(wanted, place, &observed)?, Some(&observed)).await
}

fn wanted(owner: &Key, key: Key, place: &Place, type_: &str, data: &Data) -> Wanted {
    let mut wanted = Wanted::new(key, Owner::new(names::KIND, owner.clone()), Claim::Usual, data.clone());
    wanted.type_ = Some(type_.to_owned());
    wanted.labels.clone_from(&place.labels);
    wanted.labels.insert(names::LINKED.to_owned(), "true".to_owned());
    wanted.annotations.clone_from(&place.annotations);
    wanted.annotations.extend([names::LINKED_BY, names::MANAGED_BY].map(|name| (name.to_owned(), owner.to_string())));
    wanted
}

/// Takes remote-secret's marks into account. It owned all of the data, and the metadata that the
/// status records.
fn inherit(mut wanted: Wanted, place: &Place, observed: &Secret) -> Result<Wanted, Problem> {
    let conflict = |cause: String| Err(Problem::await_edit("Conflict", format!("Secret {} {cause}", wanted.key)));
    if Mark::of(&observed.metadata).is_some() {
        return Ok(wanted);
    }
    match names::annotation(&observed.metadata, names::MANAGED_BY) {
        Some(manager) if manager == wanted.owner.key.to_string() => {
            let recorded = place.entry.deployed_secret.clone().unwrap_or_default();
            let names = |map: Option<Strings>| map.into_iter().flat_map(Strings::into_keys).collect();
            let keys = observed.data.iter().flat_map(|data| data.keys().cloned()).collect();
            wanted.remove = Parts { keys, labels: names(recorded.labels), annotations: names(recorded.annotations) };
            wanted.inherited = true;
            Ok(wanted)
        }
        Some(other) => conflict(format!("belongs to RemoteSecret {}; choose another name", text::quoted(other))),
        None if names::label(&observed.metadata, names::UPLOAD).is_some() => {
            conflict("is an upload; give the upload or the delivered Secret another name".to_owned())
        }
        None => Ok(wanted),
    }
}

async fn write(access: &Access<'_>, wanted: &Wanted, observed: Option<&Secret>) -> Result<Option<String>, Problem> {
    let step = secret::plan(wanted, observed)?;
    allow(access, &wanted.key, &step).await?;
    let written = if access.is_own {
        access.context.outputs.ensure(&access.client, wanted, observed).await?
    } else {
        send(access, &wanted.key, observed, step).await?
    };
    Ok(match written {
        Written::Saved(saved) => {
            access.saw(Kind::Secret, &saved.metadata);
            access.audit("deliver", "Secret", &wanted.key, wanted.data.keys());
            saved.metadata.uid
        }
        Written::Unchanged => observed.and_then(|secret| secret.metadata.uid.clone()),
        Written::Deleted | Written::NamespaceTerminating => None,
    })
}

/// Deletes the Secret, or takes our parts out of an adopted one. One whose UID is in `kept` was just
/// delivered under another spelling of its cluster, and stays.
pub async fn remove(access: &Access<'_>, key: &Key, kept: &Uids) -> Result<(), Problem> {
    access.allow("get", "secrets", key).await?;
    if access.is_own {
        access.context.outputs.forget(key);
    }
    let observed = secret::get(&access.client, key).await?;
    let Some(observed) = observed.filter(|secret| !kept.holds(&secret.metadata)) else { return Ok(()) };
    let is_inherited = Mark::of(&observed.metadata).is_none()
        && names::annotation(&observed.metadata, names::MANAGED_BY) == Some(&access.owner.to_string());
    let step = if is_inherited {
        Step::Delete(Box::new(observed.metadata.clone()))
    } else {
        secret::plan_release(&Owner::new(names::KIND, access.owner.clone()), &observed)
    };
    if step != Step::Nothing {
        allow(access, key, &step).await?;
        send(access, key, Some(&observed), step).await?;
        access.audit("remove", "Secret", key, []);
    }
    Ok(())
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
async fn send(access: &Access<'_>, key: &Key, observed: Option<&Secret>, step: Step) -> Result<Written, Problem> {
    let (Step::Patch(patch), Some(observed), false) = (&step, observed, access.is_own) else {
        return secret::write(&access.client, key, step).await;
    };
    let update = async {
        let mut secret = serde_json::to_value(observed).map_err(kube::Error::SerdeError)?;
        merge(&mut secret, patch);
        let secret = serde_json::from_value(secret).map_err(kube::Error::SerdeError)?;
        let api = Api::<Secret>::namespaced(access.client.clone(), &key.namespace);
        api.replace(&key.name, &PostParams::default(), &secret).await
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
