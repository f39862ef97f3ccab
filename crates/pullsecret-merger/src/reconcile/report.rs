//! The one exit that turns how a rule is doing into its status, Events and metrics.
//!
//! Nothing is said about a rollout until every target has had its pass. So a rollout costs one
//! status write, `Ready` means that the copies are in place, and a restart writes nothing.

use common::status::{self as conditions, MAX_FAILING_TARGETS};
use common::{Key, Outcome, Problem, event, key};
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use serde::Deserialize;

use super::Run;
use crate::api::{Status, Stored};
use crate::controller::{Controller, Job, Rollout, Selected};
use crate::status::{self, Findings, MAX_LISTED, Survey};

impl Controller {
    pub(super) async fn report_pass(&self, name: &str) -> Outcome {
        let Some(run) = self.run_of(name) else { return Ok(None) };
        let Some(findings) = run.findings.borrow().clone() else { return Ok(None) };
        let rollout = run.rollout();
        let mut survey = None;
        if let Some(rollout) = &rollout {
            let found = self.survey(rollout);
            if rollout.rule.is_retired() && found.failing_count == 0 {
                if found.is_clear() && run.ended.get().is_none() {
                    self.wake(Job::Rule(name.to_owned()), true);
                }
                return Ok(None);
            }
            // Once a rollout has finished, a steady trickle of new namespaces must not silence it.
            if found.pending && !rollout.finished.get() {
                return Ok(None);
            }
            rollout.finished.set(true);
            survey = Some(found);
        }
        let problem = status::first_problem(&findings, survey.as_ref());
        let key = self.flag_rule.as_ref().map_or_else(|| Key::new("", name), |rule| rule.owner.key.clone());
        let resource = self.resources.get(&key);
        if self.flag_rule.is_some() || resource.is_some() {
            self.process.metrics.record(&key, problem.as_ref());
            survey.iter().for_each(|survey| self.process.metrics.set_expiry(&key, survey.expires));
        }
        if self.flag_rule.is_some() {
            self.transitions.report(&self.process, event::secret_reference(&key, None), problem.as_ref()).await;
        } else if let Some(resource) = resource {
            let result = self.write_status(&run, &resource.stored, &findings, survey.as_ref()).await;
            if let (Ok(()), Some(rollout)) = (&result, &rollout) {
                rollout.wrote.set(false);
            }
            result?;
        }
        Ok(None)
    }

    async fn write_status(
        &self,
        run: &Run,
        stored: &Stored,
        findings: &Findings,
        survey: Option<&Survey>,
    ) -> Result<(), Problem> {
        // Under imps' own CRD the new fields are dropped, and comparing with the stored form would never end.
        let written = run.reported.borrow().clone().filter(|(version, _)| *version >= key::version(&stored.metadata));
        let old = written.map_or_else(|| Status::deserialize(&stored.status).unwrap_or_default(), |(_, status)| status);
        let (new, changed) = status::build(&old, findings, survey, Timestamp::now());
        if new == old {
            return Ok(());
        }
        let stored = conditions::write(&self.process.client, stored, &new).await?;
        if stored.status.get("conditions").is_none() {
            tracing::warn!("the ImagePullSecret CRD is imps' and drops conditions; install the one from the chart");
        }
        let object = stored.object_ref(&());
        run.reported.replace(Some((key::version(&stored.metadata), new)));
        self.remember(stored);
        for condition in &changed {
            let (holds, reason, message) = (condition.status == "True", &condition.reason, &condition.message);
            event::publish(&self.process, object.clone(), conditions::Finding { holds, reason, message }).await;
        }
        Ok(())
    }

    /// Where the targets of a rollout stand, from memory alone.
    pub(super) fn survey(&self, rollout: &Rollout) -> Survey {
        let (rule, failing) = (&rollout.rule, rollout.failing.borrow());
        let has_failed = |job: Job| failing.contains_key(&job);
        let mut survey = Survey { wrote: rollout.wrote.get(), failing_count: failing.len(), ..Survey::default() };
        survey.failing =
            failing.iter().take(MAX_FAILING_TARGETS).map(|(job, why)| (job.clone(), why.clone())).collect();
        for namespace in self.candidates(rule) {
            if !self.serves(rule, &namespace) {
                survey.pending |= self.selects(rule, &namespace) == Selected::Unknown;
                continue;
            }
            let key = Key::new(namespace, &rule.secret.name);
            if self.ledger.is_held_by(&key, rule) {
                survey.managed_count += 1;
                survey.managed.extend((survey.managed.len() < MAX_LISTED).then(|| key.namespace.clone()));
            }
            let behind = rollout.content.as_ref().is_some_and(|content| !self.ledger.is_current(&key, content));
            survey.pending |= behind && !has_failed(Job::Copy(key));
        }
        self.ledger.each_held_by(rule, |key, content| {
            survey.pending |= self.disowns(rule, key) && !has_failed(Job::Copy(key.clone()));
            survey.expires = survey.expires.into_iter().chain(content.and_then(|content| content.expires)).min();
        });
        survey.pending |= (rule.is_retired() || !rule.accounts.0.is_empty()) && self.accounts.synced().is_none();
        survey.pending |= self.accounts_behind(rule).into_iter().any(|key| !has_failed(Job::Account(key)));
        survey
    }
}
