//! What a rule remembers of its sources, and how that changes with each reading.
//!
//! This is a stored format: it lives in the rule's state Secret, so that a restart keeps the last
//! good entries and asks ECR for nothing. Copies are never read back, since tenants can edit them.

use std::collections::BTreeMap;
use std::time::Duration;

use common::secret::Owner;
use common::status::whole_seconds;
use common::{Key, Problem};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::docker::{Config, Entries};
use crate::rule::Rule;

pub const STATE_KEY: &str = "sources.json";

/// The state Secret of `rule`, whose controller lives in `home`, and the owner that its mark names.
pub fn secret_of(rule: &Rule, home: &str) -> (Key, Owner) {
    (Key::new(home, rule.private_name()), Owner::new("pullsecret-merger-state", rule.owner.key.clone()))
}

/// A record for each source that has resolved at least once, by `namespace/name`.
pub type State = BTreeMap<String, Record>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub entries: Entries,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    /// The end of the grace period, while the source is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove_at: Option<Time>,
    /// When its entries expired, so that the lapse is reported until the source resolves again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
}

/// The life of entries that were issued.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// A digest of everything that was asked for. Another one means that a new token is due.
    pub request: String,
    pub renew_at: Time,
    pub expires_at: Time,
}

impl Token {
    /// A token that is renewed at half its life, but not within a second.
    pub fn new(request: String, now: Timestamp, expires_at: Timestamp) -> Self {
        let half = (expires_at.duration_since(now) / 2).unsigned_abs().max(Duration::from_secs(2));
        Self { request, renew_at: after(now, half), expires_at: Time(whole_seconds(expires_at)) }
    }

    pub fn serves(&self, request: &str, now: Timestamp) -> bool {
        self.request == request && now < self.renew_at.0.min(self.expires_at.0)
    }
}

fn after(now: Timestamp, wait: Duration) -> Time {
    Time(whole_seconds(now.checked_add(wait).unwrap_or(Timestamp::MAX)))
}

/// How reading one source went.
pub enum Reading {
    Good(Config, Option<Token>),
    /// An ECR login, for which the recorded token will do.
    Served,
    Missing,
    /// It exists, but gives nothing now.
    Unusable(Problem),
    /// Whether it exists is not known.
    Unreadable(Problem),
    /// The rule may not use it, so nothing of it is kept.
    Refused(Problem),
}

/// What to tell about one source.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceStatus {
    pub source: Key,
    pub problem: Option<Problem>,
    /// A clause for each of its entries that is not in the merge.
    pub left_out: Vec<String>,
}

impl Record {
    /// When the entries go unless the source resolves again.
    fn end(&self) -> Option<Timestamp> {
        let expiry = self.token.as_ref().map(|token| &token.expires_at);
        expiry.into_iter().chain(&self.remove_at).map(|time| time.0).min()
    }

    /// The next moment at which time alone changes something.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let renewal = self.token.as_ref().map(|token| token.renew_at.0);
        renewal.into_iter().chain(self.end()).filter(|&time| time > now).min()
    }
}

/// The record of `source` after a reading, and what to tell about it.
pub fn settle(
    source: &Key,
    mut record: Option<Record>,
    reading: Reading,
    now: Timestamp,
    grace: Duration,
) -> (Option<Record>, SourceStatus) {
    let status = |problem, left_out| SourceStatus { source: source.clone(), problem, left_out };
    let mut problem = match reading {
        Reading::Good(Config { entries, left_out }, token) => {
            return (Some(Record { entries, token, ..Record::default() }), status(None, left_out));
        }
        Reading::Served => return (record.map(|old| Record { remove_at: None, ..old }), status(None, Vec::new())),
        Reading::Refused(problem) => return (None, status(Some(problem), Vec::new())),
        Reading::Unreadable(problem) => problem,
        Reading::Unusable(problem) => {
            record.iter_mut().for_each(|record| record.remove_at = None);
            problem
        }
        Reading::Missing => {
            if let Some(record) = &mut record {
                record.remove_at.get_or_insert(after(now, grace));
            }
            let message = format!("Secret {source} does not exist; create it, or take it out of the sources");
            Problem::await_edit("SourceMissing", message)
        }
    };
    if let Some(record) = &mut record {
        match record.end() {
            end if record.entries.is_empty() || end.is_some_and(|end| end <= now) => {
                let expiry = record.token.take().map(|token| token.expires_at).or(record.expires_at.take());
                *record = Record { expires_at: expiry.filter(|at| at.0 <= now), ..Record::default() };
            }
            Some(end) => problem.message += &format!(". Its last good entries stay until {end}"),
            None => problem.message += ". Its last good entries stay",
        }
    }
    (record, status(Some(problem), Vec::new()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::docker::tests::entries;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn good(token: Option<Token>) -> Reading {
        Reading::Good(Config { entries: entries(&[("a.io", "p")]), left_out: Vec::new() }, token)
    }

    fn broken() -> Problem {
        Problem::retry("Down", "it is down")
    }

    /// The number of entries and the message after the last of `readings`, each stored in between.
    fn after_readings(readings: Vec<(i64, Reading)>) -> (Option<usize>, String) {
        let (mut record, mut message) = (None, String::new());
        for (second, reading) in readings {
            let (new, status) = settle(&Key::new("ops", "hub"), record, reading, at(second), Duration::from_secs(60));
            record = serde_json::from_str(&serde_json::to_string(&new).unwrap()).unwrap();
            assert!(record == new);
            message = status.problem.map(|problem| problem.message).unwrap_or_default();
        }
        (record.map(|record: Record| record.entries.len()), message)
    }

    #[test]
    fn a_deleted_sources_entries_go_when_the_grace_ends() {
        let until = |second, last| after_readings(vec![(0, good(None)), (10, Reading::Missing), (second, last)]);
        assert_eq!(until(69, Reading::Missing).0, Some(1));
        assert!(until(69, Reading::Missing).1.ends_with("stay until 1970-01-01T00:01:10Z"));
        assert_eq!(until(70, Reading::Missing).0, Some(0));
        assert_eq!(until(70, Reading::Unreadable(broken())).0, Some(0));
        assert_eq!(until(70, Reading::Unusable(broken())).0, Some(1));
    }

    #[test]
    fn an_unusable_source_keeps_its_entries_until_they_expire() {
        let token = || Some(Token::new("request".into(), at(0), at(100)));
        let later = |token, second| after_readings(vec![(0, good(token)), (second, Reading::Unusable(broken()))]);
        assert_eq!(later(None, 1_000_000), (Some(1), "it is down. Its last good entries stay".into()));
        assert_eq!(later(token(), 99).0, Some(1));
        assert_eq!(later(token(), 100), (Some(0), "it is down".into()));
    }

    #[test]
    fn a_refused_source_or_one_that_never_resolved_has_no_record() {
        assert_eq!(after_readings(vec![(0, good(None)), (1, Reading::Refused(broken()))]).0, None);
        assert_eq!(after_readings(vec![(0, Reading::Missing)]).0, None);
    }

    #[test]
    fn a_token_serves_its_own_request_for_half_its_life() {
        let token = Token::new("request".into(), at(1000), at(1100));
        assert!(token.serves("request", at(1049)));
        assert!(!token.serves("request", at(1050)) && !token.serves("other", at(1000)));
        let record = Record { token: Some(token), ..Record::default() };
        assert_eq!([1000, 1050].map(|now| record.next_change(at(now))), [Some(at(1050)), Some(at(1100))]);
    }
}
