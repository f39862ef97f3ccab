//! The status of an `ImagePullSecret`, as a pure function of what was found.
//!
//! The same findings give the same status whatever the time, so time alone causes no write.

use common::status::{Finding, READY, set_condition, whole_seconds};
use common::{Problem, text};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use crate::api::{FailingTarget, Status};
use crate::controller::Job;
use crate::state::Verdict;

pub const MAX_LISTED: usize = 500;
pub const LEFT_OUT: &str = "EntryLeftOut";
const ALL_MERGED: &str = "AllEntriesMerged";
const MAX_MESSAGE: usize = 1024;

/// What the last pass over a rule found.
#[derive(Clone, Default)]
pub struct Findings {
    pub generation: Option<i64>,
    pub sources: Vec<Verdict>,
    /// A problem of the rule as a whole.
    pub problem: Option<Problem>,
    pub next_refresh: Option<Timestamp>,
}

/// Where the targets of a rule stand.
#[derive(Default)]
pub struct Survey {
    /// Whether a target still waits for its pass.
    pub pending: bool,
    pub wrote: bool,
    pub managed: Vec<String>,
    pub managed_count: i64,
    pub failing: Vec<(Job, Problem)>,
    pub failing_count: usize,
    /// When the first token that is really in a copy expires.
    pub expires: Option<Timestamp>,
}

impl Survey {
    pub fn is_clear(&self) -> bool {
        !self.pending && self.failing_count == 0
    }
}

impl Findings {
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.problem.iter().chain(self.sources.iter().filter_map(|verdict| verdict.problem.as_ref()))
    }

    /// One message about the entries that are not in the merge, if there are any.
    pub fn left_out(&self) -> Option<String> {
        let notes = self.sources.iter().filter(|verdict| !verdict.left_out.is_empty());
        sentences(notes.map(|verdict| format!("in Secret {}, {}", verdict.source, verdict.left_out.join(". "))))
    }
}

fn sentences(parts: impl Iterator<Item = String>) -> Option<String> {
    let parts: Vec<_> = parts.collect();
    (!parts.is_empty()).then(|| text::cut(&parts.join(". "), MAX_MESSAGE).into_owned())
}

/// The problem that stands for the rule: its own, else a source's, else a target's.
pub fn first_problem(findings: &Findings, survey: Option<&Survey>) -> Option<Problem> {
    let targets = survey.iter().flat_map(|survey| &survey.failing).map(|(_, problem)| problem);
    let mut first = findings.problems().chain(targets).next()?.clone();
    let others = findings.problems().count() + survey.map_or(0, |survey| survey.failing_count) - 1;
    if others > 0 {
        first.message += &format!(" (and {others} more)");
    }
    Some(first)
}

/// The new status, and the conditions whose change is worth an Event. Without a survey, what the
/// old status says about the copies stands.
pub fn build(old: &Status, findings: &Findings, survey: Option<&Survey>, now: Timestamp) -> (Status, Vec<Condition>) {
    let problem = first_problem(findings, survey);
    let mut new = old.clone();
    new.observed_generation = findings.generation;
    new.status = Some(if problem.is_none() { "Ready" } else { "Failed" }.to_owned());
    new.reason = problem.as_ref().map(|problem| match (&findings.problem, findings.problems().next()) {
        (Some(_), _) => problem.message.clone(),
        (None, Some(_)) => "some source secrets failed to render".to_owned(),
        (None, None) => "some secrets failed to reconcile".to_owned(),
    });
    new.source_secret_status = findings.sources.iter().map(source_status).collect();
    new.next_refresh_at = findings.next_refresh.map(Time);
    if let Some(survey) = survey {
        new.managed_namespaces.clone_from(&survey.managed);
        new.managed_namespace_count = Some(survey.managed_count);
        new.failing_targets = survey.failing.iter().filter_map(failing_target).collect();
        new.expires_at = survey.expires.map(Time);
    }
    let changed = set_conditions(&mut new.conditions, findings, problem.as_ref());
    if problem.is_none() && (new != *old || survey.is_some_and(|survey| survey.wrote)) {
        new.last_successful_reconciliation = Some(Time(whole_seconds(now)));
    }
    let span = new.expires_at.as_ref().zip(new.last_successful_reconciliation.as_ref());
    let seconds = span.map(|(end, start)| end.0.as_second() - start.0.as_second());
    new.validity_seconds = seconds.map(|seconds| seconds.max(0).try_into().unwrap_or(i32::MAX));
    (new, changed)
}

