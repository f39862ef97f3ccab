//! One pass over one ManagedToken: read, plan, write, report.
//!
//! No token is issued that is known to have nowhere to go. A failure leaves the Secret as it is.
//! A Secret is cleaned up only on the word of its living owner, through the finalizer or a change of
//! name, and never because the owner is absent: a restore may bring the Secret first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::secret::{self, Outputs, Owner, Written};
use common::{Key, Outcome, Problem, Process, Remedy, finalizer, lock};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::api::{FINALIZER, KIND, Observed, Spec};
use crate::credentials::Credentials;
use crate::issuer::Issuers;
use crate::memory::Memory;
use crate::order::{self, Inputs, Order};
use crate::output::Token;
use crate::plan::{Cause, Plan, plan};
use crate::report;
use crate::schedule::{self, Millis};
use crate::watches::Watches;

/// Timers stand still while a machine is suspended, so a long wait is checked against the clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// What all passes share.
pub struct Controller {
    process: Process,
    issuers: Issuers,
    outputs: Outputs,
    memories: Mutex<BTreeMap<Key, Memory>>,
    pub watches: Watches,
}

struct Pass<'a> {
    controller: &'a Controller,
    owner: Owner,
    object: Arc<Observed>,
    /// Whether `object` came from the API server during this pass, and not from the cache.
    confirmed: bool,
    memory: Memory,
    /// When the token in the Secret expires. Until that is read, what the status says.
    expires: Option<Millis>,
}

/// What a pass has read.
struct Job<'a> {
    spec: &'a Spec,
    order: Order<'a>,
    inputs: Inputs,
    credentials: &'a Key,
    output: &'a Key,
    secret: Option<&'a Secret>,
    refresh_before: Option<Duration>,
}

impl Controller {
    pub fn new(process: Process, issuers: Issuers) -> Self {
        Self { process, issuers, outputs: Outputs::default(), memories: Mutex::default(), watches: Watches::default() }
    }

    /// Brings the ManagedToken `key` up to date.
    pub async fn reconcile(&self, key: Key) -> Outcome {
        let memory = lock(&self.memories).remove(&key).unwrap_or_default();
        let is_ours = |object: &Arc<Observed>| {
            object.metadata.deletion_timestamp.is_none() || finalizer::held(&**object).contains(&FINALIZER)
        };
        let Some(object) = self.watches.tokens.get(&key).filter(is_ours) else {
            self.watches.subscribe(&key, Vec::new());
            self.watches.outputs_of(&key).iter().for_each(|output| self.outputs.forget(output));
            self.process.metrics.forget(&key);
            return Ok(None);
        };
        if !self.watches.has_listed(&key.namespace) {
            return Ok(None);
        }
        let expires = object.status.as_ref().and_then(|status| Some(status.expires_at.as_ref()?.0.as_millisecond()));
        let owner = Owner::new(KIND, key);
        let mut pass = Pass { controller: self, owner, object, confirmed: false, memory, expires };
        let outcome = Box::pin(pass.run()).await.map_err(|problem| pass.memory.back_off(problem, pass.expires));
        lock(&self.memories).insert(pass.owner.key, pass.memory);
        outcome
    }
}

