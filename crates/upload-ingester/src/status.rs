//! From what a pass found to the RemoteSecret's conditions. Nothing here does I/O.

use common::secret::Data;
use common::status::{Finding, MAX_FAILING_TARGETS, READY, set_condition};
use common::{Key, Problem};

use crate::api::{RemoteSecret, Status, StoredKeys, TargetStatus};
use crate::delivery::Plan;
use crate::upload;

const AWAITING_DATA: &str = "AwaitingData";

/// What a pass found. What it leaves unset stays as it is in the status.
#[derive(Default)]
pub struct Report {
    data: Option<Verdict>,
    keys: Option<Option<StoredKeys>>,
    deployed: Option<Verdict>,
    pub targets: Option<Vec<TargetStatus>>,
    pub problems: Vec<Problem>,
}

struct Verdict {
    holds: bool,
    reason: &'static str,
    message: String,
}

impl Verdict {
    fn new(holds: bool, reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds, reason, message: message.into() }
    }

    fn finding(&self) -> Finding<'_> {
        Finding { holds: self.holds, reason: self.reason, message: &self.message }
    }
}

/// The names of the keys, as the status lists them.
pub fn keys(data: &Data) -> StoredKeys {
    StoredKeys { keys: data.keys().take(crate::api::MAX_KEYS).cloned().collect() }
}

impl Report {
    /// Judges what the store gave.
    pub fn of_data(resource: &RemoteSecret, data: &Result<Option<Data>, Problem>) -> Self {
        let verdict = match data {
            Err(problem) => Verdict::new(false, "Error", &problem.message),
            Ok(None) => {
                let key = Key::of(&resource.metadata);
                Verdict::new(false, AWAITING_DATA, format!("the store has no data for {key}; upload some"))
            }
            Ok(Some(data)) => match upload::check_keys(&resource.spec.secret, data) {
                Err(problem) => Verdict::new(false, AWAITING_DATA, problem.message),
                Ok(()) => Verdict::new(true, "DataFound", "the store has the data"),
            },
        };
        Self {
            data: Some(verdict),
            keys: data.as_ref().ok().map(|data| data.as_ref().map(keys)),
            problems: data.as_ref().err().cloned().into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn has_data(&self) -> bool {
        self.data.as_ref().is_some_and(|verdict| verdict.holds)
    }

    /// Adds the results of a plan that was carried out.
    pub fn add_delivery(&mut self, plan: &Plan) {
        let (entries, problems) = (plan.entries(), plan.problems());
        let named: Vec<_> = problems.iter().take(MAX_FAILING_TARGETS).map(|problem| problem.message.as_str()).collect();
        let failures = || format!("{} of {} targets failed: {}", problems.len(), entries.len(), named.join(" | "));
        self.deployed = Some(match (problems.len(), entries.len()) {
            (0, 0) => Verdict::new(false, "NoTargets", "the data is stored, and there are no targets"),
            (0, _) => Verdict::new(true, "Injected", "every target has the data"),
            (failed, all) if failed < all => Verdict::new(false, "PartiallyInjected", failures()),
            _ => Verdict::new(false, "Error", failures()),
        });
        self.targets = Some(entries);
        self.problems.extend(problems);
    }

    /// What `Ready` says. Having no targets is a way to be ready.
    pub fn ready(&self) -> Finding<'_> {
        match (self.problems.first(), &self.deployed, &self.data) {
            (Some(problem), ..) => problem.into(),
            (None, Some(deployed), _) => Finding { holds: true, ..deployed.finding() },
            (None, None, Some(data)) => data.finding(),
            (None, None, None) => Finding { holds: false, reason: "Terminating", message: "it is being deleted" },
        }
    }
}

/// The new status, and whether it marks a change of state that deserves an Event.
pub fn conclude(resource: &RemoteSecret, report: &Report) -> (Status, bool) {
    let mut status = resource.status.clone().unwrap_or_default();
    let generation = resource.metadata.generation;
    // A new RemoteSecret that waits for its first upload is nothing to warn about.
    let is_just_new = status.conditions.is_empty() && report.ready().reason == AWAITING_DATA;
    let is_change = set_condition(&mut status.conditions, READY, report.ready(), generation);
    for (type_, verdict) in [("DataObtained", &report.data), ("Deployed", &report.deployed)] {
        if let Some(verdict) = verdict {
            set_condition(&mut status.conditions, type_, verdict.finding(), generation);
        }
    }
    if let Some(keys) = &report.keys {
        status.secret.clone_from(keys);
    }
    if let Some(targets) = &report.targets {
        status.targets.clone_from(targets);
    }
    (status, is_change && !is_just_new)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Spec;

    #[test]
    fn an_outage_is_not_missing_data_and_keeps_what_was_known() {
        let mut resource = RemoteSecret::new("db", Spec::default());
        let (waiting, is_change) = conclude(&resource, &Report::of_data(&resource, &Ok(None)));
        assert_eq!((waiting.conditions[1].reason.as_str(), is_change), (AWAITING_DATA, false));

        let known = Some(StoredKeys { keys: vec!["user".into()] });
        resource.status = Some(Status { secret: known.clone(), targets: vec![TargetStatus::default()], ..waiting });
        let report = Report::of_data(&resource, &Err(Problem::retry("StoreUnavailable", "down")));
        let (down, is_change) = conclude(&resource, &report);
        let reasons: Vec<_> = down.conditions.iter().map(|condition| condition.reason.as_str()).collect();
        assert_eq!((reasons, is_change), (vec!["StoreUnavailable", "Error"], true));
        assert_eq!((&down.secret, down.targets.len()), (&known, 1));

        resource.status = Some(down.clone());
        assert_eq!(conclude(&resource, &report), (down, false));
    }
}
