//! Decisions about a rule: which tokens are due, what its copies are to hold, and what to save.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use common::args::LabelArgs;
use common::secret::{Claim, Data, Wanted};
use common::{Key, Problem, retry};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;

use super::Step;
use crate::content::Content;
use crate::docker;
use crate::issuer::Login;
use crate::merge::merge;
use crate::rule::Rule;
use crate::state::{self, Reading, STATE_KEY, SourceStatus, State};
use crate::status::Findings;

/// A rule's sources and its state, as they were read.
pub struct Inputs {
    pub saved: Result<Option<Secret>, Problem>,
    pub old: Option<State>,
    pub readings: BTreeMap<Key, Reading>,
    pub logins: BTreeMap<Key, Login>,
    /// What keeps new Pods from getting the reference, under `attach: Pod`.
    pub policy: Option<Problem>,
}

/// A token to ask for.
pub struct Renewal {
    pub login: Login,
    pub request: String,
    /// How long the last one lives on, if it does.
    pub left: Option<Duration>,
}

/// What the sources of a rule come to.
pub struct Merged {
    /// `None` if no source has ever resolved: an empty merge would only wipe what is there.
    pub state: Option<State>,
    pub content: Option<Content>,
    pub complete: bool,
    /// A sentence about the registries that the copies lose, if they lose any.
    pub loss: Option<String>,
    pub findings: Findings,
}

/// The renewal that an ECR source needs, if its recorded token does not serve.
pub fn renewal(rule: &Rule, old: Option<&State>, source: &Key, login: Login, now: Timestamp) -> Option<Renewal> {
    let request = login.digest(&rule.refresh);
    let token = old.and_then(|state| state.get(&source.to_string())?.token.as_ref());
    let left = token.map(|token| retry::until(token.expires_at.0, now)).filter(|left| !left.is_zero());
    token.is_none_or(|token| !token.serves(&request, now)).then_some(Renewal { login, request, left })
}

pub fn merged(
    rule: &Rule,
    old: Option<&State>,
    mut readings: BTreeMap<Key, Reading>,
    grace: Duration,
    now: Timestamp,
) -> Merged {
    let (mut state, mut findings) = (State::new(), Findings { generation: rule.generation, ..Findings::default() });
    for source in &rule.sources {
        let record = old.and_then(|state| state.get(&source.to_string())).cloned();
        let (record, status) =
            state::settle(source, record, readings.remove(source).unwrap_or(Reading::Served), now, grace);
        state.extend(record.map(|record| (source.to_string(), record)));
        findings.sources.push(status);
    }
    findings.next_refresh = state.values().filter_map(|record| Some(record.token.as_ref()?.renew_at.0)).min();
    findings.lapsed =
        state.values().filter_map(|record| Some(record.expires_at.as_ref()?.0)).filter(|at| *at <= now).min();
    let complete = state.len() == rule.sources.len();
    let loss = old.and_then(|old| loss(old, &state));
    let state = (old.is_some() || !state.is_empty() || complete).then_some(state);
    let content = state.as_ref().map(|state| content_of(rule, state, &mut findings.sources)).transpose();
    findings.problem = content.as_ref().err().cloned();
    Merged { state, content: content.ok().flatten(), complete, loss, findings }
}

fn loss(old: &State, new: &State) -> Option<String> {
    let lost = old.values().flat_map(|record| record.entries.keys());
    let lost: BTreeSet<_> = lost.filter(|key| new.values().all(|record| !record.entries.contains_key(*key))).collect();
    let names: Vec<_> = lost.into_iter().map(|key| docker::describe(key)).collect();
    (!names.is_empty())
        .then(|| format!("no source gives these any more, so the copies lose them: {}", names.join(", ")))
}

/// Merges the records in the rule's order, and adds the clashes to what is told of their sources.
fn content_of(rule: &Rule, state: &State, statuses: &mut [SourceStatus]) -> Result<Content, Problem> {
    let records: Vec<_> = statuses.iter_mut().filter_map(|it| Some((state.get(&it.source.to_string())?, it))).collect();
    let sources = records.iter().map(|(record, status)| (format!("Secret {}", status.source), &record.entries));
    let merged = merge(&sources.collect::<Vec<_>>())?;
    let mut expiries = Vec::new();
    for ((record, status), share) in records.into_iter().zip(merged.shares) {
        status.left_out.extend(share.lost);
        expiries.extend(record.expiry().filter(|_| share.used));
    }
    let expires = expiries.into_iter().min();
    Ok(Content { owner: rule.owner.clone(), template: rule.secret.clone(), json: merged.json, expires })
}

/// The step that saves `state` in the namespace `home`.
pub fn save(
    rule: &Rule,
    home: &str,
    labels: &LabelArgs,
    state: &State,
    saved: Option<&Secret>,
) -> Result<Step, Problem> {
    let data = Data::from([(STATE_KEY.to_owned(), serde_json::to_vec(state).unwrap_or_default())]);
    let (key, owner) = state::secret_of(rule, home);
    Step::keep(Wanted { labels: labels.labels(), ..Wanted::new(key, owner, Claim::ByFlag, data) }, saved)
}