impl Pass<'_> {
    async fn run(&mut self) -> Outcome {
        let deleted = self.object.metadata.deletion_timestamp.is_some();
        let result = if deleted { self.finalize().await.map(|()| None) } else { self.serve().await };
        let result = match result {
            Ok(None) => return Ok(None),
            Ok(Some(refresh_at)) => Ok(refresh_at),
            Err(problem) if problem.is_stale() => return Err(problem),
            Err(problem) => Err(problem),
        };
        let process = &self.controller.process;
        let written = report::publish(process, &self.object, result.as_ref().copied(), self.expires).await?;
        self.take_in(written);
        let refresh_at = result?;
        self.memory.succeeded();
        Ok(Some(schedule::until(refresh_at, schedule::now()).min(LONGEST_SLEEP)))
    }

    /// Returns the time of the next refresh, or `None` if the namespace is on its way out.
    async fn serve(&mut self) -> Result<Option<Millis>, Problem> {
        let Controller { process: Process { client, .. }, watches, issuers, .. } = self.controller;
        let object = self.object.clone();
        let spec = object.spec.as_ref().ok_or_else(|| {
            let message = "the spec cannot be decoded; correct it, and install the CRD of the controller's version";
            Problem::await_edit("InvalidSpec", message)
        })?;
        let (input, output) = (spec.input(&self.owner.key), spec.output(&self.owner.key));
        if input == output {
            return Err(order::invalid("credentialsSecret is also the output; set secret.name to another Secret"));
        }
        self.take_in(finalizer::add(client, &*object, &[FINALIZER]).await?);

        watches.subscribe(&self.owner.key, vec![input.clone(), output.clone()]);
        let secret = secret::get(client, &output).await?;
        let placed = secret.as_ref().and_then(|secret| Token::find(secret, &self.owner));
        self.expires = placed.as_ref().map(|token| token.life.expires);

        let refresh_before = order::duration("refreshBefore", spec.refresh_before.as_deref())?;
        let credentials = secret::get(client, &input).await?;
        let order = Order::new(spec, issuers.allowed(), &Credentials { key: &input, secret: credentials.as_ref() })?;
        let inputs = order.inputs(spec, object.refresh_request());
        self.memory.expect(inputs);

        let (credentials, secret) = (&input, secret.as_ref());
        let job = Job { spec, order, inputs, credentials, output: &output, secret, refresh_before };
        let refresh_at = self.provide(&job, placed).await?;
        // A Secret of an earlier name goes only once its successor is in place.
        if refresh_at.is_some() {
            self.release(watches.outputs_of(&self.owner.key).into_iter().filter(|key| *key != output)).await?;
        }
        Ok(refresh_at)
    }

    async fn provide(&mut self, job: &Job<'_>, placed: Option<Token>) -> Result<Option<Millis>, Problem> {
        let known = |token: &Token| token.known(&job.inputs, job.refresh_before);
        let unsaved = self.memory.unsaved.take();
        let plan = plan(placed.as_ref().map(known), unsaved.as_deref().map(known), schedule::now());
        let is_repair = self.memory.placed.is_some_and(|life| placed.as_ref().is_none_or(|token| token.life != life));
        let token = match (plan, placed, unsaved) {
            (Plan::Keep, Some(placed), _) => return self.write(job, &placed).await,
            (Plan::Save, _, Some(unsaved)) => *unsaved,
            (plan, placed, _) => match self.issue(job, plan == Plan::Issue(Cause::Due), is_repair).await {
                Ok(token) => {
                    let (object, expires_at) = (&self.owner.key, schedule::timestamp(token.life.expires));
                    tracing::info!(%object, ?plan, %expires_at, "issued a token");
                    token
                }
                Err(problem) => {
                    // The rest of the Secret is still kept right, but the issuer's problem is the one to report.
                    if let Some(placed) = placed.filter(|token| known(token).current && !is_repair) {
                        let _ = self.write(job, &placed).await;
                    }
                    return Err(problem);
                }
            },
        };
        let written = self.write(job, &token).await;
        match written {
            Ok(Some(_)) if is_repair => self.controller.outputs.fights.repaired(job.output),
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => self.memory.unsaved = Some(Box::new(token)),
        }
        written
    }

    async fn issue(&mut self, job: &Job<'_>, is_routine: bool, is_repair: bool) -> Result<Token, Problem> {
        secret::plan(&Token::placeholder().wanted(&self.owner, job.spec), job.secret)?;
        if is_repair {
            self.controller.outputs.fights.check("Secret", job.output)?;
        }
        self.memory.check_turn()?;
        if !is_routine {
            self.confirm().await?;
        }
        match self.controller.issuers.issue(&job.order, job.credentials, &mut self.memory.learned).await {
            Ok((value, life)) => Ok(Token::new(value, life, &job.inputs)),
            Err(problem) => Err(self.memory.issuer_failed(problem, self.expires)),
        }
    }

    /// Makes the Secret hold `token`, and returns as [`Self::serve`] does.
    async fn write(&mut self, job: &Job<'_>, token: &Token) -> Result<Option<Millis>, Problem> {
        let Controller { process, outputs, watches, .. } = self.controller;
        let refresh_at = token.known(&job.inputs, job.refresh_before).refresh_at;
        // Noted first, since the write may land without a reply and the watch may be late.
        watches.set_owner(job.output, Some(self.owner.key.clone()));
        match outputs.ensure(&process.client, &token.wanted(&self.owner, job.spec), job.secret).await {
            Ok(Written::NamespaceTerminating) => Ok(None),
            Ok(_) => {
                (self.memory.placed, self.expires) = (Some(token.life), Some(token.life.expires));
                Ok(Some(refresh_at))
            }
            // A fight over a label must not delay the refresh.
            Err(problem @ Problem { remedy: Remedy::RetryIn(wait), .. }) => {
                Err(problem.with_remedy(Remedy::RetryIn(wait.min(schedule::until(refresh_at, schedule::now())))))
            }
            Err(problem) => Err(problem),
        }
    }

    async fn finalize(&mut self) -> Result<(), Problem> {
        let mut outputs = BTreeSet::from_iter(self.controller.watches.outputs_of(&self.owner.key));
        outputs.extend(self.object.spec.as_ref().map(|spec| spec.output(&self.owner.key)));
        self.release(outputs).await?;
        finalizer::remove(&self.controller.process.client, &*self.object, &[FINALIZER]).await.map(drop)
    }

    /// Cleans up those of `secrets` that bear this owner's mark, unless they now hold its credentials.
    async fn release(&mut self, secrets: impl IntoIterator<Item = Key>) -> Result<(), Problem> {
        let Controller { process: Process { client, .. }, outputs, watches, .. } = self.controller;
        let input = self.object.spec.as_ref().map(|spec| spec.input(&self.owner.key));
        for key in secrets.into_iter().filter(|key| Some(key) != input.as_ref() && key.check().is_ok()) {
            self.confirm().await?;
            match secret::get(client, &key).await? {
                Some(secret) => drop(outputs.release(client, &self.owner, &secret).await?),
                None => outputs.forget(&key),
            }
            if watches.outputs_of(&self.owner.key).contains(&key) {
                watches.set_owner(&key, None);
            }
        }
        Ok(())
    }

    /// Makes sure that the cache is not behind. A late watch could otherwise have a pass bring back
    /// the Secret of a deleted ManagedToken, or delete the one that a newer spec names.
    async fn confirm(&mut self) -> Result<(), Problem> {
        if self.confirmed {
            return Ok(());
        }
        let key = self.owner.key.clone();
        let api = Api::<Observed>::namespaced(self.controller.process.client.clone(), &key.namespace);
        let live = api.get(&key.name).await;
        let live = live.map_err(|error| Problem::kube_write(format_args!("read {KIND} {key}"), &error))?;
        let is_same = live.metadata.resource_version == self.object.metadata.resource_version;
        self.take_in(Some(live));
        if is_same { Ok(()) } else { Err(Problem::stale(format_args!("{KIND} {key}"))) }
    }

    /// Goes on with what the API server returned, if anything.
    fn take_in(&mut self, live: Option<Observed>) {
        if let Some(live) = live.map(Observed::trimmed) {
            self.controller.watches.tokens.put(&live.metadata, live.clone());
            (self.object, self.confirmed) = (Arc::new(live), true);
        }
    }
}
