//! One active replica, elected through a Lease.
//!
//! No wall clocks are compared. A standby takes over after it has seen the Lease unchanged for its
//! whole duration; the leader stops acting when four fifths of that have passed since it sent its
//! last successful renewal. The [`Fence`] enforces this on each write, even after a long pause.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, Patch, PatchParams};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::args::LeaseArgs;
pub use crate::fence::Fence;
use crate::fence::Term;
use crate::{Problem, Process, lock};

/// Runs `work` whenever this replica holds the Lease. Losing the Lease drops the work where it
/// stands, and the replica is a standby again.
pub async fn lead(process: &Process, args: &LeaseArgs, mut work: impl AsyncFnMut() -> Infallible) -> Infallible {
    let name = args.lease_name.as_deref().unwrap_or(process.name);
    let election = Election { process, name, duration: args.lease_duration };
    let leading = Gauge::<i64>::default();
    process.metrics.register("leader", "1 while this replica holds the Lease", leading.clone());
    let gate = process.health.gate(format!("Lease {name}"));
    loop {
        election.act_until(None);
        let (lease, sent) = election.acquire(&gate).await;
        election.act_until(Some(sent + election.validity()));
        leading.set(1);
        tracing::info!(lease = name, instance = &*process.instance, "leading");
        tokio::select! {
            biased;
            () = election.keep(lease, sent) => {}
            never = work() => match never {},
        }
        leading.set(0);
        process.metrics.forget_all();
        tracing::warn!(lease = name, "lost the Lease; all work has stopped until it is regained");
    }
}

/// Gives the Lease up, if it is held, so that a standby need not wait for it to run out.
pub(crate) async fn release(process: &Process) {
    let Some(name) = lock(&process.fence.0).as_mut().map(|term| {
        term.until = None;
        term.lease.clone()
    }) else {
        return;
    };
    let election = Election { process, name: &name, duration: Duration::from_secs(1) };
    let give_up = async {
        // A renewal that was under way may still land, and make the first attempt stale.
        for _ in 0..2 {
            let Some(lease) = election.read().await?.filter(|lease| election.is_ours(lease)) else { break };
            match election.write(Some(&lease), "").await {
                Err(problem) if problem.is_stale() => {}
                result => return result.map(drop),
            }
        }
        Ok(())
    };
    if let Ok(Err(problem)) = timeout(Duration::from_secs(5), give_up).await {
        tracing::warn!(reason = problem.reason, "{problem}");
    }
}

struct Election<'a> {
    process: &'a Process,
    name: &'a str,
    duration: Duration,
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Election<'_> {
    fn validity(&self) -> Duration {
        self.duration * 4 / 5
    }

    fn act_until(&self, until: Option<Instant>) {
        *lock(&self.process.fence.0) = Some(Term { lease: self.name.to_owned(), until });
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        holder(lease) == &*self.process.instance
    }

    /// Returns the Lease once it is ours, with the time at which the winning write was sent.
    async fn acquire(&self, gate: &crate::health::Gate) -> (Lease, Instant) {
        let mut seen = None;
        let mut last_problem = None;
        loop {
            let attempt = self.try_acquire(&mut seen).await;
            let problem = attempt.as_ref().err().filter(|problem| !problem.is_stale()).cloned();
            gate.set(problem.is_none());
            if let Some(problem) = problem.as_ref().filter(|&problem| Some(problem) != last_problem.as_ref()) {
                tracing::warn!(reason = problem.reason, "{problem}");
            }
            last_problem = problem;
            match attempt {
                Ok(Some(won)) => return won,
                _ => sleep(self.duration / 10).await,
            }
        }
    }

    /// `seen` is the resourceVersion last seen under another holder, and when that term runs out.
    async fn try_acquire(
        &self,
        seen: &mut Option<(Option<String>, Instant)>,
    ) -> Result<Option<(Lease, Instant)>, Problem> {
        let lease = self.read().await?;
        match &lease {
            Some(lease) if holder(lease).is_empty() || self.is_ours(lease) => *seen = None,
            Some(lease) if seen.as_ref().is_none_or(|(version, _)| *version != lease.metadata.resource_version) => {
                let theirs = lease.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
                let term = theirs.map_or(self.duration, Duration::from_secs);
                *seen = Some((lease.metadata.resource_version.clone(), Instant::now() + term));
            }
            // Deleting the Lease does not end its holder's term.
            _ => {}
        }
        let sent = Instant::now();
        if seen.as_ref().is_some_and(|(_, ends)| sent < *ends) {
            return Ok(None);
        }
        Ok(Some((self.write(lease.as_ref(), &self.process.instance).await?, sent)))
    }

    /// Renews the Lease, and returns when it is lost.
    async fn keep(&self, mut lease: Lease, mut sent: Instant) {
        loop {
            let renewal = async {
                sleep_until(sent + self.duration / 5).await;
                loop {
                    let attempt = Instant::now();
                    match timeout(self.duration / 3, self.write(Some(&lease), &self.process.instance)).await {
                        Ok(Ok(renewed)) => return Some((renewed, attempt)),
                        Ok(Err(problem)) if problem.is_stale() => match self.read().await {
                            Ok(Some(current)) if self.is_ours(&current) => lease = current,
                            Ok(Some(_)) => return None,
                            Ok(None) | Err(_) => {}
                        },
                        Ok(Err(problem)) => tracing::warn!(reason = problem.reason, "{problem}"),
                        Err(_) => tracing::warn!("the API server is slow to renew the Lease"),
                    }
                    sleep(self.duration / 20).await;
                }
            };
            let renewed = tokio::select! {
                biased;
                () = sleep_until(sent + self.validity()) => None,
                renewed = renewal => renewed,
            };
            let Some(renewed) = renewed else { return };
            (lease, sent) = renewed;
            self.act_until(Some(sent + self.validity()));
        }
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.process.client.clone(), &self.process.namespace)
    }

    async fn read(&self) -> Result<Option<Lease>, Problem> {
        let result = self.api().get_opt(self.name).await;
        result
            .map_err(|error| Problem::kube(format_args!("read Lease {}/{}", self.process.namespace, self.name), &error))
    }

    /// Writes by server-side apply, which RBAC can confine to one name even for a creation.
    async fn write(&self, read: Option<&Lease>, new_holder: &str) -> Result<Lease, Problem> {
        let now = Some(MicroTime(Timestamp::now()));
        let before = read.and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let changes_hands = !new_holder.is_empty() && read.is_none_or(|lease| holder(lease) != new_holder);
        let version = read.and_then(|lease| lease.metadata.resource_version.clone());
        let lease = Lease {
            metadata: ObjectMeta {
                name: Some(self.name.to_owned()),
                resource_version: Some(version.unwrap_or_else(|| crate::guard::ONLY_IF_ABSENT.to_owned())),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(new_holder.to_owned()),
                lease_duration_seconds: i32::try_from(self.duration.as_secs()).ok(),
                acquire_time: if changes_hands { now.clone() } else { before.acquire_time },
                renew_time: now,
                lease_transitions: Some(before.lease_transitions.map_or(0, |n| n.saturating_add(changes_hands.into()))),
                ..LeaseSpec::default()
            }),
        };
        let result =
            self.api().patch(self.name, &PatchParams::apply(self.process.name).force(), &Patch::Apply(lease)).await;
        result.map_err(|error| {
            Problem::kube(format_args!("write Lease {}/{}", self.process.namespace, self.name), &error)
        })
    }
}
