//! A moment's pause in a rollout, for the first copy of a new namespace.
//!
//! An API server holds a write back for 50 ms if its own cache lacks the namespace, and that cache lags
//! while a rollout keeps the server busy. So such a copy lets the writes in flight end, and goes alone.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::RwLock;
use tokio::time::timeout;

/// Writes that take longer are waiting for the network, which a pause does not help.
const LONGEST: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Lull {
    newest: RefCell<Option<String>>,
    writes: RwLock<()>,
}

impl Lull {
    /// Notes that a namespace has just been created.
    pub fn expect(&self, namespace: &str) {
        self.newest.replace(Some(namespace.to_owned()));
    }

    /// Carries out the `write` of a copy in `namespace`.
    pub async fn write<F: Future + Unpin>(&self, namespace: &str, mut write: F) -> F::Output {
        if self.newest.borrow_mut().take_if(|newest| newest == namespace).is_none() {
            let _one_of_many = self.writes.read().await;
            return write.await;
        }
        let alone = async {
            let _alone = self.writes.write().await;
            (&mut write).await
        };
        match timeout(LONGEST, alone).await {
            Ok(written) => written,
            Err(_) => write.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_new_namespace_has_the_server_to_itself_for_a_moment_at_most() {
        for (each, expected) in [(5, [0, 5, 10]), (20, [0, 20, 30]), (1000, [0, 30, 30])] {
            let (lull, start) = (Lull::default(), Instant::now());
            let write = async || (start.elapsed().as_millis(), sleep(Duration::from_millis(each)).await).0;
            lull.expect("new");
            let writes = ["old", "new", "other"].map(|namespace| lull.write(namespace, Box::pin(write())));
            assert_eq!(futures::future::join_all(writes).await, expected);
        }
    }
}
