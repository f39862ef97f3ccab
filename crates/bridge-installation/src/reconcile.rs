//! The watch on the Secret, and the pass: read, plan, save, call, save.
//!
//! No call is made unless the save before it succeeded, and an answer is in memory before it is saved.

use std::convert::Infallible;
use std::time::Duration;

use common::event::{self, Transitions};
use common::health::Gate;
use common::queue::Queue;
use common::secret::{self, Claim, Fights, Owner, Step, Wanted, Written};
use common::status::Finding;
use common::watch::{Change, Watch};
use common::{Key, Outcome, Problem, Process, Remedy, key};
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::core::PartialObjectMeta;
use tokio::sync::{Mutex, watch};

use crate::args::Args;
use crate::bridge::Bridge;
use crate::plan::{Memory, Next};
use crate::state::{Call, Pending, State, Stored};

/// The Secret is read this often even if the watch reports nothing.
const RECHECK: Duration = Duration::from_secs(3600);

pub struct Controller {
    process: Process,
    bridge: Bridge,
    key: Key,
    revoked_after: Duration,
    /// Opens once the Secret has been read, so that a rolling update never leaves the identity in
    /// no replica's memory.
    gate: Gate,
    fights: Fights,
    transitions: Transitions,
}

#[derive(Default)]
struct Replica {
    memory: Memory,
    /// The Secret as it was last read or written.
    secret: Option<Secret>,
}

impl Controller {
    pub fn new(process: Process, bridge: Bridge, args: &Args) -> Self {
        let key = Key::new(&*process.namespace, &args.secret);
        let gate = process.health.gate(format!("access to Secret {key}"));
        let (fights, transitions) = Default::default();
        Self { process, bridge, key, revoked_after: args.revoked_after, gate, fights, transitions }
    }

    pub async fn run(&self) -> Infallible {
        let (queue, replica) = (Queue::default(), Mutex::new(Replica::default()));
        let (changed, mut changes) = watch::channel(None);
        let watch = Watch::<PartialObjectMeta<Secret>>::named(&self.process, &self.key).run(|change| match change {
            Change::Applied(secret) => drop(changed.send(Some(key::version(&secret.metadata)))),
            Change::Deleted(_) | Change::ListDone(_) => drop(changed.send(None)),
            Change::ListStarted(_) | Change::Listed(_) => {}
        });
        let wake = async {
            while changes.changed().await.is_ok() {
                // Waiting for the pass to end tells the echo of its own writes from news.
                let seen = replica.lock().await.secret.as_ref().map(|secret| key::version(&secret.metadata));
                if changes.borrow_and_update().is_none_or(|version| Some(version) != seen) {
                    queue.add(self.key.clone());
                }
            }
            std::future::pending().await
        };
        let work = queue.run(&self.process.metrics, |_| async { self.reconcile(&mut *replica.lock().await).await });
        tokio::select! {
            never = watch => never,
            never = wake => never,
            never = work => never,
        }
    }

    /// Makes one pass and reports how it ended.
    async fn reconcile(&self, replica: &mut Replica) -> Outcome {
        let result = self.pass(replica).await;
        let problem = result.as_ref().err();
        self.gate.set(!problem.is_some_and(|problem| matches!(problem.reason, "Forbidden" | "ApiUnavailable")));
        // A pass that only sits out the backoff is neither a failure nor a recovery.
        if !matches!(result, Ok(Next::BackOff(_))) {
            let in_place = Stored::read(replica.secret.as_ref()).found;
            self.process.metrics.set_expiry(&self.key, in_place.as_ref().and_then(State::expiry));
            self.process.metrics.record(&self.key, problem);
            self.transitions.report(&self.process, self.reference(replica), problem).await;
        }
        match result {
            Ok(next) => Ok(Some(next.wait().min(RECHECK))),
            Err(problem) if problem.remedy == Remedy::AwaitEdit => Err(problem.with_remedy(Remedy::RetryIn(RECHECK))),
            Err(problem) => Err(problem),
        }
    }

