//! The two watches per scope, and which ManagedToken each change wakes.
//!
//! Secrets are watched as metadata and none is stored: all that is kept is who owns which output.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Mutex;

use common::cache::{Cache, Dependents};
use common::queue::Queue;
use common::secret::Mark;
use common::watch::{Change, Watch};
use common::{Key, Process, lock};
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;

use crate::api::{KIND, Observed};

/// What the watches know, and the queue that they feed.
#[derive(Default)]
pub struct Watches {
    pub queue: Queue<Key>,
    pub tokens: Cache<Observed>,
    /// The ManagedTokens that name each Secret.
    readers: Dependents,
    /// The Secrets that may bear each ManagedToken's mark. A pass reads them before it believes that.
    marked: Dependents,
    /// The scopes whose Secrets have been listed. The empty name is the whole cluster.
    listed: Mutex<BTreeSet<String>>,
}

impl Watches {
    /// Follows `namespaces`, or the whole cluster if there are none, for ever.
    pub async fn run(&self, process: &Process, namespaces: &[String]) -> Infallible {
        let (tokens, secrets) = (Watch::new(process, namespaces), Watch::new(process, namespaces));
        let keep = |token: Observed| Some(token.trimmed());
        tokio::select! {
            never = self.tokens.follow(tokens, keep, |update| self.wake(update.key.clone(), update.listed)) => never,
            never = secrets.run(|change| self.secret_changed(change)) => never,
        }
    }

    fn wake(&self, token: Key, with_many: bool) {
        if with_many { self.queue.add_bulk(token) } else { self.queue.add(token) }
    }

    /// Asks for a pass over every ManagedToken in a namespace, or in all.
    pub fn wake_all(&self, namespace: Option<&str>) {
        let within = |token: &Key| namespace.is_none_or(|namespace| namespace == token.namespace);
        self.tokens.keys().into_iter().filter(within).for_each(|token| self.queue.add_bulk(token));
    }

    fn secret_changed(&self, change: Change<'_, PartialObjectMeta<Secret>>) {
        let (secret, exists, listed) = match change {
            Change::ListStarted(_) => return,
            // A list does not show what was deleted while the watch was down, so every token looks.
            Change::ListDone(scope) => {
                lock(&self.listed).insert(scope.unwrap_or_default().to_owned());
                return self.wake_all(scope);
            }
            Change::Listed(secret) => (secret, true, true),
            Change::Applied(secret) => (secret, true, false),
            Change::Deleted(secret) => (secret, false, false),
        };
        let key = Key::of(&secret.metadata);
        // A mark that was copied from another namespace gives its owner no say here.
        let owner = Mark::of(&secret.metadata).map(|mark| mark.owner);
        let owner = owner.filter(|owner| exists && owner.kind == KIND && owner.key.namespace == key.namespace);
        self.set_owner(&key, owner.map(|owner| owner.key));
        if !listed {
            let readers = self.readers.of(&key);
            let with_many = readers.len() > 1;
            readers.into_iter().for_each(|token| self.wake(token, with_many));
        }
    }

    /// Whether [`Self::outputs_of`] is complete in a namespace. One scope that fails holds up no other.
    pub fn has_listed(&self, namespace: &str) -> bool {
        let listed = lock(&self.listed);
        listed.contains("") || listed.contains(namespace)
    }

    /// Has changes to `secrets` wake `token`. Call it before reading them.
    pub fn subscribe(&self, token: &Key, secrets: Vec<Key>) {
        self.readers.set(token, secrets);
    }

    /// Notes whose mark a Secret bears, or is about to.
    pub fn set_owner(&self, secret: &Key, token: Option<Key>) {
        self.marked.set(secret, Vec::from_iter(token));
    }

    /// The Secrets that may bear the mark of `token`.
    pub fn outputs_of(&self, token: &Key) -> Vec<Key> {
        self.marked.of(token)
    }
}
