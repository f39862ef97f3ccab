//! Generated names. A new one follows from its owner, so a repeat makes no second object. One that
//! Kubernetes generated for remote-secret is kept.

use std::collections::BTreeSet;

use common::{Key, text};

use crate::api::Template;

/// The characters of the five that Kubernetes appends to `generateName`.
const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";
/// Kubernetes cuts `generateName` to this length first.
const RANDOM_PREFIX: usize = 58;
const DERIVED_PREFIX: usize = 55;

/// Hands out names within one namespace, each only once.
pub struct Namer<'a> {
    owner: &'a Key,
    taken: BTreeSet<String>,
}

impl<'a> Namer<'a> {
    /// `taken` are the names that the spec gives outright.
    pub fn new<'b>(owner: &'a Key, taken: impl Iterator<Item = &'b str>) -> Self {
        Self { owner, taken: taken.map(str::to_owned).collect() }
    }

    /// The name for `template`. `recorded` are the names in the status; `found` is asked only if none
    /// of them fits, as after a restore.
    pub fn name(&mut self, template: &Template, recorded: &[String], found: impl FnOnce() -> Vec<String>) -> String {
        if !template.name.is_empty() {
            return template.name.clone();
        }
        let prefix = |length| &template.generate_name[..template.generate_name.floor_char_boundary(length)];
        let mut derived = (0..).map(|count: u32| {
            let seed = format!("{}/{}/{count}", self.owner, template.generate_name);
            format!("{}{}", prefix(DERIVED_PREFIX), &text::sha256_hex(seed.as_bytes())[..8])
        });
        let derived = derived.find(|name| !self.taken.contains(name)).unwrap_or_default();
        let is_random = |suffix: &str| suffix.len() == 5 && suffix.chars().all(|c| RANDOM.contains(c));
        let fits = |name: &String| {
            !self.taken.contains(name) && name.strip_prefix(prefix(RANDOM_PREFIX)).is_some_and(is_random)
        };
        let unrecorded = || (!recorded.contains(&derived)).then(found)?.into_iter().find(fits);
        let name = recorded.iter().find(|name| fits(name)).cloned().or_else(unrecorded).unwrap_or(derived);
        self.taken.insert(name.clone());
        name
    }
}
