//! The passes: read, plan, write. There is a module for each kind of [`Job`].

mod accounts;
mod copy;
mod report;
mod rule;
mod sources;
mod tokens;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;

use common::{Key, Outcome};
use tokio::time::Instant;

use crate::api::Status;
use crate::controller::{Controller, Job, Rollout};
use crate::state::State;
use crate::status::Findings;

/// What this leader knows of one rule. The next leader starts again from the state Secret.
#[derive(Default)]
pub struct Run {
    /// `None` until the sources have been read, and while the spec is invalid.
    rollout: RefCell<Option<Rc<Rollout>>>,
    /// `None` until the state Secret has been read, or a source has resolved.
    state: RefCell<Option<State>>,
    findings: RefCell<Option<Findings>>,
    /// ECR calls that are under way or have failed, by source.
    efforts: RefCell<BTreeMap<Key, tokens::Effort>>,
    failures: Cell<u32>,
    /// The status last written, with the resourceVersion that resulted.
    reported: RefCell<Option<(u64, Status)>>,
    /// When the clean-up of a deleted rule was done.
    ended: Cell<Option<Instant>>,
}

impl Run {
    pub fn rollout(&self) -> Option<Rc<Rollout>> {
        self.rollout.borrow().clone()
    }
}

/// Forgets what may go stale while another replica leads.
struct Term<'a>(&'a Controller);

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.leading.set(false);
        for name in self.0.runs.take().into_keys() {
            self.0.readers.set(&Key::new("", name), Vec::new());
        }
    }
}

impl Controller {
    /// Works until it is dropped.
    pub async fn work(&self) -> Infallible {
        let _term = Term(self);
        self.leading.set(true);
        self.wake_rules();
        self.queue.run(&self.process.metrics, |job| self.pass(job)).await
    }

    async fn pass(&self, job: Job) -> Outcome {
        match &job {
            // Boxed, or each pass over a copy would take as much memory as these.
            Job::Rule(name) => Box::pin(self.rule_pass(name)).await,
            Job::Copy(key) => self.copy_pass(key).await,
            Job::Account(key) => self.account_pass(key).await,
            Job::Report(name) => Box::pin(self.report_pass(name)).await,
        }
    }
}
