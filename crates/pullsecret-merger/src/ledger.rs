//! What is known of each Secret that is, or stands in the way of, a copy.
//!
//! The watch delivers metadata only. So the ledger notes the resourceVersion at which a copy was
//! last seen to hold a given content: while that version stands, the copy need not be read.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use common::secret::{Mark, Origin};
use common::{Key, key};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::plan::{Content, Holder};
use crate::rule::Rule;

#[derive(Default)]
pub struct Ledger(RefCell<BTreeMap<Key, Line>>);

#[derive(Default)]
struct Line {
    /// The newest version heard of, so that a late event or reply is not taken for news.
    version: u64,
    sight: Sight,
    holder: Option<Holder>,
    /// What the copy held when it was last settled.
    content: Option<Rc<Content>>,
    /// True from the start of a list until the Secret shows up in it.
    doubted: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sight {
    #[default]
    Absent,
    Unread,
    /// It holds `content`. One that is immutable has to be read before it can be replaced.
    Settled {
        origin: Origin,
        immutable: bool,
    },
}

/// What a pass can assume about a Secret.
pub enum Known {
    Absent,
    /// The rule's own parts, exact as of their resourceVersion.
    Recalled(Box<Secret>),
    Unread,
}

impl Line {
    fn note(&mut self, metadata: &ObjectMeta, sight: Sight) {
        // A copy that only waits for someone's finalizer needs no more clean-up.
        let held = sight != Sight::Absent && metadata.deletion_timestamp.is_none();
        self.holder = held.then(|| Holder::of(metadata)).flatten();
        (self.version, self.sight, self.doubted) = (key::version(metadata), sight, false);
    }
}

impl Ledger {
    /// Takes in a Secret from a list or an event. Returns whether that was news.
    pub fn saw(&self, metadata: &ObjectMeta, exists: bool, listed: bool) -> bool {
        let mut lines = self.0.borrow_mut();
        let (line, version) = (lines.entry(Key::of(metadata)).or_default(), key::version(metadata));
        line.doubted = false;
        // A list always wins, since versions start over when etcd is restored.
        if (version == line.version && exists) || (version < line.version && !listed) {
            return false;
        }
        line.note(metadata, if exists { Sight::Unread } else { Sight::Absent });
        true
    }

    pub fn list_started(&self) {
        self.0.borrow_mut().values_mut().for_each(|line| line.doubted = true);
    }

    /// Forgets the Secrets that the list did not hold, and returns their keys.
    pub fn list_done(&self) -> Vec<Key> {
        self.0.borrow_mut().extract_if(.., |_, line| line.doubted).map(|(key, _)| key).collect()
    }

    /// Notes that a copy was read or written, and holds `content`.
    pub fn settled(&self, secret: &Secret, content: &Rc<Content>) {
        let mut lines = self.0.borrow_mut();
        let line = lines.entry(Key::of(&secret.metadata)).or_default();
        line.content = Some(content.clone());
        if key::version(&secret.metadata) >= line.version {
            let origin = Mark::of(&secret.metadata).map_or(Origin::Adopted, |mark| mark.origin);
            line.note(&secret.metadata, Sight::Settled { origin, immutable: secret.immutable == Some(true) });
        }
    }

    /// Notes that a write may or may not have happened, or that an assumption proved wrong.
    pub fn doubt(&self, key: &Key) {
        self.0.borrow_mut().entry(key.clone()).or_default().sight = Sight::Unread;
    }

    /// Drops a Secret that is gone and not wanted. Call it only when no write to it is under way.
    pub fn prune(&self, key: &Key) {
        let mut lines = self.0.borrow_mut();
        if lines.get(key).is_some_and(|line| line.sight == Sight::Absent || line.version == 0) {
            lines.remove(key);
        }
    }

    pub fn len(&self) -> u32 {
        self.0.borrow().len().try_into().unwrap_or(u32::MAX)
    }

    pub fn knows(&self, key: &Key) -> bool {
        self.0.borrow().contains_key(key)
    }

    pub fn known(&self, key: &Key) -> Known {
        match self.0.borrow().get(key) {
            None | Some(Line { sight: Sight::Absent, .. }) => Known::Absent,
            Some(Line {
                sight: Sight::Settled { origin, immutable: false }, content: Some(content), version, ..
            }) => Known::Recalled(Box::new(content.recall(key, *version, *origin))),
            Some(_) => Known::Unread,
        }
    }

    /// Whether the copy is known to hold exactly `content`.
    pub fn is_current(&self, key: &Key, content: &Rc<Content>) -> bool {
        let lines = self.0.borrow();
        let settled = lines.get(key).filter(|line| matches!(line.sight, Sight::Settled { .. }));
        settled.and_then(|line| line.content.as_ref()).is_some_and(|held| Rc::ptr_eq(held, content))
    }

    pub fn is_held_by(&self, key: &Key, rule: &Rule) -> bool {
        self.0.borrow().get(key).and_then(|line| line.holder.as_ref()).is_some_and(|holder| holder.is(rule))
    }

    /// Visits each copy of `rule`, with what it held when it was last settled.
    pub fn each_held_by(&self, rule: &Rule, mut visit: impl FnMut(&Key, Option<&Content>)) {
        for (key, line) in &*self.0.borrow() {
            if line.holder.as_ref().is_some_and(|holder| holder.is(rule)) {
                visit(key, line.content.as_deref());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::tests::rule;

    fn key() -> Key {
        Key::new("team", "pull")
    }

    fn setup() -> (Ledger, Rc<Content>, impl Fn(u64) -> Secret) {
        let rule = rule("all");
        let content = Rc::new(Content { owner: rule.owner, template: rule.secret, json: "{}".into(), expires: None });
        let held = content.clone();
        (Ledger::default(), content, move |version| held.recall(&key(), version, Origin::Created))
    }

    #[test]
    fn the_echo_of_a_write_and_late_events_cost_no_read() {
        let (ledger, content, at) = setup();
        assert!(ledger.saw(&at(5).metadata, true, false));
        ledger.settled(&at(5), &content);
        ledger.settled(&at(8), &content);
        for (version, exists) in [(6, false), (7, true), (8, true)] {
            assert!(!ledger.saw(&at(version).metadata, exists, false));
        }
        assert!(ledger.is_current(&key(), &content) && ledger.is_held_by(&key(), &rule("all")));
    }

    #[test]
    fn an_edit_or_deletion_that_overtakes_the_reply_is_not_forgotten() {
        for exists in [true, false] {
            let (ledger, content, at) = setup();
            ledger.saw(&at(6).metadata, exists, false);
            ledger.settled(&at(5), &content);
            assert!(!ledger.is_current(&key(), &content));
            assert_eq!(matches!(ledger.known(&key()), Known::Unread), exists);
        }
    }

    #[test]
    fn only_a_complete_list_removes_a_copy_and_it_may_turn_versions_back() {
        let (ledger, content, at) = setup();
        ledger.settled(&at(9), &content);
        ledger.list_started();
        assert!(ledger.is_current(&key(), &content));
        assert!(ledger.saw(&at(3).metadata, true, true));
        assert_eq!(ledger.list_done(), []);
        ledger.list_started();
        assert_eq!(ledger.list_done(), [key()]);
    }
}
