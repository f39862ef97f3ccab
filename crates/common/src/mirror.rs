//! What a controller remembers of a watch: a chosen part of chosen objects.
//!
//! A list takes effect only once it is complete. So a mirror shows each scope as it was at one moment,
//! and never an object without the older ones.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::de::DeserializeOwned;

use crate::watch::{Change, Watch};
use crate::{Key, key, lock};

/// The part `T` of each object that matters, kept current by one watch. Clones share it.
pub struct Mirror<T> {
    state: Arc<Mutex<State<T>>>,
    synced: Arc<tokio::sync::watch::Sender<bool>>,
}

struct State<T> {
    entries: BTreeMap<Key, Entry<T>>,
    /// By namespace. The empty name is the whole cluster.
    scopes: BTreeMap<String, Scope<T>>,
}

struct Entry<T> {
    value: Arc<T>,
    version: u64,
}

struct Scope<T> {
    /// The part of a list that has arrived so far.
    staged: BTreeMap<Key, Entry<T>>,
    listed: bool,
    /// The newest resourceVersion that the watch has delivered since its last list began.
    reached: u64,
}

/// A difference between the mirror and the cluster, now taken in.
pub struct Update<'a, T> {
    /// The object.
    pub key: &'a Key,
    /// What the mirror held before.
    pub old: Option<&'a T>,
    /// What it holds now.
    pub new: Option<&'a T>,
    /// Whether it came from a list, with many others, and not as a single event.
    pub listed: bool,
}

type Difference<T> = (Key, Option<Arc<T>>, Option<Arc<T>>);

impl<T> Clone for Mirror<T> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), synced: self.synced.clone() }
    }
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        let state = State { entries: BTreeMap::new(), scopes: BTreeMap::new() };
        Self { state: Arc::new(Mutex::new(state)), synced: Arc::default() }
    }
}

impl<T> Mirror<T> {
    /// Hands each change of `watch` to [`Mirror::take_in`], for ever.
    pub async fn follow<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(
        &self,
        watch: Watch<K>,
        mut keep: impl FnMut(K) -> Option<T>,
        mut changed: impl FnMut(Update<'_, T>),
    ) -> Infallible {
        watch.run(|change| self.take_in(change, &mut keep, &mut changed)).await
    }

    /// Takes in one change. `keep` picks what to store of an object, or `None` to drop it. `changed`
    /// hears of each difference, which leaves out the echo of a write given to [`Mirror::put`].
    pub fn take_in<K: Resource>(
        &self,
        change: Change<'_, K>,
        keep: impl FnOnce(K) -> Option<T>,
        mut changed: impl FnMut(Update<'_, T>),
    ) {
        let (listed, exists) = (matches!(change, Change::Listed(_)), !matches!(change, Change::Deleted(_)));
        let (differences, listed) = match change {
            Change::ListStarted(scope) => return lock(&self.state).start_list(scope.unwrap_or_default()),
            Change::ListDone(scope) => {
                let mut state = lock(&self.state);
                let differences = state.finish_list(scope);
                let complete = state.scopes.values().all(|scope| scope.listed);
                self.synced.send_if_modified(|synced| std::mem::replace(synced, complete) != complete);
                (differences, true)
            }
            Change::Listed(object) | Change::Applied(object) | Change::Deleted(object) => {
                let (key, version) = (Key::of(object.meta()), key::version(object.meta()));
                let new = exists.then(|| keep(object)).flatten().map(|value| Entry { value: Arc::new(value), version });
                let mut state = lock(&self.state);
                if let Some(scope) = state.scope_of(&key.namespace) {
                    scope.reached = scope.reached.max(version);
                    if listed {
                        return scope.staged.extend(new.map(|entry| (key, entry)));
                    }
                }
                (Vec::from_iter(state.replace(key, version, exists, new)), false)
            }
        };
        for (key, old, new) in differences {
            changed(Update { key: &key, old: old.as_deref(), new: new.as_deref(), listed });
        }
    }

    /// Stores the result of our own write or read, so that the next pass need not wait for the watch.
    /// It is ignored if the watch has already moved past it.
    pub fn put(&self, metadata: &ObjectMeta, value: T) {
        let (key, version) = (Key::of(metadata), key::version(metadata));
        let mut state = lock(&self.state);
        let reached = state.scope_of(&key.namespace).map_or(0, |scope| scope.reached);
        if version > state.entries.get(&key).map_or(reached, |entry| entry.version) {
            state.entries.insert(key, Entry { value: Arc::new(value), version });
        }
    }

    /// What is known of one object.
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        lock(&self.state).entries.get(key).map(|entry| entry.value.clone())
    }

    /// What is known of an object, if that is newer than its `metadata`.
    pub fn newer_than(&self, metadata: &ObjectMeta) -> Option<Arc<T>> {
        let state = lock(&self.state);
        let entry = state.entries.get(&Key::of(metadata)).filter(|entry| entry.version > key::version(metadata));
        entry.map(|entry| entry.value.clone())
    }

    /// The resourceVersion at which an object is known.
    pub fn version(&self, key: &Key) -> Option<u64> {
        lock(&self.state).entries.get(key).map(|entry| entry.version)
    }

    /// How many objects there are.
    pub fn count(&self) -> usize {
        lock(&self.state).entries.len()
    }

    /// What `pick` makes of the objects of one namespace, or of all, in order. It must not use this mirror.
    pub fn select<R>(&self, scope: Option<&str>, mut pick: impl FnMut(&Key, &Arc<T>) -> Option<R>) -> Vec<R> {
        let state = lock(&self.state);
        let entries = state.entries.range(Key::new(scope.unwrap_or_default(), "")..);
        entries.take_while(|(key, _)| key.is_in(scope)).filter_map(|(key, entry)| pick(key, &entry.value)).collect()
    }

    /// The keys of all objects, in order.
    pub fn keys(&self) -> Vec<Key> {
        self.select(None, |key, _| Some(key.clone()))
    }

    /// The objects of one namespace, in order of name. Cluster-scoped ones are in namespace `""`.
    pub fn in_namespace(&self, namespace: &str) -> Vec<(Key, Arc<T>)> {
        self.select(Some(namespace), |key, value| Some((key.clone(), value.clone())))
    }

    /// Whether `namespace` has been listed in full. Until then, absence from the mirror means nothing.
    pub fn covers(&self, namespace: &str) -> bool {
        lock(&self.state).scope_of(namespace).is_some_and(|scope| scope.listed)
    }

    /// Ends the scope of a namespace that is no longer watched.
    pub(crate) fn uncover(&self, namespace: &str) {
        lock(&self.state).scopes.remove(namespace);
    }

    /// Whether every scope has been listed in full.
    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    /// Waits until [`Mirror::is_synced`].
    pub async fn synced(&self) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }
}

