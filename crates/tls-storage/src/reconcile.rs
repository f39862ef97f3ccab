//! One pass: read the folder, the Secret and the CA; plan; then write the webhooks, the Secret and the
//! folder, in that order. A step that fails is noted, and the later ones still do what they safely can.

use std::time::Duration;

use common::event::{self, Transitions};
use common::health::Gate;
use common::secret::{self, Outputs, Written};
use common::status::Finding;
use common::{Key, Problem, Process, Remedy};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;

use crate::ca_source::{CaSource, Origin};
use crate::cert::{self, Time};
use crate::engine::Link;
use crate::local::Local;
use crate::pair::Pair;
use crate::plan::{self, Held, Issuer, Mode, Plan, Stored, View};
use crate::reload::Reloader;
use crate::stored;
use crate::webhook::{self, Injector};

/// API servers hear of a new `caBundle` through a watch, so a new CA's first leaf waits this long.
const TRUST_DELAY: Duration = Duration::from_secs(2);
/// How often an unreachable API server is tried, at the least: a watch that resumes reports nothing.
const RECONNECT: Duration = Duration::from_secs(15);
/// Timers stand still while a machine is suspended, and certificates do not.
const RECHECK: Duration = Duration::from_secs(3600);

/// What a pass found.
#[derive(Default)]
pub struct Report {
    /// The one to report comes first.
    pub problems: Vec<Problem>,
    /// The next pass is due after this long at the latest.
    pub next: Option<Duration>,
    /// Whether nothing was done, because invalid files are being left to settle.
    pub is_settling: bool,
    pub wrote_files: bool,
    /// Damage that was repaired: the reason and the message.
    repairs: Vec<(&'static str, String)>,
}

impl Report {
    fn wake_in(&mut self, wait: Option<Duration>) {
        self.next = self.next.into_iter().chain(wait).min();
    }

    /// Keeps a problem for later, unless it means that what was read is out of date.
    fn note<T>(&mut self, result: Result<T, Problem>) -> Result<Option<T>, Problem> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(problem) if problem.is_stale() => Err(problem),
            Err(problem) => {
                self.problems.push(problem);
                Ok(None)
            }
        }
    }
}

/// The Secret as one pass read it.
struct Observed {
    secret: Option<Secret>,
    stored: Stored,
    damage: Option<String>,
}

pub struct Reconciler<'a> {
    process: &'a Process,
    link: &'a Link,
    pub key: Key,
    pub local: Local,
    ca: CaSource,
    injector: Injector,
    reloader: Reloader,
    outputs: Outputs,
    transitions: Transitions,
    ready: Gate,
}

impl<'a> Reconciler<'a> {
    pub fn new(process: &'a Process, link: &'a Link) -> Self {
        Self {
            process,
            link,
            key: Key::new(&*process.namespace, &link.settings.secret),
            local: Local::new(&link.settings.dir),
            ca: CaSource::default(),
            injector: Injector::new(&link.settings.webhooks),
            reloader: Reloader::default(),
            outputs: Outputs::default(),
            transitions: Transitions::default(),
            ready: process.health.gate("a valid certificate in the folder"),
        }
    }

    pub async fn pass(&mut self) -> Report {
        let mut report = Report { next: Some(RECHECK), ..Report::default() };
        let settling = self.local.read();
        if self.link.served.borrow().is_none() {
            self.publish();
        }
        if settling.is_some() {
            return Report { next: settling, is_settling: true, ..report };
        }
        if let Some(Origin::Files(paths)) = self.link.settings.issuing.as_ref().map(|issuing| &issuing.origin) {
            report.problems.extend(self.ca.load_files(paths, Timestamp::now().as_second()).err());
        }
        let observed = self.observe(&mut report).await;
        if let Err(stale) = self.sync(&observed, &mut report).await {
            report.problems = vec![stale];
        }
        // One that is retried goes first, so that its remedy is the one that applies.
        report.problems.sort_by_key(|problem| problem.remedy == Remedy::AwaitEdit);
        self.tell(&observed, &report).await;
        report
    }

    /// How long one step may wait for the API server. One that hangs must not outlast a short-lived leaf.
    fn patience(&self) -> Duration {
        let renewable = self.local.held.as_ref().filter(|held| self.ca.given.is_some() && !held.notes.is_static);
        let left = renewable.and_then(|held| time_left(&held.pair)).filter(|left| left.as_secs() >= 4);
        left.map_or(RECHECK, |left| RECHECK.min(left / 4))
    }

