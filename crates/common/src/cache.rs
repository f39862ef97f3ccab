//! The names that release 0.1.0 gave to [`crate::mirror`] and to a part of [`crate::reads`].

#![allow(deprecated)]

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

pub use crate::mirror::Update;
use crate::{Key, lock};

/// The part `T` of each object that matters, kept current by one watch.
#[deprecated(note = "use `mirror::Mirror`")]
pub type Cache<T> = crate::mirror::Mirror<T>;

/// Which owners to wake when an object changes. Clones share it.
#[deprecated(note = "use `reads::Reads`")]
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
    use super::*;

    #[test]
    fn dependents_follow_the_latest_inputs() {
        let (dependents, owner) = (Dependents::default(), Key::new("a", "owner"));
        dependents.set(&owner, vec![Key::new("a", "old")]);
        dependents.set(&owner, vec![Key::new("a", "new")]);
        assert_eq!(dependents.of(&Key::new("a", "old")), []);
        assert_eq!(dependents.of(&Key::new("a", "new")), [owner]);
    }
}