    async fn pass(&self, replica: &mut Replica) -> Result<Next, Problem> {
        replica.secret = secret::get(&self.process.client, &self.key).await?;
        if let Some(observed) = &replica.secret {
            // What another owner's Secret holds must not enter memory.
            self.wanted(&replica.memory).origin(observed)?;
        }
        let knew_identity = replica.memory.identity().is_some();
        replica.memory.observe(Stored::read(replica.secret.as_ref()), Timestamp::now());
        match replica.memory.next(Timestamp::now()) {
            Next::Call(pending) => self.call(replica, &pending).await,
            idle => self.repair(replica, idle.wait(), knew_identity).await.map(|()| idle),
        }
    }

    async fn call(&self, replica: &mut Replica, pending: &Pending) -> Result<Next, Problem> {
        if matches!(self.save(replica).await?, Written::NamespaceTerminating) {
            return Ok(Next::Rest(RECHECK));
        }
        self.gate.set(true);
        let answer = self.bridge.call(pending, replica.memory.identity()).await;
        let result = replica.memory.answered(answer, self.revoked_after, Timestamp::now());
        match (result, self.save(replica).await) {
            (Err(problem), _) | (_, Err(problem)) => return Err(problem),
            _ if pending.call == Call::Refresh => tracing::info!(secret = %self.key, "refreshed the token"),
            _ => self.announce(replica, "Registered", "registered a new installation").await,
        }
        Ok(replica.memory.next(Timestamp::now()))
    }

    /// Puts right whatever differs while no call is due for `wait`.
    async fn repair(&self, replica: &mut Replica, wait: Duration, knew_identity: bool) -> Result<(), Problem> {
        if self.step(replica)? != Step::Nothing {
            // A fight may delay a repair, but never a refresh.
            self.fights.check("Secret", &self.key).map_err(|problem| match problem.remedy {
                Remedy::RetryIn(pause) => problem.with_remedy(Remedy::RetryIn(pause.min(wait))),
                _ => problem,
            })?;
        }
        let found = Stored::read(replica.secret.as_ref()).found.and_then(|found| found.identity);
        if matches!(self.save(replica).await?, Written::Saved(_)) {
            self.fights.repaired(&self.key);
            if knew_identity && found.as_ref() != replica.memory.identity() {
                self.announce(replica, "Restored", "wrote the identity to the Secret from memory").await;
            }
        }
        Ok(())
    }

    fn wanted(&self, memory: &Memory) -> Wanted {
        Wanted::new(self.key.clone(), Owner::new(crate::NAME, self.key.clone()), Claim::ByFlag, memory.data())
    }

    fn step(&self, replica: &Replica) -> Result<Step, Problem> {
        let mut wanted = self.wanted(&replica.memory);
        // The original program's archives are not listed in the mark, yet make room like ours.
        wanted.remove.keys = Stored::read(replica.secret.as_ref()).archives.into_keys().collect();
        secret::plan(&wanted, replica.secret.as_ref())
    }

    /// Makes the Secret hold what memory does, unless it has changed since it was read.
    async fn save(&self, replica: &mut Replica) -> Result<Written, Problem> {
        let written = secret::write(&self.process.client, &self.key, self.step(replica)?).await?;
        if let Written::Saved(saved) = &written {
            let before = Stored::read(replica.secret.replace((**saved).clone()).as_ref()).archives;
            if let Some(key) = replica.memory.archives().keys().rfind(|key| !before.contains_key(*key)) {
                let message = format!("an earlier value of bridge-token is kept as {key}");
                self.announce(replica, "Archived", &message).await;
            }
        }
        if !matches!(written, Written::NamespaceTerminating) {
            replica.memory.saved();
        }
        Ok(written)
    }

    async fn announce(&self, replica: &Replica, reason: &str, message: &str) {
        tracing::info!(secret = %self.key, reason, "{message}");
        event::publish(&self.process, self.reference(replica), Finding { holds: true, reason, message }).await;
    }

    fn reference(&self, replica: &Replica) -> ObjectReference {
        event::secret_reference(&self.key, replica.secret.as_ref().and_then(|secret| secret.metadata.uid.clone()))
    }
}
