//! How long a report waits for a rollout, and when a target has waited too long for `Ready` to hold.
//!
//! Both outlast a rollout, so that a source which keeps changing cannot put them off.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

/// With the wait for the report itself, this keeps within the two minutes that are promised.
const LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Patience {
    /// Since when each pass has been owed.
    owed: HashMap<u64, Instant>,
    silent_since: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub struct Waiting {
    /// Whether to say nothing yet.
    pub is_silent: bool,
    pub is_overdue: bool,
    /// When time alone changes that.
    pub next: Option<Duration>,
}

impl Patience {
    /// Takes in the passes that are still owed. A rollout that has never finished gets a spell of silence.
    pub fn check(&mut self, pending: &[u64], has_finished: bool, now: Instant) -> Waiting {
        self.owed = pending.iter().map(|job| (*job, self.owed.get(job).copied().unwrap_or(now))).collect();
        self.silent_since = (!has_finished).then(|| self.silent_since.unwrap_or(now));
        let left = |since: Instant| Some((since + LIMIT).saturating_duration_since(now)).filter(|left| !left.is_zero());
        let (oldest, silence) = (self.owed.values().min().copied(), self.silent_since.and_then(left));
        let is_overdue = oldest.is_some_and(|since| left(since).is_none());
        let next = oldest.and_then(left).into_iter().chain(silence).min();
        Waiting { is_silent: silence.is_some() && !is_overdue, is_overdue, next }
    }
}

/// Spaces out the reports of a rule that only gains copies: five come at once, and then one in ten seconds.
#[derive(Default)]
pub struct Pace(Cell<Option<Instant>>);

impl Pace {
    const EVERY: Duration = Duration::from_secs(10);
    const BURST: u32 = 5;

    pub fn spend(&self, now: Instant) {
        let paid_until = self.0.get().map_or(now, |until| until.max(now)) + Self::EVERY;
        self.0.set(Some(paid_until.min(now + Self::EVERY * Self::BURST)));
    }

    pub fn wait(&self, now: Instant) -> Duration {
        let debt = self.0.get().map(|until| until.saturating_duration_since(now)).unwrap_or_default();
        debt.saturating_sub(Self::EVERY * (Self::BURST - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_reports_slow_down_after_a_burst_and_recover_with_rest() {
        let (pace, start) = (Pace::default(), Instant::now());
        let waits = [(); 7].map(|()| (pace.wait(start).as_secs(), pace.spend(start)).0);
        assert_eq!(waits, [0, 0, 0, 0, 0, 10, 10]);
        assert_eq!(pace.wait(start + Pace::EVERY), Duration::ZERO);
    }

    #[test]
    fn a_stuck_target_ends_the_silence_and_a_trickle_of_new_ones_is_never_overdue() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        for is_stuck in [true, false] {
            let mut patience = Patience::default();
            let mut at = |seconds: u32, has_finished| {
                patience.check(&[if is_stuck { 0 } else { seconds.into() }], has_finished, start + second * seconds)
            };
            assert_eq!(at(0, false), Waiting { is_silent: true, is_overdue: false, next: Some(LIMIT) });
            assert_eq!(at(59, false), Waiting { is_silent: true, is_overdue: false, next: Some(second) });
            for waiting in [at(60, false), at(500, true)] {
                assert_eq!((waiting.is_silent, waiting.is_overdue), (false, is_stuck));
            }
            assert_eq!(patience.check(&[], true, start), Waiting { is_silent: false, is_overdue: false, next: None });
        }
    }
}
