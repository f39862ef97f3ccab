//! What a controller remembers of its watches: a chosen part of chosen objects, and who depends on what.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::de::DeserializeOwned;

use crate::watch::{Change, Watch};
use crate::{Key, key, lock};

/// The part `T` of each object that matters, kept current by one watch. Clones share it.
pub struct Cache<T> {
    state: Arc<Mutex<State<T>>>,
    synced: Arc<tokio::sync::watch::Sender<bool>>,
}

struct State<T> {
    entries: BTreeMap<Key, Entry<T>>,
    /// The newest resourceVersion that the watch has delivered.
    reached: u64,
}

struct Entry<T> {
    value: Arc<T>,
    version: u64,
    /// False from the start of a list until the object shows up in it.
    confirmed: bool,
}

/// A difference between the cache and the cluster, now taken in.
pub struct Update<'a, T> {
    /// The object.
    pub key: &'a Key,
    /// What the cache held before.
    pub old: Option<&'a T>,
    /// What it holds now.
    pub new: Option<&'a T>,
    /// Whether it came from a list, with many others, and not as a single event.
    pub listed: bool,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), synced: self.synced.clone() }
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        let state = State { entries: BTreeMap::new(), reached: 0 };
        Self { state: Arc::new(Mutex::new(state)), synced: Arc::default() }
    }
}

impl<T> Cache<T> {
    /// Mirrors `watch` for ever. `keep` picks what to store of an object, or `None` to drop it.
    /// `changed` hears of each difference, which leaves out the echo of a write given to [`Cache::put`].
    pub async fn follow<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(
        &self,
        watch: Watch<K>,
        mut keep: impl FnMut(K) -> Option<T>,
        mut changed: impl FnMut(Update<'_, T>),
    ) -> Infallible {
        let scopes = watch.scope_count();
        let mut listed = BTreeSet::new();
        watch
            .run(|change| {
                if let Change::ListDone(scope) = &change {
                    listed.insert(scope.map(str::to_owned));
                }
                self.take_in(change, &mut keep, &mut changed);
                let complete = listed.len() == scopes;
                self.synced.send_if_modified(|synced| std::mem::replace(synced, complete) != complete);
            })
            .await
    }

    fn take_in<K: Resource>(
        &self,
        change: Change<'_, K>,
        keep: &mut impl FnMut(K) -> Option<T>,
        changed: &mut impl FnMut(Update<'_, T>),
    ) {
        let within = |scope: Option<&str>, key: &Key| scope.is_none_or(|namespace| namespace == key.namespace);
        let (object, listed, exists) = match change {
            Change::ListStarted(scope) => {
                let mut state = lock(&self.state);
                let entries = state.entries.iter_mut().filter(|(key, _)| within(scope, key));
                return entries.for_each(|(_, entry)| entry.confirmed = false);
            }
            Change::ListDone(scope) => {
                let missing = |key: &Key, entry: &mut Entry<T>| within(scope, key) && !entry.confirmed;
                let gone: Vec<_> = lock(&self.state).entries.extract_if(.., missing).collect();
                for (key, entry) in gone {
                    changed(Update { key: &key, old: Some(&entry.value), new: None, listed: true });
                }
                return;
            }
            Change::Listed(object) => (object, true, true),
            Change::Applied(object) => (object, false, true),
            Change::Deleted(object) => (object, false, false),
        };
        let (key, version) = (Key::of(object.meta()), key::version(object.meta()));
        let new = exists.then(|| keep(object)).flatten().map(Arc::new);
        let mut state = lock(&self.state);
        state.reached = state.reached.max(version);
        if let Some(entry) = state.entries.get_mut(&key) {
            // A list always wins, since versions start over when etcd is restored.
            let known = entry.version == version && exists;
            if known || (entry.version > version && !listed) {
                entry.confirmed = true;
                return;
            }
        }
        let old = match &new {
            Some(value) => state.entries.insert(key.clone(), Entry { value: value.clone(), version, confirmed: true }),
            None => state.entries.remove(&key),
        };
        drop(state);
        if old.is_some() || new.is_some() {
            changed(Update { key: &key, old: old.as_ref().map(|entry| &*entry.value), new: new.as_deref(), listed });
        }
    }

    /// Stores the result of our own write or read, so that the next pass need not wait for the watch.
    /// It is ignored if the watch has already moved past it.
    pub fn put(&self, metadata: &ObjectMeta, value: T) {
        let (key, version) = (Key::of(metadata), key::version(metadata));
        let mut state = lock(&self.state);
        if version > state.entries.get(&key).map_or(state.reached, |entry| entry.version) {
            state.entries.insert(key, Entry { value: Arc::new(value), version, confirmed: true });
        }
    }

    /// What is known of one object.
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        lock(&self.state).entries.get(key).map(|entry| entry.value.clone())
    }

    /// The keys of all objects, in order.
    pub fn keys(&self) -> Vec<Key> {
        lock(&self.state).entries.keys().cloned().collect()
    }

    /// The objects of one namespace, in order of name. Cluster-scoped ones are in namespace `""`.
    pub fn in_namespace(&self, namespace: &str) -> Vec<(Key, Arc<T>)> {
        let state = lock(&self.state);
        let entries = state.entries.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        entries.map(|(key, entry)| (key.clone(), entry.value.clone())).collect()
    }

    /// Whether every scope has been listed in full. Until then, absence from the cache means nothing.
    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    /// Waits until [`Cache::is_synced`].
    pub async fn synced(&self) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }
}