    async fn observe(&self, report: &mut Report) -> Observed {
        match within(self.patience(), secret::get(&self.process.client, &self.key)).await {
            Ok(secret) => {
                let (stored, damage) = stored::read(secret.as_ref(), self.local.held.as_ref());
                Observed { secret, stored, damage }
            }
            Err(problem) => {
                report.wake_in((problem.remedy == Remedy::Retry).then_some(RECONNECT));
                report.problems.push(problem);
                Observed { secret: None, stored: Stored::Unknown, damage: None }
            }
        }
    }

    /// Fails only if something changed under it.
    async fn sync(&mut self, observed: &Observed, report: &mut Report) -> Result<(), Problem> {
        let mut plan = self.plan(&observed.stored, report).await?;
        report.wake_in(plan.next.map(time_until));
        if !self.prepare_webhooks(&plan, &observed.stored, report).await? {
            (plan.serve, plan.save) = (self.local.held.as_ref().or(observed.stored.held()).cloned(), false);
            report.wake_in(plan.serve.as_ref().and_then(|held| time_left(&held.pair)));
        }
        let saved = match plan.serve.as_ref().filter(|_| plan.save) {
            Some(held) => self.save(held, observed, report).await?,
            None => None,
        };
        if let Some(damage) = &observed.damage {
            let fault = format!("in Secret {}, {damage}", self.key);
            match saved {
                Some(_) => report.repairs.push(("SecretRepaired", format!("{fault}; a good certificate replaced it"))),
                None => report.problems.push(Problem::await_edit("InvalidSecret", format!("{fault}; correct it"))),
            }
        }
        if let Some(held) = saved.as_ref().or(plan.serve.as_ref()) {
            let is_shared = saved.is_some() || observed.stored.held().is_some_and(|stored| stored.pair == held.pair);
            self.serve(held, is_shared, report)?;
        }
        if let Some(damage) = &self.local.damage {
            let message = format!("in folder {}, {damage}; correct it", self.link.settings.dir.display());
            report.problems.push(Problem::await_edit("InvalidFiles", message));
        }
        // What the plan says of a Secret that could not be read would only be a guess.
        let is_guess =
            |problem: &Problem| problem.reason == "NoCertificate" && matches!(observed.stored, Stored::Unknown);
        report.problems.extend(plan.problem.filter(|problem| !is_guess(problem)));
        Ok(())
    }

    async fn plan(&mut self, stored: &Stored, report: &mut Report) -> Result<Plan, Problem> {
        let (settings, now) = (&self.link.settings, Timestamp::now().as_second());
        let view = View { key: &self.key, stored, local: self.local.held.as_ref(), synced: self.local.synced(), now };
        let Some(issuing) = &settings.issuing else {
            return Ok(plan::plan(if settings.read_only { &Mode::ReadOnly } else { &Mode::Mirror }, view));
        };
        if let Origin::Secret(name) = &issuing.origin {
            report.note(within(self.patience(), self.ca.load_secret(self.process, name, view)).await)?;
        }
        let (given, names) = (self.ca.given.as_ref(), &self.link.names());
        let issuer = Issuer { given, names, lifetime: issuing.lifetime, max_names: issuing.max_names };
        Ok(plan::plan(&Mode::Issue(issuer), view))
    }

    /// Returns whether the plan may go ahead: a valid leaf gives way to another CA's only once the
    /// webhooks trust that.
    async fn prepare_webhooks(&mut self, plan: &Plan, stored: &Stored, report: &mut Report) -> Result<bool, Problem> {
        let Some(next) = plan.serve.as_ref().filter(|_| !self.link.settings.webhooks.is_empty()) else {
            return Ok(true);
        };
        let replaced = [self.local.held.as_ref(), stored.held().filter(|_| plan.save)].into_iter().flatten();
        let outgoing =
            replaced.map(|held| &held.pair).find(|old| time_left(old).is_some() && !same_ca(old, &next.pair));
        if matches!(stored, Stored::Unknown) {
            return Ok(outgoing.is_none());
        }
        let shared = &stored.held().filter(|_| !plan.save).unwrap_or(next).pair;
        if shared.trust.is_empty() {
            let message = format!("Secret {} has no ca.crt for --inject-ca; add one", self.key);
            report.problems.push(Problem::await_edit("NoCaBundle", message));
            return Ok(true);
        }
        // An issued ca.crt holds the outgoing CA already. A user's may not, and that CA's leaf is still served.
        let is_users = self.link.settings.issuing.is_none() || next.notes.is_static;
        let still_served = outgoing.filter(|_| is_users).map(|old| &old.trust[..]).unwrap_or_default();
        let mut trusted = true;
        for problem in self.injector.inject(self.process, &cert::union(&[&shared.trust, still_served])).await {
            trusted &= problem.reason == webhook::ABSENT;
            report.note::<()>(Err(problem))?;
        }
        report.wake_in(self.injector.next());
        if outgoing.is_some() && trusted {
            tokio::time::sleep(TRUST_DELAY).await;
        }
        Ok(outgoing.is_none() || trusted)
    }

