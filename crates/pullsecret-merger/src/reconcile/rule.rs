//! The pass over a rule: read the sources, merge, save the state, publish a rollout.

use std::rc::Rc;
use std::time::Duration;

use common::secret::{self, Claim, Data, Owner, Wanted};
use common::status::Finding;
use common::{Key, Outcome, Problem, Remedy, event, finalizer, retry, text};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::Run;
use crate::api::{FINALIZER, Stored};
use crate::controller::{Controller, Job, Resource, Rollout};
use crate::merge::merge;
use crate::plan::Content;
use crate::rule::Rule;
use crate::state::{State, Verdict};
use crate::status::{Findings, LEFT_OUT};

const STATE_KEY: &str = "sources.json";
/// How long a deleted rule is remembered, so that a write which lands late is still undone.
const AFTERLIFE: Duration = Duration::from_secs(120);

fn state_owner(rule: &Rule) -> Owner {
    Owner::new("pullsecret-merger-state", rule.owner.key.clone())
}

impl Controller {
    pub fn state_key(&self, rule: &Rule) -> Key {
        Key::new(&*self.process.namespace, rule.private_name())
    }

    pub(super) async fn rule_pass(&self, name: &str) -> Outcome {
        let run = self.runs.borrow_mut().entry(name.to_owned()).or_default().clone();
        if let Some(rule) = &self.flag_rule {
            return self.refresh(&run, rule).await;
        }
        let Some(resource) = self.resources.get(&Key::new("", name)) else {
            let last = run.rollout().map(|rollout| Rule::clone(&rollout.rule).retire());
            return match last {
                Some(rule) => self.retire(&run, rule, None).await,
                None => self.forget(name),
            };
        };
        let prepared = match &resource.rule {
            Ok(rule) if rule.is_retired() => return self.retire(&run, rule.clone(), Some(&resource.stored)).await,
            // The finalizer comes before the first copy, so that none can be left behind.
            Ok(rule) => {
                finalizer::add(&self.process.client, &resource.stored, &[FINALIZER]).await.map(|new| (rule, new))
            }
            Err(problem) => {
                run.rollout.take();
                Err(problem.clone())
            }
        };
        let (rule, written) = prepared.inspect_err(|problem| self.halt(&run, name, problem))?;
        if let Some(stored) = written {
            self.remember(stored);
        }
        run.ended.set(None);
        self.refresh(&run, &Rc::new(rule.clone())).await
    }

    /// Takes in the result of a write to a resource. Its precondition shows that the spec is the same.
    pub(super) fn remember(&self, stored: Stored) {
        self.resources.put(&stored.metadata.clone(), Resource::from(stored));
    }

    /// Reports a problem that kept the pass from reading the sources.
    fn halt(&self, run: &Run, name: &str, problem: &Problem) {
        if !problem.is_stale() {
            let generation = self.resources.get(&Key::new("", name)).and_then(|found| found.stored.metadata.generation);
            run.findings.replace(Some(Findings { generation, problem: Some(problem.clone()), ..Findings::default() }));
            self.wake_report(name);
        }
    }

    async fn refresh(&self, run: &Run, rule: &Rc<Rule>) -> Outcome {
        let state_key = self.state_key(rule);
        self.readers.set(&Key::new("", rule.name()), rule.sources.iter().cloned().chain([state_key.clone()]).collect());
        let saved = secret::get(&self.process.client, &state_key).await;
        let old = match (run.state.take(), &saved) {
            (Some(state), _) => Some(state),
            (None, Ok(saved)) => saved.as_ref().and_then(load),
            (None, Err(problem)) => {
                self.halt(run, rule.name(), problem);
                return Err(problem.clone());
            }
        };
        let now = Timestamp::now();
        let (state, mut sources) = self.read_sources(run, rule, old.as_ref(), now).await;
        let complete = state.len() == rule.sources.len();
        // If no source has ever resolved, an empty merge would only wipe what is there.
        let (content, problem) = if old.is_some() || !state.is_empty() || complete {
            run.state.replace(Some(state.clone()));
            match content_of(rule, &state, &mut sources) {
                Ok(content) => (Some(content), self.save(rule, &state, saved).await.err()),
                Err(refusal) => (None, Some(refusal)),
            }
        } else {
            (None, None)
        };
        if let Some(stale) = problem.clone().filter(Problem::is_stale) {
            return Err(stale);
        }
        self.publish(run, rule, content, complete);
        let next_refresh = state.values().filter_map(|record| Some(record.token.as_ref()?.renew_at.0)).min();
        let findings = Findings { generation: rule.generation, sources, problem, next_refresh };
        let next_change = state.values().filter_map(|record| record.next_change(now)).min();
        let outcome = self.outcome(run, &findings, next_change);
        self.announce(run, rule, findings, old != Some(state)).await;
        outcome
    }

    /// Hands the findings to the next report, and logs entries that are newly left out. A rule by
    /// flags has no status for those, so it gets an Event, unless a restart merely found them again.
    async fn announce(&self, run: &Run, rule: &Rule, findings: Findings, state_changed: bool) {
        let note = findings.left_out();
        let before = run.findings.replace(Some(findings)).map(|old| old.left_out());
        self.wake_report(rule.name());
        let Some(note) = note.filter(|note| before.as_ref().is_none_or(|old| old.as_ref() != Some(note))) else {
            return;
        };
        tracing::warn!(object = %Job::Rule(rule.name().to_owned()), reason = LEFT_OUT, "{note}");
        if self.flag_rule.is_some() && (state_changed || before.is_some()) {
            let finding = Finding { holds: false, reason: LEFT_OUT, message: &note };
            event::publish(&self.process, event::secret_reference(&rule.owner.key, None), finding).await;
        }
    }

