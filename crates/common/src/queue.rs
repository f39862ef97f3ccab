//! The work queue. A key is in at most one pass at a time, and is queued at most once.
//!
//! Sixteen passes run at once, and a few more for urgent keys, which also go first. A pass that
//! takes over a second stops counting, so slow endpoints cannot hold up other objects.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::metrics::Metrics;
use crate::{Outcome, Remedy, lock, retry};

const SLOTS: usize = 16;
const URGENT_SLOTS: usize = 24;
const PATIENCE: Duration = Duration::from_secs(1);

/// Keys that wait for a pass. Clones share it.
pub struct Queue<K>(Arc<(Mutex<State<K>>, Notify)>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Bulk,
    Urgent,
}

struct State<K> {
    open: bool,
    entries: BTreeMap<K, Entry>,
    /// May hold keys that have since moved to the other lane; `entries` decides.
    urgent: VecDeque<K>,
    bulk: VecDeque<K>,
    timers: BTreeSet<(Instant, K)>,
    running: BTreeMap<K, Instant>,
}

#[derive(Default)]
struct Entry {
    wanted: Option<Lane>,
    timer: Option<Instant>,
    failures: u32,
    rereads: u32,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self(Arc::new((Mutex::new(State::new(true)), Notify::new())))
    }
}

impl<K> State<K> {
    fn new(open: bool) -> Self {
        let (entries, urgent, bulk, timers, running) = Default::default();
        Self { open, entries, urgent, bulk, timers, running }
    }
}

impl<K: Clone + Ord + Display> Queue<K> {
    /// Asks for a pass at once, ahead of bulk work, because an input changed.
    pub fn add(&self, key: K) {
        self.edit(|state| state.want(key, Lane::Urgent));
    }

    /// Asks for a pass behind the urgent ones, as for each object of a list or a rollout.
    pub fn add_bulk(&self, key: K) {
        self.edit(|state| state.want(key, Lane::Bulk));
    }

    /// Asks for a pass after `wait` at the latest. Many such calls make one pass, which batches work.
    pub fn add_after(&self, key: K, wait: Duration) {
        self.edit(|state| state.set_timer(key, wait));
    }

    #[cfg(test)]
    pub(crate) fn is_idle(&self) -> bool {
        lock(&self.0.0).entries.is_empty()
    }

    /// Forgets every key. While the queue is not `open`, it takes none.
    pub(crate) fn reset(&self, open: bool) {
        *lock(&self.0.0) = State::new(open);
    }

    fn edit(&self, edit: impl FnOnce(&mut State<K>)) {
        let mut state = lock(&self.0.0);
        if state.open {
            edit(&mut state);
        }
        self.0.1.notify_one();
    }

    /// Runs `pass` for each key that is due, for ever. It counts and logs each outcome, and schedules
    /// the next pass from it. If this future is dropped, the next run repeats the passes it cut short.
    pub async fn run<F: Future<Output = Outcome>>(&self, metrics: &Metrics, pass: impl Fn(K) -> F) -> Infallible {
        self.edit(State::resume);
        let mut passes = FuturesUnordered::new();
        loop {
            let (due, wake) = lock(&self.0.0).take_due();
            for key in due {
                let pass = pass(key.clone());
                passes.push(async move {
                    let started = Instant::now();
                    let outcome = pass.await;
                    (key, outcome, started.elapsed())
                });
            }
            tokio::select! {
                Some((key, outcome, took)) = passes.next() => {
                    metrics.reconciled(&outcome, took);
                    log(&key, &outcome);
                    lock(&self.0.0).finish(key, &outcome);
                }
                () = self.0.1.notified() => {}
                () = tokio::time::sleep_until(wake) => {}
            }
        }
    }
}

fn log(key: &impl Display, outcome: &Outcome) {
    match outcome {
        Ok(next) => tracing::debug!(object = %key, next_pass_seconds = next.map(|wait| wait.as_secs()), "settled"),
        Err(problem) if problem.is_stale() => tracing::debug!(object = %key, "{problem}"),
        Err(problem) => tracing::warn!(object = %key, reason = problem.reason, "{problem}"),
    }
}