impl<T> State<T> {
    fn scope_of(&mut self, namespace: &str) -> Option<&mut Scope<T>> {
        let name = if self.scopes.contains_key(namespace) { namespace } else { "" };
        self.scopes.get_mut(name)
    }

    fn start_list(&mut self, name: &str) {
        let listed = self.scopes.get(name).is_some_and(|scope| scope.listed);
        self.scopes.insert(name.to_owned(), Scope { staged: BTreeMap::new(), listed, reached: 0 });
    }

    /// A list always wins, since versions start over when etcd is restored.
    fn finish_list(&mut self, scope: Option<&str>) -> Vec<Difference<T>> {
        let Some(found) = self.scopes.get_mut(scope.unwrap_or_default()) else { return Vec::new() };
        found.listed = true;
        let staged = std::mem::take(&mut found.staged);
        let gone = self.entries.extract_if(.., |key, _| key.is_in(scope) && !staged.contains_key(key));
        let mut differences: Vec<_> = gone.map(|(key, old)| (key, Some(old.value), None)).collect();
        for (key, entry) in staged {
            let (new, version) = (entry.value.clone(), entry.version);
            let old = self.entries.insert(key.clone(), entry);
            if old.as_ref().is_none_or(|old| old.version != version) {
                differences.push((key, old.map(|old| old.value), Some(new)));
            }
        }
        differences
    }

    fn replace(&mut self, key: Key, version: u64, exists: bool, new: Option<Entry<T>>) -> Option<Difference<T>> {
        if self.entries.get(&key).is_some_and(|held| held.version > version || (held.version == version && exists)) {
            return None;
        }
        let value = new.as_ref().map(|entry| entry.value.clone());
        let old = match new {
            Some(entry) => self.entries.insert(key.clone(), entry),
            None => self.entries.remove(&key),
        };
        (old.is_some() || value.is_some()).then(|| (key, old.map(|old| old.value), value))
    }
}

#[cfg(test)]
mod tests;
