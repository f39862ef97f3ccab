//! Giving a ServiceAccount's `imagePullSecrets` back after a write.
//!
//! The list is one atomic field. Whoever changes it takes all of it from Helm, Flux or Argo CD, whose next
//! server-side apply would then fail. No write can avoid that, so a second one mends `managedFields`.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use crate::{Key, Problem};

const LIST: &str = "f:imagePullSecrets";
const APPLY: &str = "Apply";
const UPDATE: &str = "Update";

/// How one controller writes the list. The accounts that it is given must still have their `managedFields`.
pub struct Field {
    /// The field manager of the controller's writes.
    pub manager: &'static str,
    /// The annotation in which it records what it added.
    pub record: &'static str,
    /// What its role allows.
    pub verb: Verb,
}

/// A verb that changes a ServiceAccount.
pub enum Verb {
    /// `patch`
    Patch,
    /// `update`
    Update,
}

/// The other managers of a list, each with whether it applies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owners(Box<[(String, bool)]>);

impl Owners {
    /// Whether a server-side apply set the list. One that drops our reference is no fight.
    pub fn is_applied(&self) -> bool {
        self.0.iter().any(|(_, applies)| *applies)
    }
}

fn entries(account: &ServiceAccount) -> &[ManagedFieldsEntry] {
    account.metadata.managed_fields.as_deref().unwrap_or_default()
}

fn has_list(entry: &ManagedFieldsEntry) -> bool {
    entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get(LIST).is_some())
}

fn manager_of(entry: &ManagedFieldsEntry) -> (&str, bool) {
    (entry.manager.as_deref().unwrap_or_default(), entry.operation.as_deref() == Some(APPLY))
}

fn entry((manager, applies): (&str, bool), fields: Value) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        manager: Some(manager.to_owned()),
        operation: Some(if applies { APPLY } else { UPDATE }.to_owned()),
        api_version: Some("v1".to_owned()),
        fields_type: Some("FieldsV1".to_owned()),
        fields_v1: Some(FieldsV1(fields)),
        ..ManagedFieldsEntry::default()
    }
}

impl Field {
    /// Whom to give the list back to. Ask before the write.
    pub fn owners(&self, account: &ServiceAccount) -> Owners {
        let all = entries(account).iter().filter(|entry| has_list(entry)).map(manager_of);
        Owners(all.filter(|(name, _)| *name != self.manager).map(|(name, applies)| (name.into(), applies)).collect())
    }