impl<K: Clone + Ord> State<K> {
    fn want(&mut self, key: K, lane: Lane) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.wanted < Some(lane) {
            entry.wanted = Some(lane);
            if !self.running.contains_key(&key) {
                self.lane(lane).push_back(key);
            }
        }
    }

    fn lane(&mut self, lane: Lane) -> &mut VecDeque<K> {
        match lane {
            Lane::Urgent => &mut self.urgent,
            Lane::Bulk => &mut self.bulk,
        }
    }

    fn set_timer(&mut self, key: K, wait: Duration) {
        const FAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let at = Instant::now() + wait.min(FAR);
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.timer.is_none_or(|set| at < set) {
            if let Some(set) = entry.timer.replace(at) {
                self.timers.remove(&(set, key.clone()));
            }
            self.timers.insert((at, key));
        }
    }

    /// After a spell as a standby every known key gets a pass, which also restores its metrics.
    fn resume(&mut self) {
        let cut_short = std::mem::take(&mut self.running);
        for key in cut_short.into_keys() {
            self.entries.entry(key).or_default().wanted = None;
        }
        for key in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.want(key, Lane::Bulk);
        }
    }

    /// The keys to start now, and when to look again.
    fn take_due(&mut self) -> (Vec<K>, Instant) {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, key)) = self.timers.pop_first() {
                self.entries.entry(key.clone()).or_default().timer = None;
                self.want(key, Lane::Bulk);
            }
        }
        let mut busy = self.running.values().filter(|&&started| now < started + PATIENCE).count();
        let mut due = Vec::new();
        for (lane, slots) in [(Lane::Urgent, URGENT_SLOTS), (Lane::Bulk, SLOTS)] {
            while busy < slots
                && let Some(key) = self.lane(lane).pop_front()
            {
                let Some(entry) = self.entries.get_mut(&key) else { continue };
                if entry.wanted != Some(lane) || self.running.contains_key(&key) {
                    continue;
                }
                entry.wanted = None;
                if let Some(at) = entry.timer.take() {
                    self.timers.remove(&(at, key.clone()));
                }
                self.running.insert(key.clone(), now);
                due.push(key);
                busy += 1;
            }
        }
        let next_timer = self.timers.first().map(|(at, _)| *at);
        let next_slot = self.running.values().map(|&started| started + PATIENCE).filter(|&at| at > now).min();
        let wake = next_timer.into_iter().chain(next_slot).min();
        (due, wake.unwrap_or(now + Duration::from_secs(3600)))
    }

    fn finish(&mut self, key: K, outcome: &Outcome) {
        self.running.remove(&key);
        let entry = self.entries.entry(key.clone()).or_default();
        let wait = entry.next_wait(outcome);
        // A failing key stays known, so that a new term reports it again.
        let (again, idle) = (entry.wanted.take(), entry.timer.is_none() && wait.is_none() && outcome.is_ok());
        if idle {
            self.entries.remove(&key);
        }
        if let Some(wait) = wait {
            self.set_timer(key.clone(), wait);
        }
        if let Some(lane) = again {
            self.want(key, lane);
        }
    }
}

impl Entry {
    fn next_wait(&mut self, outcome: &Outcome) -> Option<Duration> {
        let remedy = match outcome {
            Ok(next) => {
                (self.failures, self.rereads) = (0, 0);
                return *next;
            }
            Err(problem) => problem.remedy,
        };
        let count = if remedy == Remedy::Reread { &mut self.rereads } else { &mut self.failures };
        *count = count.saturating_add(1);
        match remedy {
            Remedy::AwaitEdit | Remedy::Retry | Remedy::RetryAfter(_) => retry::wait(remedy, *count, None),
            Remedy::RetryIn(wait) => Some(wait),
            // From 10 ms, since a watch is usually a moment away from catching up.
            Remedy::Reread => Some(retry::backoff(*count) / 100),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::Problem;

    /// Runs the queue for `seconds` of virtual time, and returns each start as key and millisecond.
    async fn starts(queue: &Queue<u32>, seconds: u64, pass: impl AsyncFn(u32) -> Outcome) -> Vec<(u32, u128)> {
        let (log, begun, metrics) = (RefCell::new(Vec::new()), Instant::now(), Metrics::default());
        let run = queue.run(&metrics, |key| {
            log.borrow_mut().push((key, begun.elapsed().as_millis()));
            pass(key)
        });
        let _ = timeout(Duration::from_secs(seconds), run).await;
        log.take()
    }

    #[tokio::test(start_paused = true)]
    async fn an_urgent_key_goes_first_and_runs_once() {
        let queue = Queue::default();
        (0..3).for_each(|key| queue.add_bulk(key));
        queue.add(2);
        queue.add(2);
        assert_eq!(starts(&queue, 9, async |_| Ok(None)).await, [(2, 0), (0, 0), (1, 0)]);
        assert!(lock(&queue.0.0).entries.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_during_a_pass_brings_another_after_it() {
        let queue = Queue::default();
        queue.add(1);
        let first = std::cell::Cell::new(true);
        let pass = async |key| {
            if first.replace(false) {
                queue.add_after(2, Duration::from_millis(100));
                sleep(Duration::from_millis(500)).await;
            } else if key == 2 {
                queue.add(1);
            }
            Ok(None)
        };
        assert_eq!(starts(&queue, 9, pass).await, [(1, 0), (2, 100), (1, 500)]);
    }

    #[tokio::test(start_paused = true)]
    async fn hung_passes_give_up_their_slots_and_are_repeated_by_the_next_run() {
        let queue = Queue::default();
        (0..17).for_each(|key| queue.add_bulk(key));
        let log = starts(&queue, 9, async |_| std::future::pending().await).await;
        assert_eq!(log[15..], [(15, 0), (16, 1000)]);
        assert_eq!(starts(&queue, 9, async |_| Ok(None)).await.len(), 17);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_waits_for_an_edit_gets_a_pass_in_the_next_run() {
        let queue = Queue::default();
        queue.add(1);
        for _ in 0..2 {
            assert_eq!(starts(&queue, 9, async |_| Err(Problem::await_edit("X", ""))).await, [(1, 0)]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_remedy_decides_the_next_pass() {
        let minute = Duration::from_secs(60);
        let cases = [(Remedy::AwaitEdit, 1), (Remedy::Retry, 7), (Remedy::RetryAfter(minute), 2)];
        for (remedy, passes) in cases {
            let queue = Queue::default();
            queue.add(1);
            assert_eq!(starts(&queue, 100, async |_| Err(Problem::new("X", "", remedy))).await.len(), passes);
        }
    }
}
