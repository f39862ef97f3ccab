//! Reads many of a controller's own Secrets by one list, for the first passes of a term.
//!
//! Each Secret waits only until its pass takes it, and the list waits for the passes, so few values
//! are in memory. It merely saves requests: whatever a list does not bring in time, the pass reads.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::queue::Queue;
use crate::secret::OWNER_LABEL;
use crate::{Key, Problem, list, lock, watch};

/// For a list the API server may go through every Secret, so fewer than this are read one by one.
const WORTH_A_LIST: usize = 20;
/// The longest that passes wait for lists, whether the API server is slow or the passes before them are.
const PATIENCE: Duration = Duration::from_secs(30);
/// The list pauses while this many bytes wait to be taken. A Secret counts as its values and `OVERHEAD`.
const ROOM: usize = 256 * 1024;
const OVERHEAD: usize = 4096;

/// The Secrets that one list gives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    /// Those whose owner is of this kind, in a namespace or in all.
    Owned(&'static str, Option<String>),
    /// Those of this name, in all namespaces.
    Named(String),
}

impl Shelf {
    /// Hands each Secret to `each`. Before every part of the reply it waits for `pause`.
    pub async fn list<F: Future<Output = ()>>(
        &self,
        client: &kube::Client,
        mut each: impl FnMut(Secret),
        pause: impl Fn() -> F,
    ) {
        let params = ListParams::default().limit(list::FIRST_PAGE);
        let (scope, params) = match self {
            Self::Owned(kind, scope) => (scope.as_deref(), params.labels(&format!("{OWNER_LABEL}={kind}"))),
            Self::Named(name) => (None, params.fields(&format!("metadata.name={name}"))),
        };
        if let Err(error) = list::paced(client, scope, params, |secret| each(watch::slim(secret)), pause).await {
            let problem = Problem::kube("list the controller's own Secrets", &error);
            tracing::warn!(reason = problem.reason, "{problem}; they are read one by one");
        }
    }
}

/// The passes of jobs `J` that wait for a list. Clones share it.
pub struct Ahead<J>(Arc<Shared<J>>);

struct Shared<J> {
    queue: Queue<J>,
    state: Mutex<State<J>>,
    news: Notify,
    room: Notify,
}

type Shelves<J> = BTreeMap<Shelf, BTreeMap<Key, J>>;

struct State<J> {
    open: bool,
    /// A list that has begun may be older than these jobs' last write, so they wait for the next.
    next: Shelves<J>,
    current: Shelves<J>,
    /// Their passes have been asked for.
    arrived: BTreeMap<Key, (J, Secret)>,
}

impl<J> State<J> {
    fn new(open: bool) -> Self {
        Self { open, next: BTreeMap::new(), current: BTreeMap::new(), arrived: BTreeMap::new() }
    }

    fn bytes(&self) -> usize {
        let values = self.arrived.values().flat_map(|(_, secret)| secret.data.iter().flatten());
        values.map(|(_, value)| value.0.len()).sum::<usize>() + OVERHEAD * self.arrived.len()
    }
}

impl<J> Clone for Ahead<J> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<J: Clone + Ord + Display> Ahead<J> {
    pub(crate) fn new(queue: Queue<J>) -> Self {
        Self(Arc::new(Shared { queue, state: Mutex::new(State::new(false)), news: Notify::new(), room: Notify::new() }))
    }

    /// Asks for a pass of `job`, which is not running, once a list of `shelf` has brought the Secret `key`.
    pub(crate) fn wake(&self, job: J, shelf: Shelf, key: Key) {
        let mut state = lock(&self.0.state);
        let listed = state.current.get(&shelf).and_then(|jobs| jobs.get(&key));
        match listed
            .or(state.arrived.get(&key).map(|(job, _)| job))
            .or(state.next.get(&shelf).and_then(|it| it.get(&key)))
        {
            Some(waiting) if *waiting == job => {}
            None if state.open => {
                state.next.entry(shelf).or_default().insert(key, job);
                self.0.news.notify_one();
            }
            _ => self.0.queue.add_bulk(job),
        }
    }

    /// The Secret `key`, if a list has brought it. Call it in place of each read: it also makes sure that no
    /// list brings the Secret later, when the pass may have changed it.
    pub fn take(&self, job: &J, key: &Key) -> Option<Secret> {
        let State { next, current, arrived, .. } = &mut *lock(&self.0.state);
        let waiting = next.values_mut().chain(current.values_mut()).filter_map(|jobs| jobs.remove(key));
        waiting.filter(|other| other != job).for_each(|other| self.0.queue.add_bulk(other));
        let (_, secret) = arrived.remove(key)?;
        self.0.room.notify_one();
        Some(secret)
    }

    /// Whether any pass waits for a list that is under way, or has yet to take what that brought.
    pub fn is_busy(&self) -> bool {
        let state = lock(&self.0.state);
        state.current.values().any(|jobs| !jobs.is_empty()) || !state.arrived.is_empty()
    }

