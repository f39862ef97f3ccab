//! The pass over one Secret that some rule wants or holds.
//!
//! A new copy costs one create, and a changed one a patch. The Secret is read only when the ledger
//! cannot vouch for it: after a restart, after someone else's edit, and before it is released.

use std::rc::Rc;
use std::time::Duration;

use common::secret::{self, Written};
use common::{Key, Outcome, Problem};
use k8s_openapi::api::core::v1::Secret;

use crate::controller::{Controller, Job, Rollout};
use crate::ledger::Known;
use crate::plan::{self, Content};

/// How soon to look again at a namespace that is being deleted, in case it is not watched.
const TERMINATING_RECHECK: Duration = Duration::from_secs(10);

impl Controller {
    pub(super) async fn copy_pass(&self, key: &Key) -> Outcome {
        let (job, rollouts) = (Job::Copy(key.clone()), self.rollouts());
        let (mut claimants, mut leaver) = (Vec::new(), None);
        for rollout in &rollouts {
            let rule = &rollout.rule;
            let wants = rule.secret.name == key.name && self.serves(rule, &key.namespace);
            if wants && rule.sources.contains(key) {
                self.file(rollout, &job, Some(&plan::is_a_source(key)));
            } else if wants {
                claimants.push(rollout);
            } else if self.ledger.is_held_by(key, rule) && self.disowns(rule, key) {
                leaver = Some(rollout);
            } else if rule.secret.name == key.name || rollout.failing.borrow().contains_key(&job) {
                self.file(rollout, &job, None);
            }
        }
        // The rule that has the Secret keeps it; a free name goes to the oldest that can fill it.
        claimants.sort_by_key(|rollout| {
            (!self.ledger.is_held_by(key, &rollout.rule), rollout.content.is_none(), rollout.rule.created.clone())
        });
        let outcome = match (leaver, claimants.split_first()) {
            (Some(leaver), _) => self.release(leaver, key).await.map(|()| None).inspect_err(|problem| {
                self.file(leaver, &job, Some(problem));
                claimants.iter().for_each(|rollout| self.file(rollout, &job, Some(&plan::is_taken(key, &leaver.rule))));
            }),
            (None, Some((first, others))) => {
                others.iter().for_each(|rollout| self.file(rollout, &job, Some(&plan::is_taken(key, &first.rule))));
                let outcome = self.deliver(first, key).await;
                self.file(first, &job, outcome.as_ref().err());
                outcome
            }
            (None, None) => {
                self.ledger.prune(key);
                self.outputs.forget(key);
                Ok(None)
            }
        };
        self.wake_accounts_in(&key.namespace);
        outcome
    }

    async fn deliver(&self, rollout: &Rollout, key: &Key) -> Outcome {
        let Some(content) = rollout.content.as_ref().filter(|content| !self.ledger.is_current(key, content)) else {
            return Ok(None);
        };
        let observed = match self.ledger.known(key) {
            Known::Absent => None,
            Known::Recalled(secret) => Some(*secret),
            Known::Unread => secret::get(&self.process.client, key).await?,
        };
        self.write(rollout, content, key, observed).await.inspect_err(|_| self.ledger.doubt(key))
    }

    async fn write(&self, rollout: &Rollout, content: &Rc<Content>, key: &Key, observed: Option<Secret>) -> Outcome {
        let wanted = plan::wanted(&rollout.rule, content, rollout.complete, key, observed.as_ref())?;
        match self.outputs.ensure(&self.process.client, &wanted, observed.as_ref()).await? {
            Written::Saved(secret) => {
                tracing::debug!(secret = %key, rule = rollout.rule.name(), "wrote a copy");
                rollout.wrote.set(true);
                self.ledger.settled(&secret, content);
            }
            Written::Unchanged => observed.iter().for_each(|secret| self.ledger.settled(secret, content)),
            Written::NamespaceTerminating | Written::Deleted => return Ok(Some(TERMINATING_RECHECK)),
        }
        Ok(None)
    }

    /// The watch's report of the result brings the next pass, which serves any other claimant.
    async fn release(&self, rollout: &Rollout, key: &Key) -> Result<(), Problem> {
        let Some(observed) = secret::get(&self.process.client, key).await? else { return Ok(()) };
        let step = plan::release(&rollout.rule, rollout.complete, &observed)?;
        if !matches!(secret::write(&self.process.client, key, step).await?, Written::Unchanged) {
            tracing::info!(secret = %key, rule = rollout.rule.name(), "took back a copy");
            rollout.wrote.set(true);
        }
        self.outputs.forget(key);
        self.file(rollout, &Job::Copy(key.clone()), None);
        Ok(())
    }
}
