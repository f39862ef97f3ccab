//! The controller: its watches, and one kind of pass for each [`Job`].
//!
//! ```text
//! watches --> Rule ----> Copy ----> Account
//!    |          |          |           |
//!    |          +----------+-----------+--> Report
//!    +------> PodPolicy
//! ```
//!
//! The passes over a rule and its targets only record what they found. The pass `Report` then tells it, so that a
//! rollout costs one status write. [`sources`] and [`copy`] reach the cluster through traits, so that `plan` and
//! `explain` can run them without writing.

mod account;
mod apply;
mod context;
pub mod copy;
mod leader_state;
pub mod list_copies;
mod login_trials;
pub mod observe;
mod pod_policy;
mod report;
mod rule;
pub mod sources;
mod tokens;
mod wake;
mod watches;

use std::convert::Infallible;

use common::Outcome;
use common::runtime::{Controller, Runtime};

pub use self::context::Context;
use self::context::Leader;
use self::leader_state::LeaderState;
use crate::model::job::Job;

impl Controller for Context {
    type Job = Job;
    type LeaderState = LeaderState;

    fn runtime(&self) -> &Runtime<Job, LeaderState> {
        &self.runtime
    }

    async fn watch(&self) -> Infallible {
        watches::run(self).await
    }

    fn start_leading(&self) -> LeaderState {
        LeaderState::default()
    }

    async fn lead(&self, state: &LeaderState) -> Infallible {
        self.cluster.copies.synced().await;
        wake::everything(Leader { context: self, state });
        std::future::pending().await
    }

    async fn reconcile(&self, state: &LeaderState, job: Job) -> Outcome {
        // The end of the first list of Secrets brings a pass over everything.
        if !self.cluster.copies.is_synced() {
            return Ok(None);
        }
        let leader = Leader { context: self, state };
        // The rarer passes are boxed, or each pass over a copy would take as much memory as they do.
        match &job {
            Job::Copy(key) => report::copy_pass(leader, key, copy::reconcile_live(leader, key).await).await,
            Job::Account(key) => account::reconcile(leader, key).await,
            Job::Rule(name) => Box::pin(rule::reconcile(leader, name)).await,
            Job::Report(name) => Box::pin(report::rule(leader, name)).await,
            Job::PodPolicy => Box::pin(pod_policy::reconcile(leader)).await,
            Job::ListCopies => Box::pin(list_copies::reconcile(leader)).await,
        }
    }
}