/// Which owners to wake when an object changes. Clones share it.
#[derive(Clone, Default)]
pub struct Dependents(Arc<Mutex<Links>>);

#[derive(Default)]
struct Links {
    inputs: HashMap<Key, Vec<Key>>,
    owners: BTreeSet<(Key, Key)>,
}

impl Dependents {
    /// Replaces the objects that `owner` depends on. Call it before reading them, so that no change
    /// falls in between. An empty list forgets the owner.
    pub fn set(&self, owner: &Key, inputs: Vec<Key>) {
        let mut links = lock(&self.0);
        for input in links.inputs.remove(owner).unwrap_or_default() {
            links.owners.remove(&(input, owner.clone()));
        }
        links.owners.extend(inputs.iter().map(|input| (input.clone(), owner.clone())));
        if !inputs.is_empty() {
            links.inputs.insert(owner.clone(), inputs);
        }
    }

    /// The owners that depend on `input`.
    pub fn of(&self, input: &Key) -> Vec<Key> {
        let links = lock(&self.0);
        let pairs = links.owners.range((input.clone(), Key::new("", ""))..).take_while(|(key, _)| key == input);
        pairs.map(|(_, owner)| owner.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn object(namespace: &str, version: u64) -> ConfigMap {
        let metadata = ObjectMeta {
            namespace: Some(namespace.into()),
            name: Some("x".into()),
            resource_version: Some(version.to_string()),
            ..ObjectMeta::default()
        };
        ConfigMap { metadata, ..ConfigMap::default() }
    }

    /// Returns the new values that were reported.
    fn feed(cache: &Cache<u64>, changes: Vec<Change<'_, ConfigMap>>) -> Vec<Option<u64>> {
        let mut reported = Vec::new();
        for change in changes {
            let mut keep = |object: ConfigMap| Some(key::version(&object.metadata));
            cache.take_in(change, &mut keep, &mut |update| reported.push(update.new.copied()));
        }
        reported
    }

    #[test]
    fn only_a_complete_list_removes_objects_and_only_in_its_scope() {
        let cache = Cache::default();
        feed(&cache, vec![Change::Applied(object("a", 1)), Change::Applied(object("b", 2))]);
        assert_eq!(feed(&cache, vec![Change::ListStarted(Some("a")), Change::ListStarted(Some("b"))]), []);
        assert_eq!(feed(&cache, vec![Change::ListDone(Some("a"))]), [None]);
        assert_eq!(cache.keys(), [Key::new("b", "x")]);
    }

    #[test]
    fn our_own_write_hides_its_echo_and_older_events() {
        let cache = Cache::default();
        cache.put(&object("a", 5).metadata, 5);
        let late =
            vec![Change::Deleted(object("a", 3)), Change::Applied(object("a", 5)), Change::Applied(object("a", 6))];
        assert_eq!(feed(&cache, late), [Some(6)]);
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let cache = Cache::default();
        feed(&cache, vec![Change::Applied(object("a", 5)), Change::Deleted(object("a", 6))]);
        cache.put(&object("a", 5).metadata, 5);
        assert_eq!(cache.keys(), []);
    }

    #[test]
    fn dependents_follow_the_latest_inputs() {
        let (dependents, owner) = (Dependents::default(), Key::new("a", "owner"));
        dependents.set(&owner, vec![Key::new("a", "old")]);
        dependents.set(&owner, vec![Key::new("a", "new")]);
        assert_eq!(dependents.of(&Key::new("a", "old")), []);
        assert_eq!(dependents.of(&Key::new("a", "new")), [owner]);
    }
}
