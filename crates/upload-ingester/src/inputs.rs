//! Which objects each pass read, and at which version, so that only real news brings another pass.
//!
//! The echo of our own write often arrives before its reply. So what is heard during a pass is
//! judged when the pass ends.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use common::{Key, key, lock};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// The version of a change that no read can have seen.
pub const UNSEEN: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    RemoteSecret,
    Secret,
    ServiceAccount,
}

type Input = (Kind, Key);

#[derive(Default)]
pub struct Inputs(Mutex<State>);

#[derive(Default)]
struct State {
    owners: HashMap<Key, Reads>,
    readers: BTreeSet<(Input, Key)>,
}

#[derive(Default)]
struct Reads {
    running: bool,
    versions: BTreeMap<Input, Versions>,
}

#[derive(Default)]
struct Versions {
    read: u64,
    heard: u64,
}

impl Inputs {
    /// Starts a pass, which so far depends only on its RemoteSecret.
    pub fn begin(&self, owner: &Key) {
        self.forget(owner);
        lock(&self.0).owners.entry(owner.clone()).or_default().running = true;
        self.depend(owner, Kind::RemoteSecret, owner);
    }

    /// Adds an input. Call it before the read, so that no change falls in between.
    pub fn depend(&self, owner: &Key, kind: Kind, key: &Key) {
        let mut state = lock(&self.0);
        state.owners.entry(owner.clone()).or_default().versions.entry((kind, key.clone())).or_default();
        state.readers.insert(((kind, key.clone()), owner.clone()));
    }

    /// Records the version of an input that was read or written.
    pub fn saw(&self, owner: &Key, kind: Kind, metadata: &ObjectMeta) {
        let mut state = lock(&self.0);
        let input = (kind, Key::of(metadata));
        if let Some(versions) = state.owners.get_mut(owner).and_then(|reads| reads.versions.get_mut(&input)) {
            versions.read = key::version(metadata);
        }
    }

    /// Takes in a change, and returns the RemoteSecrets that need a pass for it now.
    pub fn heard(&self, kind: Kind, key: &Key, version: u64) -> Vec<Key> {
        let State { owners, readers } = &mut *lock(&self.0);
        if kind == Kind::RemoteSecret && !owners.contains_key(key) {
            return vec![key.clone()];
        }
        let input = (kind, key.clone());
        let readers = readers.range((input.clone(), Key::new("", ""))..).take_while(|(read, _)| *read == input);
        let mut is_news = |owner: &Key| {
            let reads = owners.get_mut(owner)?;
            let versions = reads.versions.get_mut(&input)?;
            versions.heard = versions.heard.max(version);
            (!reads.running && versions.heard > versions.read).then(|| owner.clone())
        };
        readers.filter_map(|(_, owner)| is_news(owner)).collect()
    }

    /// The RemoteSecrets that depend on anything in one namespace, or in any.
    pub fn readers_in(&self, scope: Option<&str>) -> Vec<Key> {
        let state = lock(&self.0);
        let within = state.readers.iter().filter(|((_, key), _)| scope.is_none_or(|name| name == key.namespace));
        within.map(|(_, owner)| owner.clone()).collect()
    }

    /// Whether an input has changed since the pass read it.
    pub fn is_overtaken(&self, owner: &Key) -> bool {
        let state = lock(&self.0);
        state.owners.get(owner).is_some_and(|reads| reads.versions.values().any(|it| it.heard > it.read))
    }

    /// Ends a pass, and says whether it needs another at once.
    pub fn end(&self, owner: &Key) -> bool {
        if let Some(reads) = lock(&self.0).owners.get_mut(owner) {
            reads.running = false;
        }
        self.is_overtaken(owner)
    }

    /// Forgets a RemoteSecret.
    pub fn forget(&self, owner: &Key) {
        let mut state = lock(&self.0);
        for input in state.owners.remove(owner).unwrap_or_default().versions.into_keys() {
            state.readers.remove(&(input, owner.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_echo_of_a_write_is_no_news_whenever_it_arrives() {
        let (inputs, owner, secret) = (Inputs::default(), Key::new("a", "owner"), Key::new("a", "secret"));
        let written = ObjectMeta {
            namespace: Some("a".into()),
            name: Some("secret".into()),
            resource_version: Some("7".into()),
            ..ObjectMeta::default()
        };
        for (heard_early, is_news) in [(8, true), (7, false)] {
            inputs.begin(&owner);
            inputs.depend(&owner, Kind::Secret, &secret);
            assert!(inputs.heard(Kind::Secret, &secret, heard_early).is_empty());
            inputs.saw(&owner, Kind::Secret, &written);
            assert_eq!(inputs.end(&owner), is_news);
        }
        assert!(inputs.heard(Kind::Secret, &secret, 7).is_empty());
        assert!(inputs.heard(Kind::ServiceAccount, &secret, 8).is_empty());
        assert_eq!(inputs.heard(Kind::Secret, &secret, 8), std::slice::from_ref(&owner));
        inputs.forget(&owner);
        assert!(lock(&inputs.0).readers.is_empty());
    }
}
