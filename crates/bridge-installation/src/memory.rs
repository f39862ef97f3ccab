//! What a replica knows, and how it weighs that against the Secret and the service's answers.
//! There is no I/O and no clock here.

use std::time::Duration;

use common::retry::{self, Backoff};
use common::secret::{Data, Fights};
use common::{Problem, Remedy};
use k8s_openapi::jiff::Timestamp;

use crate::archive;
use crate::identity::Identity;
use crate::issuer::Answer;
use crate::observe::Observed;
use crate::state::{Call, Pending, State};

#[derive(Default)]
pub struct Memory {
    pub state: State,
    pub archives: Data,
    /// Values that have yet to be saved in an archive, oldest first.
    displaced: Vec<Vec<u8>>,
    /// When this replica first knew the token. It stands in for a stored time that lies ahead.
    known_since: i64,
    /// The Secret as it was last read or written.
    pub seen: Observed,
    /// Not left to the queue, because each write to the Secret, by any replica, brings a pass at once.
    pub backoff: Backoff,
    pub fights: Fights,
}

impl Memory {
    pub fn identity(&self) -> Option<&Identity> {
        self.state.identity.as_ref()
    }

    /// What our keys of the Secret should hold.
    pub fn data(&self) -> Data {
        self.state.to_data().into_iter().chain(self.archives.clone()).collect()
    }

    /// Notes that the Secret holds [`Memory::data`].
    pub fn saved(&mut self) {
        self.displaced.clear();
    }

    /// Weighs what the Secret holds against what is known, and keeps the better of each.
    pub fn observe(&mut self, seen: Observed, now: Timestamp) {
        let before = self.state.identity.clone();
        if !self.is_ahead_of(&seen) {
            // With the record in place, an archive that is missing was removed on purpose.
            if seen.record.is_some() {
                self.archives.clear();
            }
            self.archives.extend(seen.archives.clone());
            self.weigh_stored(seen.record.clone(), seen.found.clone());
        }
        self.displaced.extend(seen.corrupt.clone());
        self.archive_displaced(now);
        if self.state.identity != before {
            (self.known_since, self.backoff) = (now.as_second(), Backoff::default());
        }
        if seen.request.is_some() && seen.request != self.seen.request {
            self.backoff = Backoff::default();
        }
        self.seen = seen;
    }

    /// Whether the Secret is from before our identity replaced the one in it, as after a failed save or a
    /// restore of etcd. Had someone gone back to that one on purpose, ours would be among its archives.
    fn is_ahead_of(&self, seen: &Observed) -> bool {
        let [recorded, found] = [&seen.record, &seen.found].map(|state| state.as_ref()?.identity.as_ref());
        let Some((ours, theirs)) = self.identity().zip(recorded).filter(|_| recorded == found) else { return false };
        ours.id != theirs.id && archive::knows(&self.archives, theirs) && !archive::knows(&seen.archives, ours)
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

    /// Gives `call` a key, unless it has one. Save [`Memory::data`] before making the call.
    pub fn begin(&mut self, call: Call) -> Pending {
        self.state.pending.get_or_insert_with(|| pending(call)).clone()
    }

    /// When the token was obtained and how many seconds it then had left, as far as that is known.
    pub fn span(&self) -> Option<(i64, Option<i64>)> {
        let start = self.state.obtained_at?.min(self.known_since);
        Some((start, self.state.life.or_else(|| Some(self.state.expiry()?.as_second().saturating_sub(start)))))
    }

    /// Takes in the answer to the pending call. A problem comes back with the time of the next try.
    pub fn answered(&mut self, answer: Answer, revoked_after: Duration, now: Timestamp) -> Result<(), Problem> {
        let problem = match answer {
            Answer::Granted { identity, life } => {
                self.accept(identity, life, now);
                return Ok(());
            }
            Answer::Unknown(problem) => problem,
            Answer::Refused(problem) => {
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
        let end = self.span().and_then(|(start, life)| Timestamp::from_second(start.saturating_add(life?)).ok());
        Err(self.backoff.fail(problem, end.map(|end| retry::until(end, now)), now))
    }

    fn accept(&mut self, identity: Identity, life: Option<i64>, now: Timestamp) {
        let obeyed = self.seen.request.clone().or_else(|| self.state.obeyed.take());
        let new = State { life, obeyed, ..State::found(identity, Some(now.as_second())) };
        let old = std::mem::replace(&mut self.state, new);
        match old.identity {
            Some(revoked) if self.identity().is_some_and(|identity| identity.id != revoked.id) => {
                self.displaced.push(revoked.to_json());
                self.archive_displaced(now);
            }
            _ => self.state.rank = self.state.rank.max(old.rank.saturating_add(1)),
        }
        (self.known_since, self.backoff) = (now.as_second(), Backoff::default());
    }
}

fn pending(call: Call) -> Pending {
    Pending { call, idempotency_key: uuid::Uuid::new_v4().to_string() }
}