fn set_conditions(conditions: &mut Vec<Condition>, findings: &Findings, problem: Option<&Problem>) -> Vec<Condition> {
    let left_out = findings.left_out();
    let ready = Finding { holds: true, reason: "Reconciled", message: "every selected namespace has a current copy" };
    let merged = match &left_out {
        Some(message) => Finding { holds: false, reason: LEFT_OUT, message },
        None => Finding { holds: true, reason: "NothingLeftOut", message: "no entry is broken or overridden" },
    };
    let mut changed = Vec::new();
    for (type_, finding) in [(READY, problem.map_or(ready, Finding::from)), (ALL_MERGED, merged)] {
        let unremarkable = type_ == ALL_MERGED && finding.holds && conditions.iter().all(|old| old.type_ != type_);
        if set_condition(conditions, type_, finding, findings.generation) && !unremarkable {
            changed.extend(conditions.iter().find(|condition| condition.type_ == type_).cloned());
        }
    }
    changed
}

fn source_status(verdict: &Verdict) -> (String, String) {
    let problem = verdict.problem.iter().map(|problem| problem.message.clone());
    let text = sentences(problem.chain(verdict.left_out.iter().cloned())).unwrap_or_else(|| "Ok".to_owned());
    (format!("{}.{}", verdict.source.namespace, verdict.source.name), text)
}

fn failing_target((job, problem): &(Job, Problem)) -> Option<FailingTarget> {
    let (kind, key) = match job {
        Job::Copy(key) => ("Secret", key.clone()),
        Job::Account(key) => ("ServiceAccount", key.clone()),
        Job::Rule(_) | Job::Report(_) => return None,
    };
    let (reason, message) = (problem.reason.to_owned(), problem.message.clone());
    Some(FailingTarget { kind: kind.to_owned(), namespace: key.namespace, name: key.name, reason, message })
}

#[cfg(test)]
mod tests {
    use common::Key;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn findings(problem: Option<Problem>, left_out: &[&str]) -> Findings {
        let left_out = left_out.iter().map(|note| (*note).to_owned()).collect();
        Findings { sources: vec![Verdict { source: Key::new("ops", "hub"), problem, left_out }], ..Findings::default() }
    }

    #[test]
    fn time_alone_changes_nothing() {
        let survey = Survey { expires: Some(at(1000)), ..Survey::default() };
        let (first, events) = build(&Status::default(), &findings(None, &[]), Some(&survey), at(400));
        assert_eq!((first.status.as_deref(), first.validity_seconds, events.len()), (Some("Ready"), Some(600), 1));
        assert_eq!(first.source_secret_status["ops.hub"], "Ok");
        assert_eq!(build(&first, &findings(None, &[]), Some(&survey), at(500)), (first.clone(), Vec::new()));
        let (second, _) = build(&first, &findings(None, &[]), Some(&Survey { wrote: true, ..survey }), at(500));
        assert_eq!((second.last_successful_reconciliation, second.validity_seconds), (Some(Time(at(500))), Some(500)));
    }

    #[test]
    fn a_failing_target_fails_the_rule_even_if_its_sources_are_fine() {
        let failing = vec![(Job::Copy(Key::new("team", "pull")), Problem::await_edit("Conflict", "it is taken"))];
        let survey = Survey { failing, failing_count: 70, ..Survey::default() };
        let (status, events) = build(&Status::default(), &findings(None, &[]), Some(&survey), at(0));
        assert_eq!(status.reason.as_deref(), Some("some secrets failed to reconcile"));
        assert_eq!((&*events[0].reason, &*events[0].message), ("Conflict", "it is taken (and 69 more)"));
        let missing = findings(Some(Problem::await_edit("SourceMissing", "it is gone")), &[]);
        let (status, _) = build(&status, &missing, Some(&survey), at(0));
        assert_eq!(status.reason.as_deref(), Some("some source secrets failed to render"));
        assert_eq!(status.last_successful_reconciliation, None);
    }

    #[test]
    fn an_entry_that_is_left_out_is_reported_but_fails_nothing() {
        let (status, events) = build(&Status::default(), &findings(None, &["x lost"]), Some(&Survey::default()), at(0));
        assert_eq!((status.status.as_deref(), &*status.source_secret_status["ops.hub"]), (Some("Ready"), "x lost"));
        assert_eq!((&*events[1].reason, &*events[1].message), (LEFT_OUT, "in Secret ops/hub, x lost"));
    }
}
