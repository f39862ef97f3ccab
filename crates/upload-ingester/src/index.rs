//! A few facts picked from a metadata watch.
//!
//! A list takes effect only once it is complete. So the index always shows a namespace as it was at
//! one moment, and never shows an upload without the older ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use common::watch::Change;
use common::{Key, lock};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;

pub struct Index<T>(Mutex<State<T>>);

struct State<T> {
    entries: BTreeMap<Key, T>,
    /// The part of a list that has arrived so far.
    staged: BTreeMap<Key, T>,
    listed: BTreeSet<Option<String>>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self(Mutex::new(State { entries: BTreeMap::new(), staged: BTreeMap::new(), listed: BTreeSet::new() }))
    }
}

impl<T> Index<T> {
    /// Takes in one change. `keep` picks what to store of an object, or `None` to drop it. Returns
    /// what was stored of it before.
    pub fn take_in<K: Resource>(
        &self,
        change: &Change<'_, K>,
        keep: impl FnOnce(&ObjectMeta) -> Option<T>,
    ) -> Option<T> {
        let within = |scope: &Option<&str>, key: &Key| scope.is_none_or(|namespace| namespace == key.namespace);
        let state = &mut *lock(&self.0);
        match change {
            Change::ListStarted(scope) => state.staged.retain(|key, _| !within(scope, key)),
            Change::Listed(object) => {
                state.staged.extend(keep(object.meta()).map(|kept| (Key::of(object.meta()), kept)))
            }
            Change::ListDone(scope) => {
                state.entries.retain(|key, _| !within(scope, key));
                state.entries.extend(state.staged.extract_if(.., |key, _| within(scope, key)));
                state.listed.insert(scope.map(str::to_owned));
            }
            Change::Applied(object) => {
                return match keep(object.meta()) {
                    Some(kept) => state.entries.insert(Key::of(object.meta()), kept),
                    None => state.entries.remove(&Key::of(object.meta())),
                };
            }
            Change::Deleted(object) => return state.entries.remove(&Key::of(object.meta())),
        }
        None
    }

    /// Whether `namespace` has been listed. Until then, absence means nothing.
    pub fn covers(&self, namespace: &str) -> bool {
        lock(&self.0).listed.iter().any(|scope| scope.as_deref().is_none_or(|listed| listed == namespace))
    }

    pub fn count(&self) -> usize {
        lock(&self.0).entries.len()
    }

    pub fn contains(&self, key: &Key) -> bool {
        lock(&self.0).entries.contains_key(key)
    }

    /// What `pick` makes of the entries of one namespace, or of all.
    pub fn select<R>(&self, scope: Option<&str>, mut pick: impl FnMut(&Key, &T) -> Option<R>) -> Vec<R> {
        let state = lock(&self.0);
        let entries = state.entries.range(Key::new(scope.unwrap_or_default(), "")..);
        let within = entries.take_while(|(key, _)| scope.is_none_or(|namespace| namespace == key.namespace));
        within.filter_map(|(key, value)| pick(key, value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    fn secret(namespace: &str, name: &str) -> Secret {
        let metadata = ObjectMeta { namespace: Some(namespace.into()), name: Some(name.into()), ..Default::default() };
        Secret { metadata, ..Secret::default() }
    }

    #[test]
    fn half_a_list_is_never_seen_and_a_whole_one_replaces_only_its_scope() {
        let index = Index::default();
        let feed = |change: Change<'_, Secret>| index.take_in(&change, |_| Some(()));
        let all = || index.select(None, |key, ()| Some(key.to_string()));
        feed(Change::Applied(secret("a", "old")));
        feed(Change::Applied(secret("b", "other")));
        feed(Change::ListStarted(Some("a")));
        feed(Change::Listed(secret("a", "from-a-failed-list")));
        feed(Change::ListStarted(Some("a")));
        feed(Change::Listed(secret("a", "new")));
        assert_eq!((all(), index.covers("a")), (vec!["a/old".to_owned(), "b/other".to_owned()], false));
        feed(Change::ListDone(Some("a")));
        assert_eq!(all(), ["a/new", "b/other"]);
        assert!(index.covers("a") && !index.covers("b"));
    }
}
