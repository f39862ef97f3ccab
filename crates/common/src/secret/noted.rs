//! What is kept of a listed output: enough to tell that it needs no write, and no value.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::RandomState;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Claim, Mark, Step, Wanted, plan, type_of};
use crate::{Key, key};

/// A keyed hash of the owner's parts of one version of a Secret.
pub struct Noted {
    digest: u64,
    hasher: RandomState,
    uid: Option<String>,
    version: u64,
}

impl Noted {
    /// `None` unless the Secret is just as its mark says that it was written.
    pub(super) fn of(secret: &Secret, hasher: &RandomState) -> Option<Self> {
        let metadata = &secret.metadata;
        let Mark { owner, parts, .. } = Mark::of(metadata).filter(|_| metadata.deletion_timestamp.is_none())?;
        let data = pick(&secret.data, &parts.keys).map(|(name, value)| (name, value.0)).collect();
        let held = Wanted {
            type_: Some(type_of(secret).to_owned()),
            labels: pick(&metadata.labels, &parts.labels).collect(),
            annotations: pick(&metadata.annotations, &parts.annotations).collect(),
            ..Wanted::new(Key::of(metadata), owner, Claim::Usual, data)
        };
        let (uid, version) = (metadata.uid.clone(), key::version(metadata));
        (plan(&held, Some(secret)) == Ok(Step::Nothing)).then(|| Self {
            digest: held.digest(hasher),
            hasher: hasher.clone(),
            uid,
            version,
        })
    }

    /// The Secret's name, UID and version, if it holds what is `wanted` and the watch knows that same `version`.
    pub fn confirm(self, wanted: &Wanted, version: Option<u64>) -> Option<Secret> {
        let [namespace, name, resource_version] =
            [&wanted.key.namespace, &wanted.key.name, &self.version.to_string()].map(|text| Some(text.clone()));
        let metadata = ObjectMeta { namespace, name, resource_version, uid: self.uid, ..ObjectMeta::default() };
        (version == Some(self.version) && wanted.digest(&self.hasher) == self.digest)
            .then(|| Secret { metadata, ..Secret::default() })
    }
}

fn pick<V: Clone>(map: &Option<BTreeMap<String, V>>, names: &BTreeSet<String>) -> impl Iterator<Item = (String, V)> {
    map.iter().flatten().filter(|(name, _)| names.contains(*name)).map(|(name, value)| (name.clone(), value.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::secret::Owner;

    #[test]
    fn a_note_confirms_a_secret_only_if_a_read_would_find_nothing_to_do() {
        let (key, hasher) = (Key::new("a", "db"), RandomState::new());
        let mut wanted =
            Wanted::new(key.clone(), Owner::new("Kind", key), Claim::Usual, [("k".into(), vec![1])].into());
        (wanted.type_, wanted.labels) = (Some("Opaque".into()), [("team".into(), "a".into())].into());
        let Ok(Step::Create { secret, .. }) = plan(&wanted, None) else { panic!() };
        let confirms = |(parent, name, value): (&str, &str, Value), version| {
            let mut secret = json!(secret);
            secret["metadata"]["resourceVersion"] = "7".into();
            let fields = secret.pointer_mut(parent).unwrap().as_object_mut().unwrap();
            drop(if value.is_null() { fields.remove(name) } else { fields.insert(name.to_owned(), value) });
            let noted = Noted::of(&serde_json::from_value(secret).unwrap(), &hasher);
            noted.and_then(|noted| noted.confirm(&wanted, version)).is_some()
        };
        let foreign = || ("/data", "theirs", json!("AQ=="));
        assert_eq!([Some(7), Some(8), None].map(|version| confirms(foreign(), version)), [true, false, false]);
        for edit in [
            ("/data", "k", json!("Ag==")),
            ("/data", "k", Value::Null),
            ("", "type", json!("other")),
            ("/metadata", "deletionTimestamp", json!("2026-01-01T00:00:00Z")),
            ("/metadata/labels", "team", json!("b")),
            ("/metadata/annotations", "quintet.dev/owner", json!("Kind/a/other")),
            ("/metadata/annotations", "quintet.dev/owned", json!("{}")),
            ("/metadata/annotations", "quintet.dev/written-on", Value::Null),
            ("/metadata/annotations", "quintet.dev/retained", json!("true")),
        ] {
            assert!(!confirms(edit.clone(), Some(7)), "{edit:?}");
        }
    }
}
