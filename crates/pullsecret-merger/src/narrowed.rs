//! A cache of only those objects that some rule cares about.
//!
//! What was dropped is gone, so a new filter starts a new cache from a new list. Until that list is
//! complete there is no answer, which is not the same as an empty one.

use std::convert::Infallible;
use std::rc::Rc;

use common::cache::Cache;
use tokio::sync::watch;

pub struct Narrowed<F, T>(watch::Sender<(Rc<F>, Cache<T>)>);

impl<F: Default, T> Default for Narrowed<F, T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<F: PartialEq, T> Narrowed<F, T> {
    pub fn narrow_to(&self, filter: F) {
        if *self.0.borrow().0 != filter {
            self.0.send_replace((Rc::new(filter), Cache::default()));
        }
    }

    /// The filter and its cache, once that is complete.
    pub fn synced(&self) -> Option<(Rc<F>, Cache<T>)> {
        Some(self.0.borrow().clone()).filter(|(_, cache)| cache.is_synced())
    }

    /// Lets `fill` keep each cache current, and calls `synced` when one becomes complete.
    pub async fn run(&self, fill: impl AsyncFn(&F, &Cache<T>) -> Infallible, synced: impl Fn()) -> Infallible {
        let mut changes = self.0.subscribe();
        loop {
            let (filter, cache) = changes.borrow_and_update().clone();
            let announce = async {
                cache.synced().await;
                synced();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                never = fill(&filter, &cache) => return never,
                never = announce => return never,
            }
        }
    }
}
