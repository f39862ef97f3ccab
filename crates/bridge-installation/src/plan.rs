//! What a replica knows, and every decision that follows from it. There is no I/O and no clock here.
//!
//! A pass calls [`Memory::observe`], then [`Memory::next`], and saves [`Memory::data`]. Only after that
//! save may it make the call, give the result to [`Memory::answered`] and save again.

use std::time::Duration;

use common::secret::Data;
use common::{Problem, Remedy, retry};
use k8s_openapi::jiff::Timestamp;

use crate::archive;
use crate::bridge::{Answer, TOKEN_REFUSED};
use crate::identity::Identity;
use crate::state::{Call, Pending, State, Stored};

const MAX_INTERVAL_SECONDS: i64 = 2 * 3600;

#[derive(Default)]
pub struct Memory {
    state: State,
    archives: Data,
    /// Values that have yet to be saved in an archive, oldest first.
    displaced: Vec<Vec<u8>>,
    /// The id of a revoked identity that ours replaces, until ours has been saved.
    replaces: Option<String>,
    /// When this replica first knew the token. It stands in for a stored time that lies ahead.
    known_since: i64,
    /// The digest of the `quintet.dev/refresh` annotation, as last read.
    request: Option<String>,
    hold: Option<Hold>,
}

/// The backoff after failed calls. It is kept here, not left to the queue, because each write to
/// the Secret, by any replica, brings a pass at once.
struct Hold {
    failures: u32,
    until: Timestamp,
}

pub enum Next {
    /// All is well, and the token is due after this long.
    Rest(Duration),
    /// The last call failed, and the next may be made after this long.
    BackOff(Duration),
    Call(Pending),
}

impl Next {
    pub fn wait(&self) -> Duration {
        match self {
            Self::Rest(wait) | Self::BackOff(wait) => *wait,
            Self::Call(_) => Duration::ZERO,
        }
    }
}

impl Memory {
    pub fn identity(&self) -> Option<&Identity> {
        self.state.identity.as_ref()
    }

    pub fn archives(&self) -> &Data {
        &self.archives
    }

    /// What our keys of the Secret should hold.
    pub fn data(&self) -> Data {
        self.state.to_data().into_iter().chain(self.archives.clone()).collect()
    }

    /// Notes that the Secret holds [`Memory::data`].
    pub fn saved(&mut self) {
        self.displaced.clear();
        self.replaces = None;
    }

    /// Weighs what the Secret holds against what is known, and keeps the better of each.
    pub fn observe(&mut self, stored: Stored, now: Timestamp) {
        let before = self.state.identity.clone();
        // With the record in place, an archive that is missing was removed on purpose.
        if stored.record.is_some() {
            self.archives.clear();
        }
        self.archives.extend(stored.archives);
        self.weigh_stored(stored.record, stored.found);
        self.displaced.extend(stored.corrupt);
        self.archive_displaced(now);
        if self.state.identity != before {
            (self.known_since, self.hold) = (now.as_second(), None);
        }
        if stored.request.is_some() && stored.request != self.request {
            self.hold = None;
        }
        self.request = stored.request;
    }

    /// `bridge-token` is news only where it differs from the record beside it.
    fn weigh_stored(&mut self, record: Option<State>, found: Option<State>) {
        let obeyed = record.as_ref().unwrap_or(&self.state).obeyed.clone();
        let recorded = record.as_ref().and_then(|record| record.identity.clone());
        let found = found.filter(|found| found.identity != recorded);
        match (recorded, found.as_ref().and_then(|found| found.identity.as_ref())) {
            (Some(old), Some(new)) if old.id != new.id => self.displaced.push(old.to_json()),
            _ => record.into_iter().for_each(|record| self.weigh(record, true)),
        }
        if let Some(found) = found.filter(|found| found.identity != self.state.identity) {
            self.weigh(State { obeyed, ..found }, false);
        }
    }

    /// A record wins a tie, since it may hold another replica's news. A bare token with our expiry,
    /// or with none, is more likely an edit gone wrong.
    fn weigh(&mut self, theirs: State, is_record: bool) {
        let (they_win, displaced) = match (&self.state.identity, &theirs.identity) {
            (None, _) => (true, None),
            (Some(_), None) => (false, None),
            (Some(ours), Some(other)) if ours.id == other.id => {
                let wins = theirs.rank > self.state.rank || (is_record && theirs.rank == self.state.rank);
                let is_older = other.expiry().is_some() && other.expiry() < ours.expiry();
                let is_lost = !wins && !is_record && !is_older && other.token.secret != ours.token.secret;
                (wins, is_lost.then_some(other))
            }
            (Some(_), Some(other)) if self.replaces.as_ref() == Some(&other.id) => (false, Some(other)),
            (Some(ours), Some(_)) => (true, Some(ours)),
        };
        self.displaced.extend(displaced.map(Identity::to_json));
        if they_win {
            self.state = theirs;
        }
    }

