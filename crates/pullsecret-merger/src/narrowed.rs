//! A mirror of only those objects that some rule cares about.
//!
//! What was dropped is gone, so a new filter starts a new mirror from a new list. Until that list is
//! complete there is no answer, which is not the same as an empty one.

use std::convert::Infallible;
use std::rc::Rc;

use common::Key;
use common::mirror::Mirror;
use tokio::sync::watch;

pub struct Narrowed<F, T>(watch::Sender<(Rc<F>, Mirror<T>)>);

impl<F: Default, T> Default for Narrowed<F, T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<F: PartialEq, T> Narrowed<F, T> {
    pub fn narrow_to(&self, filter: F) {
        if *self.0.borrow().0 != filter {
            self.0.send_replace((Rc::new(filter), Mirror::default()));
        }
    }

    pub fn current(&self) -> (Rc<F>, Mirror<T>) {
        self.0.borrow().clone()
    }

    /// The filter and its mirror, once that is complete.
    pub fn synced(&self) -> Option<(Rc<F>, Mirror<T>)> {
        Some(self.current()).filter(|(_, mirror)| mirror.is_synced())
    }

    /// The objects of one namespace, or of all, once the mirror is complete.
    pub fn keys_in(&self, scope: Option<&str>) -> Vec<Key> {
        self.synced().map(|(_, mirror)| mirror.select(scope, |key, _| Some(key.clone()))).unwrap_or_default()
    }

    /// Lets `fill` keep each mirror current, and calls `synced` when one becomes complete.
    pub async fn run(&self, fill: impl AsyncFn(&F, &Mirror<T>) -> Infallible, synced: impl Fn()) -> Infallible {
        let mut changes = self.0.subscribe();
        loop {
            let (filter, mirror) = changes.borrow_and_update().clone();
            let announce = async {
                mirror.synced().await;
                synced();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                never = fill(&filter, &mirror) => return never,
                never = announce => return never,
            }
        }
    }
}