    /// Whether the list has yet to be given back, as after a crash or a write by release 0.1.0.
    pub fn is_taken(&self, account: &ServiceAccount) -> bool {
        match entries(account) {
            // Kubernetes tracks nothing here, and the first apply would find a stand-in owning the list.
            [] => {
                account.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(self.record))
                    && account.image_pull_secrets.as_ref().is_some_and(|list| !list.is_empty())
            }
            all => all.iter().any(|entry| has_list(entry) && manager_of(entry) == (self.manager, false)),
        }
    }

    /// Sends a merge patch, which carries its own precondition, and gives the list back.
    pub async fn patch(
        &self,
        client: &kube::Client,
        key: &Key,
        earlier: &Owners,
        patch: &Value,
    ) -> Result<ServiceAccount, Problem> {
        self.give_back(client, earlier, self.merge(client, key, patch).await?).await
    }

    /// Hands the list to its `earlier` owners if it [is taken](Field::is_taken), and else sends nothing.
    /// Where they are not known it is left to nobody, which lets any apply succeed too.
    pub async fn give_back(
        &self,
        client: &kube::Client,
        earlier: &Owners,
        mut account: ServiceAccount,
    ) -> Result<ServiceAccount, Problem> {
        if !self.is_taken(&account) {
            return Ok(account);
        }
        let (key, mended) = (Key::of(&account.metadata), self.mended(entries(&account), earlier));
        if let Verb::Patch = self.verb {
            let metadata = json!({"resourceVersion": account.metadata.resource_version, "managedFields": mended});
            return self.merge(client, &key, &json!({"metadata": metadata})).await;
        }
        account.metadata.managed_fields = Some(mended);
        let params = PostParams { field_manager: Some(self.manager.to_owned()), ..PostParams::default() };
        let written = Api::namespaced(client.clone(), &key.namespace).replace(&key.name, &params, &account).await;
        written.map_err(|error| failure(&key, &error))
    }

    async fn merge(&self, client: &kube::Client, key: &Key, patch: &Value) -> Result<ServiceAccount, Problem> {
        let params = PatchParams { field_manager: Some(self.manager.to_owned()), ..PatchParams::default() };
        let api = Api::namespaced(client.clone(), &key.namespace);
        api.patch(&key.name, &params, &Patch::Merge(patch)).await.map_err(|error| failure(key, &error))
    }

    /// Our entry stays even if it is empty: the server ignores an empty list, and drops an empty entry.
    fn mended(&self, entries: &[ManagedFieldsEntry], earlier: &Owners) -> Vec<ManagedFieldsEntry> {
        let mut entries = entries.to_vec();
        if entries.is_empty() {
            let record = json!({"f:metadata": {"f:annotations": {format!("f:{}", self.record): {}}}});
            entries.push(entry((self.manager, false), record));
        }
        let mut missing: Vec<_> = earlier.0.iter().map(|(name, applies)| (name.as_str(), *applies)).collect();
        for entry in entries.iter_mut().filter(|entry| entry.subresource.is_none()) {
            let is_ours = manager_of(entry) == (self.manager, false);
            let was_owner = missing.extract_if(.., |owner| *owner == manager_of(entry)).count() > 0;
            match entry.fields_v1.as_mut().and_then(|fields| fields.0.as_object_mut()) {
                Some(fields) if is_ours => drop(fields.remove(LIST)),
                Some(fields) if was_owner => drop(fields.insert(LIST.to_owned(), json!({}))),
                _ => {}
            }
        }
        // A manager that had only the list has lost its whole entry.
        entries.extend(missing.into_iter().map(|owner| entry(owner, json!({LIST: {}}))));
        entries
    }
}

fn failure(key: &Key, error: &kube::Error) -> Problem {
    Problem::kube_write(format_args!("update ServiceAccount {key}"), error)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIELD: Field = Field { manager: "us", record: "record", verb: Verb::Patch };

    fn account(entries: &[ManagedFieldsEntry]) -> ServiceAccount {
        let metadata = json!({"annotations": {"record": ""}, "managedFields": entries});
        serde_json::from_value(json!({"metadata": metadata, "imagePullSecrets": [{"name": "pull"}]})).unwrap()
    }

    #[test]
    fn each_earlier_owner_gets_the_list_back_and_other_fields_stay_as_they_are() {
        let (both, other) = (json!({LIST: {}, "f:secrets": {}}), json!({"f:secrets": {}}));
        let (helm, flux) = (entry(("helm", true), both.clone()), entry(("flux", true), json!({LIST: {}})));
        let earlier = FIELD.owners(&account(&[helm.clone(), flux.clone()]));
        let written = [entry(("helm", true), other.clone()), entry(("us", false), both)];
        assert!(earlier.is_applied() && FIELD.is_taken(&account(&written)));
        let mended = FIELD.mended(&written, &earlier);
        assert_eq!(mended, [helm, entry(("us", false), other), flux]);
        assert!(!FIELD.is_taken(&account(&mended)));
    }

    #[test]
    fn an_untracked_account_is_given_back_once_and_only_if_we_added_to_it() {
        assert!(FIELD.is_taken(&account(&[])));
        assert!(!FIELD.is_taken(&account(&FIELD.mended(&[], &Owners::default()))));
        assert!(!Field { record: "another", ..FIELD }.is_taken(&account(&[])));
    }
}