    /// Makes the lists, for ever. `prepare` is first told of the jobs that wait for each.
    pub async fn run(&self, client: &kube::Client, prepare: impl AsyncFn(Vec<J>)) -> Infallible {
        loop {
            self.0.news.notified().await;
            let lists = async {
                for shelf in self.begin() {
                    let jobs = lock(&self.0.state).current.get(&shelf).map(|jobs| jobs.values().cloned().collect());
                    prepare(jobs.unwrap_or_default()).await;
                    shelf.list(client, |secret| self.hand_over(&shelf, secret), || self.room()).await;
                    self.release(lock(&self.0.state).current.remove(&shelf));
                }
            };
            let _ = timeout(PATIENCE, lists).await;
            self.release(std::mem::take(&mut lock(&self.0.state).current).into_values());
        }
    }

    /// Returns the shelves to list.
    fn begin(&self) -> Vec<Shelf> {
        let State { next, current, .. } = &mut *lock(&self.0.state);
        self.release(next.extract_if(.., |_, jobs| jobs.len() < WORTH_A_LIST).map(|(_, jobs)| jobs));
        *current = std::mem::take(next);
        current.keys().cloned().collect()
    }

    fn release(&self, jobs: impl IntoIterator<Item = BTreeMap<Key, J>>) {
        jobs.into_iter().flat_map(BTreeMap::into_values).for_each(|job| self.0.queue.add_bulk(job));
    }

    fn hand_over(&self, shelf: &Shelf, secret: Secret) {
        let (key, mut state) = (Key::of(&secret.metadata), lock(&self.0.state));
        if let Some(job) = state.current.get_mut(shelf).and_then(|jobs| jobs.remove(&key)) {
            self.0.queue.add_bulk(job.clone());
            state.arrived.insert(key, (job, secret));
        }
    }

    async fn room(&self) {
        while lock(&self.0.state).bytes() >= ROOM {
            self.0.room.notified().await;
        }
    }

    /// Drops what a pass has not taken.
    pub(crate) fn end(&self, job: &J) {
        if lock(&self.0.state).arrived.extract_if(.., |_, (owner, _)| owner == job).count() > 0 {
            self.0.room.notify_one();
        }
    }

    pub(crate) fn reset(&self, open: bool) {
        *lock(&self.0.state) = State::new(open);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::key::tests::metadata;

    const SHELF: Shelf = Shelf::Owned("Kind", None);

    fn key(job: usize) -> Key {
        Key::new("a", format!("s{job}"))
    }

    fn secret(job: usize) -> Secret {
        Secret { metadata: metadata("a", &key(job).name, 7), ..Secret::default() }
    }

    fn waiting(count: usize) -> Ahead<usize> {
        let ahead = Ahead::new(Queue::default());
        ahead.reset(true);
        (0..count).for_each(|job| ahead.wake(job, SHELF, key(job)));
        ahead
    }

    #[test]
    fn only_many_passes_wait_for_a_list() {
        for (count, shelves) in [(WORTH_A_LIST - 1, 0), (WORTH_A_LIST, 1)] {
            let ahead = waiting(count);
            assert_eq!((ahead.begin().len(), ahead.0.queue.is_idle()), (shelves, shelves == 1));
        }
    }

    #[test]
    fn a_list_brings_nothing_that_a_pass_may_have_changed_since_it_began() {
        let ahead = waiting(100);
        ahead.begin();
        assert!(ahead.take(&1, &key(1)).is_none());
        ahead.wake(1, SHELF, key(1));
        [0, 1].into_iter().for_each(|job| ahead.hand_over(&SHELF, secret(job)));
        assert_eq!([0, 0, 1].map(|job| ahead.take(&job, &key(job)).is_some()), [true, false, false]);
    }

    #[test]
    fn a_job_whose_secret_another_wants_still_gets_its_pass() {
        let clashes: [fn(&Ahead<usize>); 2] = [|it| it.wake(1, SHELF, key(0)), |it| drop(it.take(&1, &key(0)))];
        for clash in clashes {
            let ahead = waiting(1);
            clash(&ahead);
            assert!(!ahead.0.queue.is_idle());
        }
    }

    #[test]
    fn the_list_pauses_until_passes_take_or_drop_what_it_brought() {
        let ahead = waiting(100);
        ahead.begin();
        (0..=ROOM / OVERHEAD).for_each(|job| ahead.hand_over(&SHELF, secret(job)));
        ahead.take(&0, &key(0));
        assert!(ahead.room().now_or_never().is_none());
        ahead.end(&1);
        assert!(ahead.room().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn passes_wait_only_so_long_for_a_list() {
        let ahead = waiting(100);
        let silence =
            tower::service_fn(|_| std::future::pending::<Result<http::Response<kube::client::Body>, Infallible>>());
        let client = kube::Client::new(silence, "a");
        let mut run = std::pin::pin!(ahead.run(&client, async |_| {}));
        assert!(timeout(PATIENCE / 2, &mut run).await.is_err() && ahead.0.queue.is_idle());
        assert!(timeout(PATIENCE, &mut run).await.is_err() && !ahead.0.queue.is_idle() && !ahead.is_busy());
    }
}