    /// Returns what the Secret then holds, which may include another party's `ca.crt`.
    async fn save(&self, held: &Held, observed: &Observed, report: &mut Report) -> Result<Option<Held>, Problem> {
        let mut wanted = stored::serving(&self.key, held, observed.secret.as_ref());
        if observed.damage.is_some() && observed.stored.held().is_some() {
            wanted.remove.keys.insert(crate::pair::CA.to_owned());
        }
        let written = self.outputs.ensure(&self.process.client, &wanted, observed.secret.as_ref());
        let Some(Written::Saved(secret)) = report.note(within(self.patience(), written).await)? else {
            return Ok(None);
        };
        let leaf = &held.pair.leaf;
        let (names, not_after) = (leaf.names.len(), cert::show(leaf.not_after));
        tracing::info!(secret = %self.key, names, not_after, fingerprint = leaf.fingerprint, "saved the certificate");
        Ok(stored::read(Some(&secret), Some(held)).0.held().cloned())
    }

    fn serve(&mut self, held: &Held, is_shared: bool, report: &mut Report) -> Result<(), Problem> {
        let (settings, damage) = (&self.link.settings, self.local.damage.clone());
        let is_change = !self.local.shows(&held.pair);
        let kept = report.note(self.local.keep(held, is_shared))?;
        report.wrote_files = is_change && kept.is_some();
        let outcome = match (kept, damage) {
            (Some(Some(aside)), damage) => {
                let fault = damage.as_deref().unwrap_or("the files had to be replaced");
                Some(("FilesSetAside", format!("{fault}; they are kept in {}", aside.display())))
            }
            (Some(None), Some(damage)) => Some(("FileIgnored", format!("{damage}; it was passed over"))),
            _ => None,
        };
        let located = |(reason, what)| (reason, format!("in folder {}, {what}", settings.dir.display()));
        report.repairs.extend(outcome.map(located));
        self.publish();
        let in_place = self.local.held.as_ref().filter(|_| self.local.in_place);
        if let Some((pid_file, held)) = settings.reload_pid_file.as_ref().zip(in_place) {
            report.note(self.reloader.announce(pid_file, &settings.dir, &held.pair))?;
        }
        Ok(())
    }

    /// Offers the folder's pair to handshakes and probes. It is never withdrawn, only replaced.
    fn publish(&self) {
        let Some(held) = self.local.held.as_ref().filter(|_| self.local.in_place) else { return };
        let expiry = Timestamp::from_second(held.pair.leaf.not_after).unwrap_or(Timestamp::MAX);
        self.process.metrics.set_expiry(&self.key, Some(expiry));
        self.link.publish(&held.pair);
        self.ready.set(true);
    }

    /// The one place where a pass becomes metrics and Events. The caller logs the first problem.
    async fn tell(&self, observed: &Observed, report: &Report) {
        let problem = report.problems.first();
        self.process.metrics.record(&self.key, problem);
        self.link.set_problem(problem);
        let others = report.problems.iter().skip(1).map(|problem| (problem.reason, &problem.message));
        for (reason, message) in others.chain(report.repairs.iter().map(|(reason, message)| (*reason, message))) {
            tracing::warn!(object = %self.key, reason, "{message}");
        }
        if matches!(observed.stored, Stored::Unknown) {
            return;
        }
        let uid = observed.secret.as_ref().and_then(|secret| secret.metadata.uid.clone());
        let object = event::secret_reference(&self.key, uid);
        for (reason, message) in &report.repairs {
            event::publish(self.process, object.clone(), Finding { holds: false, reason, message }).await;
        }
        let _ = tokio::time::timeout(self.patience(), self.transitions.report(self.process, object, problem)).await;
    }
}

async fn within<T>(patience: Duration, call: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let late = "the API server is too slow for a certificate that expires this soon; check it, or raise --lifetime";
    tokio::time::timeout(patience, call).await.unwrap_or_else(|_| Err(Problem::retry("ApiUnavailable", late)))
}

fn same_ca(old: &Pair, new: &Pair) -> bool {
    match (old.issuer(), new.issuer()) {
        (Some(old), Some(new)) => old == new,
        _ => old.leaf == new.leaf || old.trust == new.trust,
    }
}

/// `None` once the leaf has expired.
fn time_left(pair: &Pair) -> Option<Duration> {
    (!pair.leaf.has_expired(Timestamp::now().as_second())).then(|| time_until(pair.leaf.not_after))
}

fn time_until(time: Time) -> Duration {
    let millis = time.saturating_mul(1000) - Timestamp::now().as_millisecond();
    Duration::from_millis(millis.try_into().unwrap_or(0) + 1)
}
