//! What a ServiceAccount should look like with and without a RemoteSecret's links. Nothing here does I/O.
//!
//! An annotation records which references each RemoteSecret added, so one that was already there
//! outlives the link.

use std::collections::{BTreeMap, BTreeSet};

use common::account::{Field, Verb};
use common::ending::Ending;
use common::secret::{Mark, OWNER_LABEL, Origin, Owner, Parts};
use common::{Key, Problem};
use k8s_openapi::api::core::v1::{LocalObjectReference, ObjectReference, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::spec::Account;
use super::step::Change;
use crate::api::Strings;
use crate::names;

/// JSON from each RemoteSecret's `namespace/name` to its [`References`]. This is a stored format.
const ADDED: &str = "quintet.dev/links";
pub const PULL_SECRETS: Field = Field { manager: "upload-ingester", record: ADDED, verb: Verb::Update };

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct References {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    secrets: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    image_pull_secrets: BTreeSet<String>,
}

/// The Secrets of one RemoteSecret in one namespace.
pub struct Links<'a> {
    pub owner: &'a Key,
    /// Those to refer to.
    pub wanted: BTreeSet<String>,
    /// All that it has there. References to these are ours if remote-secret made the link.
    pub known: BTreeSet<String>,
}

impl Links<'_> {
    /// The ServiceAccount `key` as it should be.
    pub fn linked(
        &self,
        key: &Key,
        wanted: &Account,
        observed: Option<&ServiceAccount>,
    ) -> Result<ServiceAccount, Problem> {
        let mut account = match (observed, &wanted.managed) {
            (None, None) => {
                let message = format!("ServiceAccount {key} does not exist; create it, or link it as managed");
                return Err(Problem::await_edit("AwaitingServiceAccount", message));
            }
            (Some(observed), Some(_)) if !self.manages(observed) && !is_retained(observed) => {
                let message = format!("ServiceAccount {key} is someone else's; link it by reference, or rename yours");
                return Err(Problem::await_edit("Conflict", message));
            }
            (Some(observed), _) => observed.clone(),
            (None, Some(_)) => {
                let (namespace, name) = (Some(key.namespace.clone()), Some(key.name.clone()));
                ServiceAccount { metadata: ObjectMeta { namespace, name, ..Default::default() }, ..Default::default() }
            }
        };
        if let Some((labels, annotations)) = &wanted.managed {
            self.stamp(key, &mut account.metadata, labels, annotations);
        }
        let pick = |is_listed: bool| if is_listed { self.wanted.clone() } else { BTreeSet::new() };
        let references =
            References { secrets: pick(wanted.in_secrets), image_pull_secrets: pick(wanted.in_pull_secrets) };
        self.relink(&mut account, Some(references));
        Ok(account)
    }

    /// Clean-up takes our references out of the ServiceAccount, or deletes a managed one. Retaining
    /// leaves a managed one to the next RemoteSecret that names it.
    pub fn release(&self, mut found: ServiceAccount, ending: Ending) -> Option<Change> {
        match (ending, self.unlinked(&found)) {
            (Ending::CleanUp, Some(wanted)) if wanted != found => Some(Change::Account("unlink", wanted)),
            (Ending::CleanUp, None) => Some(Change::DeleteAccount(found.metadata)),
            (_, Some(_)) => PULL_SECRETS.is_taken(&found).then_some(Change::GiveBack(found)),
            (Ending::Retain, None) => {
                set(&mut found.metadata.annotations, names::RETAINED, Some("true".to_owned()));
                Some(Change::Account("retain", found))
            }
        }
    }

    /// The ServiceAccount without our links, or `None` if it is ours to delete.
    fn unlinked(&self, observed: &ServiceAccount) -> Option<ServiceAccount> {
        let mut account = Some(observed).filter(|observed| !self.manages(observed))?.clone();
        let owner = self.owner.to_string();
        if names::items(&account.metadata, names::LINKED_BY).any(|it| it == owner)
            || added(observed).contains_key(&owner)
        {
            self.relink(&mut account, None);
        }
        Some(account)
    }

    fn manages(&self, account: &ServiceAccount) -> bool {
        match Mark::of(&account.metadata) {
            Some(mark) => mark.owner == Owner::new(names::KIND, self.owner.clone()),
            None => names::manager(&account.metadata) == Some(&self.owner.to_string()),
        }
    }

    /// Replaces our labels and annotations on a managed ServiceAccount.
    fn stamp(&self, key: &Key, metadata: &mut ObjectMeta, wanted_labels: &Strings, wanted_annotations: &Strings) {
        let old = Mark::of(metadata).map(|mark| mark.parts).unwrap_or_default();
        let (labels, annotations) =
            (metadata.labels.get_or_insert_default(), metadata.annotations.get_or_insert_default());
        labels.retain(|name, _| !old.labels.contains(name));
        labels.extend(wanted_labels.clone());
        annotations.retain(|name, _| !old.annotations.contains(name));
        annotations.extend(wanted_annotations.clone());
        annotations.insert(names::MANAGED_BY.to_owned(), self.owner.to_string());
        let names = |map: &Strings| map.keys().cloned().collect();
        let parts = Parts { labels: names(wanted_labels), annotations: names(wanted_annotations), ..Parts::default() };
        Mark { owner: Owner::new(names::KIND, self.owner.clone()), origin: Origin::Created, parts }
            .stamp_on(key, metadata);
    }

    /// Replaces our references with `wanted`, or ends the link.
    fn relink(&self, account: &mut ServiceAccount, wanted: Option<References>) {
        let owner = self.owner.to_string();
        let mut linked_by: Vec<_> = names::items(&account.metadata, names::LINKED_BY).map(str::to_owned).collect();
        let mut added = added(account);
        let inherited = || References { secrets: self.known.clone(), image_pull_secrets: self.known.clone() };
        let old = added.remove(&owner).or_else(|| linked_by.contains(&owner).then(inherited)).unwrap_or_default();
        let new = wanted.clone().unwrap_or_default();
        let ours = References {
            secrets: replace(
                &mut account.secrets,
                (&old.secrets, &new.secrets),
                |reference| reference.name.as_deref().unwrap_or_default(),
                |name| ObjectReference { name: Some(name), ..ObjectReference::default() },
            ),
            image_pull_secrets: replace(
                &mut account.image_pull_secrets,
                (&old.image_pull_secrets, &new.image_pull_secrets),
                |reference| &reference.name,
                |name| LocalObjectReference { name },
            ),
        };
        if wanted.is_none() {
            linked_by.retain(|other| *other != owner);
        } else {
            added.insert(owner.clone(), ours);
            linked_by.extend((!linked_by.contains(&owner)).then_some(owner));
        }
        let (metadata, is_linked) = (&mut account.metadata, !linked_by.is_empty());
        set(&mut metadata.labels, names::LINKED, is_linked.then(|| "true".to_owned()));
        set(&mut metadata.annotations, names::LINKED_BY, is_linked.then(|| linked_by.join(",")));
        set(&mut metadata.annotations, ADDED, serde_json::to_string(&added).ok().filter(|_| !added.is_empty()));
    }
}