    fn archive_displaced(&mut self, now: Timestamp) {
        // Each pass that fails to save finds the same values again.
        let mut seen = std::collections::BTreeSet::new();
        self.displaced.retain(|value| seen.insert(value.clone()));
        self.displaced.drain(..self.displaced.len().saturating_sub(archive::KEPT));
        for value in &self.displaced {
            archive::add(&mut self.archives, value, now);
        }
    }

    /// Decides whether to call. If so, the call's key is now part of [`Memory::data`].
    pub fn next(&mut self, now: Timestamp) -> Next {
        if let Some(wait) = self.refresh_at().and_then(|at| time_until(at, now)) {
            self.hold = None;
            return Next::Rest(wait);
        }
        if let Some(wait) = self.hold.as_ref().and_then(|hold| time_until(hold.until, now)) {
            return Next::BackOff(wait);
        }
        let call = if self.state.identity.is_some() { Call::Refresh } else { Call::Register };
        Next::Call(self.state.pending.get_or_insert_with(|| pending(call)).clone())
    }

    /// When the token was obtained and how many seconds it then had left, as far as that is known.
    fn span(&self) -> Option<(i64, Option<i64>)> {
        let start = self.state.obtained_at?.min(self.known_since);
        Some((start, self.state.life.or_else(|| Some(self.state.expiry()?.as_second().saturating_sub(start)))))
    }

    /// When to refresh. `None` means that a call is due whatever the time.
    fn refresh_at(&self) -> Option<Timestamp> {
        let is_requested = self.request.is_some() && self.request != self.state.obeyed;
        let is_unfinished = self.state.pending.is_some() || self.state.refused_since.is_some();
        if self.state.identity.is_none() || is_requested || is_unfinished {
            return None;
        }
        let (start, life) = self.span().filter(|(_, life)| life.is_none_or(|life| life > 0))?;
        let interval = life.map_or(MAX_INTERVAL_SECONDS, |life| (life / 2).clamp(1, MAX_INTERVAL_SECONDS));
        Timestamp::from_second(start.saturating_add(interval)).ok()
    }

    /// Takes in the answer to the pending call. A problem comes back with the time of the next try.
    pub fn answered(&mut self, answer: Answer, revoked_after: Duration, now: Timestamp) -> Result<(), Problem> {
        let problem = match answer {
            Answer::Granted { identity, life } => {
                self.accept(identity, life, now);
                return Ok(());
            }
            Answer::Unknown(problem) => problem,
            Answer::Denied(problem) if problem.reason == TOKEN_REFUSED => {
                let since = *self.state.refused_since.get_or_insert(now.as_second());
                let lasted = u64::try_from(now.as_second().saturating_sub(since)).unwrap_or(0);
                if Duration::from_secs(lasted) >= revoked_after {
                    // The identity stays until a new one has come: a proxy that answers 401 to
                    // everything must not cost it.
                    self.state.pending = Some(pending(Call::Register));
                    return Err(problem.with_remedy(Remedy::RetryIn(Duration::ZERO)));
                }
                self.state.pending = None;
                problem
            }
            Answer::Denied(problem) => {
                if self.state.pending.take().is_some_and(|pending| pending.call == Call::Refresh) {
                    self.state.refused_since = None;
                }
                problem
            }
        };
        Err(self.back_off(problem, now))
    }

    fn accept(&mut self, identity: Identity, life: Option<i64>, now: Timestamp) {
        let obeyed = self.request.clone().or_else(|| self.state.obeyed.take());
        let new = State { life, obeyed, ..State::found(identity, Some(now.as_second())) };
        let old = std::mem::replace(&mut self.state, new);
        match old.identity {
            Some(revoked) if self.identity().is_some_and(|identity| identity.id != revoked.id) => {
                self.displaced.push(revoked.to_json());
                self.replaces = Some(revoked.id);
                self.archive_displaced(now);
            }
            _ => self.state.rank = self.state.rank.max(old.rank.saturating_add(1)),
        }
        (self.known_since, self.hold) = (now.as_second(), None);
    }

    /// No wait exceeds half of what the token has left, so an outage that ends in time is survived.
    fn back_off(&mut self, problem: Problem, now: Timestamp) -> Problem {
        let failures = self.hold.as_ref().map_or(0, |hold| hold.failures).saturating_add(1);
        let end = self.span().and_then(|(start, life)| Timestamp::from_second(start.saturating_add(life?)).ok());
        let left = end.and_then(|end| time_until(end, now)).unwrap_or(Duration::MAX);
        let mut wait = retry::backoff(failures).min(left / 2).max(Duration::from_secs(1));
        if let Remedy::RetryAfter(asked) = problem.remedy {
            wait = wait.max(asked);
        }
        self.hold = Some(Hold { failures, until: now.checked_add(wait).unwrap_or(now) });
        problem.with_remedy(Remedy::RetryIn(wait))
    }
}

fn pending(call: Call) -> Pending {
    Pending { call, idempotency_key: uuid::Uuid::new_v4().to_string() }
}

fn time_until(time: Timestamp, now: Timestamp) -> Option<Duration> {
    (time > now).then(|| time.duration_since(now).unsigned_abs())
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