    /// A failure here holds no rollout back: memory has the state, and the next pass saves it.
    async fn save(&self, rule: &Rule, state: &State, saved: Result<Option<Secret>, Problem>) -> Result<(), Problem> {
        let data = Data::from([(STATE_KEY.to_owned(), serde_json::to_vec(state).unwrap_or_default())]);
        let wanted = Wanted::new(self.state_key(rule), state_owner(rule), Claim::ByFlag, data);
        self.outputs.ensure(&self.process.client, &wanted, saved?.as_ref()).await.map(drop)
    }

    /// Starts a rollout, unless the one under way is the same. Without new content the last stays.
    fn publish(&self, run: &Run, rule: &Rc<Rule>, content: Option<Content>, complete: bool) {
        let old = run.rollout();
        let last = old.as_ref().and_then(|old| old.content.clone());
        let content = content
            .or_else(|| last.as_ref().map(|last| Content { template: rule.secret.clone(), ..Content::clone(last) }));
        let content = content.filter(|_| !rule.is_retired());
        let content = content.map(|content| last.filter(|last| **last == content).unwrap_or_else(|| Rc::new(content)));
        if old.as_ref().is_some_and(|old| old.rule == *rule && old.content == content && old.complete == complete) {
            return;
        }
        let rollout = Rc::new(Rollout::new(rule.clone(), content, complete));
        run.rollout.replace(Some(rollout.clone()));
        self.fan_out(&rollout);
    }

    /// The next pass comes at the earliest of a renewal, an expiry, a retry and the periodic read.
    fn outcome(&self, run: &Run, findings: &Findings, next_change: Option<Timestamp>) -> Outcome {
        let problems: Vec<_> = findings.problems().collect();
        let backs_off =
            problems.iter().any(|problem| !matches!(problem.remedy, Remedy::AwaitEdit | Remedy::RetryIn(_)));
        run.failures.set(if backs_off { run.failures.get().saturating_add(1) } else { 0 });
        let retries = problems.iter().filter_map(|problem| match problem.remedy {
            Remedy::AwaitEdit => None,
            Remedy::RetryIn(wait) => Some(wait),
            Remedy::RetryAfter(wait) => Some(wait.max(retry::backoff(run.failures.get()))),
            Remedy::Retry | Remedy::Reread => Some(retry::backoff(run.failures.get())),
        });
        let change = next_change.map(|time| time.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        let periodic = Some(self.args.periodic_reconcile_interval).filter(|interval| !interval.is_zero());
        let wait = retries.chain(change).chain(periodic).min();
        let Some(first) = problems.first() else { return Ok(wait) };
        let message = problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>().join(". ");
        Err(Problem::new(first.reason, text::cut(&message, 4096), wait.map_or(Remedy::AwaitEdit, Remedy::RetryIn)))
    }

    /// Takes back what a deleted rule handed out, then its state, and only then lets it go.
    async fn retire(&self, run: &Run, rule: Rule, stored: Option<&Stored>) -> Outcome {
        let rule = Rc::new(rule);
        run.state.take();
        run.efforts.take();
        run.findings.replace(Some(Findings { generation: rule.generation, ..Findings::default() }));
        self.readers.set(&Key::new("", rule.name()), Vec::new());
        self.publish(run, &rule, None, true);
        // The report that follows the last release asks for the next pass.
        if !run.rollout().is_some_and(|rollout| self.survey(&rollout).is_clear()) {
            run.ended.set(None);
            return Ok(None);
        }
        if run.ended.get().is_none() || stored.is_some_and(|stored| finalizer::held(stored).contains(&FINALIZER)) {
            if let Some(state) = secret::get(&self.process.client, &self.state_key(&rule)).await? {
                self.outputs.release(&self.process.client, &state_owner(&rule), &state).await?;
            }
            if let Some(stored) = stored {
                finalizer::remove(&self.process.client, stored, &[FINALIZER]).await?;
            }
            self.process.metrics.forget(&rule.owner.key);
            run.ended.set(Some(Instant::now()));
        }
        match run.ended.get().and_then(|ended| AFTERLIFE.checked_sub(ended.elapsed())) {
            Some(left) => Ok(Some(left)),
            None => self.forget(rule.name()),
        }
    }

    fn forget(&self, name: &str) -> Outcome {
        self.runs.borrow_mut().remove(name);
        self.readers.set(&Key::new("", name), Vec::new());
        self.process.metrics.forget(&Key::new("", name));
        Ok(None)
    }
}

fn load(saved: &Secret) -> Option<State> {
    let state = serde_json::from_slice(secret::value(saved, STATE_KEY)?);
    let key = Key::of(&saved.metadata);
    state
        .inspect_err(|error| tracing::warn!("state Secret {key} holds {}; starting afresh", text::json_error(error)))
        .ok()
}

/// Merges the records in the rule's order, and adds the clashes to the verdicts.
fn content_of(rule: &Rule, state: &State, verdicts: &mut [Verdict]) -> Result<Content, Problem> {
    let records = verdicts.iter_mut().filter_map(|verdict| Some((state.get(&verdict.source.to_string())?, verdict)));
    let records: Vec<_> = records.collect();
    let sources = records.iter().map(|(record, verdict)| (format!("Secret {}", verdict.source), &record.entries));
    let merged = merge(&sources.collect::<Vec<_>>())?;
    let mut expiries = Vec::new();
    for ((record, verdict), share) in records.into_iter().zip(merged.shares) {
        verdict.left_out.extend(share.lost);
        expiries.extend(record.token.as_ref().filter(|_| share.used).map(|token| token.expires_at.0));
    }
    let expires = expiries.into_iter().min();
    Ok(Content { owner: rule.owner.clone(), template: rule.secret.clone(), json: merged.json, expires })
}