fn is_retained(ServiceAccount { metadata, .. }: &ServiceAccount) -> bool {
    names::annotation(metadata, names::RETAINED).is_some() && names::label(metadata, OWNER_LABEL) == Some(names::KIND)
}

fn added(account: &ServiceAccount) -> BTreeMap<String, References> {
    names::annotation(&account.metadata, ADDED).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Takes a list from our old names to our new ones, and returns those of its entries that are ours.
fn replace<T>(
    list: &mut Option<Vec<T>>,
    (old, new): (&BTreeSet<String>, &BTreeSet<String>),
    name_of: impl Fn(&T) -> &str,
    make: impl Fn(String) -> T,
) -> BTreeSet<String> {
    let mut entries = list.take().unwrap_or_default();
    entries.retain(|entry| !old.contains(name_of(entry)) || new.contains(name_of(entry)));
    let mut ours: BTreeSet<_> = old.intersection(new).cloned().collect();
    for name in new {
        if !entries.iter().any(|entry| name_of(entry) == name) {
            entries.push(make(name.clone()));
            ours.insert(name.clone());
        }
    }
    *list = Some(entries).filter(|entries| !entries.is_empty());
    ours
}

fn set(map: &mut Option<Strings>, name: &str, value: Option<String>) {
    let mut entries = map.take().unwrap_or_default();
    match value {
        Some(value) => entries.insert(name.to_owned(), value),
        None => entries.remove(name),
    };
    *map = Some(entries).filter(|entries| !entries.is_empty());
}

#[cfg(test)]
mod tests;
