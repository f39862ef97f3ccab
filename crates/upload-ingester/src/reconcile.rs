//! One pass over one RemoteSecret: take in its uploads, read its data, deliver that, report.
//!
//! The order of writes is what makes a crash harmless. Finalizers come before stored data, the
//! receipt before an upload's deletion, and a place's entry in the status before anything is put there.

use common::secret::Data;
use common::{Key, Outcome, Problem, Remedy, finalizer, problem};
use kube::{Api, Resource};

use crate::api::{RemoteSecret, Status};
use crate::context::Context;
use crate::inputs::Kind;
use crate::status::Report;
use crate::{audit, delivery, finalize, names, status, upload, watches};

/// What a pass has learned so far.
pub struct Pass<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
    /// The RemoteSecret as last read or written.
    pub resource: Option<RemoteSecret>,
    /// What the store holds, if an upload has already found that out.
    pub data: Option<Result<Option<Data>, Problem>>,
}

pub async fn reconcile(context: &Context, key: Key) -> Outcome {
    // The end of each list asks for the pass again.
    if !context.uploads.covers(&key.namespace) || !context.identities.covers(&key.namespace) {
        return Ok(None);
    }
    context.inputs.begin(&key);
    let mut pass = Pass { context, key: &key, resource: None, data: None };
    let result = pass.run().await;
    if context.inputs.end(&key) {
        context.queue.add(key.clone());
    }
    if pass.resource.is_none() && context.resources.get(&key).is_none() {
        context.inputs.forget(&key);
        context.process.metrics.forget(&key);
    } else {
        context.process.metrics.record(&key, result.as_ref().err());
        context.queue.add_after(key.clone(), context.resync.mul_f64(1.0 - fastrand::f64() / 10.0));
    }
    result.map(|()| None)
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<(), Problem> {
        let uploads = upload::pending(self.context, self.key);
        if let Err(problem) = self.load(!uploads.is_empty()).await {
            upload::hold(self, &uploads, upload::Stage::Find, &problem).await;
            return Err(problem);
        }
        if self.resource.as_ref().is_some_and(|resource| resource.metadata.deletion_timestamp.is_some()) {
            let finalized = finalize::finalize(self).await;
            let message = format!("RemoteSecret {} is being deleted; the upload waits until it is gone", self.key);
            upload::hold(self, &uploads, upload::Stage::Find, &Problem::await_edit("Terminating", message)).await;
            return finalized;
        }
        let ingested = upload::ingest(self, &uploads).await;
        if self.resource.is_none() || ingested.as_ref().is_err_and(Problem::is_stale) {
            return ingested;
        }
        let mut report = self.deliver().await?;
        report.problems.extend(ingested.err());
        self.conclude(report).await
    }

    /// Finds the RemoteSecret and, unless it is being deleted, puts the finalizers on it.
    async fn load(&mut self, has_uploads: bool) -> Result<(), Problem> {
        match self.context.resources.get(self.key).as_deref() {
            // Deleting data on the word of a cache could hit a successor of the same name.
            Some(Some(cached)) if cached.metadata.deletion_timestamp.is_some() => self.fetch().await?,
            Some(Some(cached)) => self.hold(cached.clone()),
            Some(None) => {
                let message = format!("RemoteSecret {} does not fit its schema; correct it, or recreate it", self.key);
                return Err(Problem::await_edit("InvalidSpec", message));
            }
            None if has_uploads => self.fetch().await?,
            None => {}
        }
        if let Some(resource) = self.resource.as_ref().filter(|it| it.metadata.deletion_timestamp.is_none()) {
            let finalizers = [names::STORAGE_FINALIZER, names::TARGETS_FINALIZER];
            if let Some(changed) = finalizer::add(&self.context.process.client, resource, &finalizers).await? {
                self.remember(changed);
            }
        }
        Ok(())
    }

    async fn fetch(&mut self) -> Result<(), Problem> {
        match self.api().get(&self.key.name).await {
            Ok(resource) => self.remember(resource),
            Err(error) if problem::is_not_found(&error) => {}
            Err(error) => return Err(Problem::kube(format_args!("read RemoteSecret {}", self.key), &error)),
        }
        Ok(())
    }

    /// Reads the data and delivers it. Without usable data nothing is touched, not even a removed target.
    async fn deliver(&mut self) -> Result<Report, Problem> {
        let data = match self.data.take() {
            Some(data) => data,
            None => self.context.store.read(self.key).await.map(|stored| stored.data),
        };
        let resource = self.existing()?;
        let mut report = Report::of_data(resource, &data);
        if let (true, Ok(Some(data))) = (report.has_data(), &data) {
            let mut plan = delivery::plan(self.context, resource);
            if plan.has_new_places {
                self.write_status(Status { targets: plan.entries(), ..self.status() }).await?;
            }
            delivery::deliver(self.context, self.existing()?, &mut plan, data).await;
            report.add_delivery(&plan);
        }
        Ok(report)
    }

    /// Writes the status, and turns the pass's problems into its outcome.
    pub async fn conclude(&mut self, report: Report) -> Result<(), Problem> {
        if let Some(stale) = report.problems.iter().find(|problem| problem.is_stale()) {
            return Err(stale.clone());
        }
        let resource = self.existing()?;
        let (new, is_change) = status::conclude(resource, &report);
        let reference = resource.object_ref(&());
        self.write_status(new).await?;
        if is_change {
            common::event::publish(&self.context.process, reference, report.ready()).await;
            if let Some(problem) = report.problems.first() {
                audit::failed(self.key, "reconcile", format_args!("RemoteSecret {}", self.key), [], problem);
            }
        }
        for problem in &report.problems {
            if let Remedy::RetryIn(wait) = problem.remedy {
                self.context.queue.add_after(self.key.clone(), wait);
            }
        }
        let backs_off = |problem: &&Problem| matches!(problem.remedy, Remedy::Retry | Remedy::RetryAfter(_));
        report.problems.iter().find(backs_off).or(report.problems.first()).cloned().map_or(Ok(()), Err)
    }

    /// Writes `status` unless it is already there.
    pub async fn write_status(&mut self, status: Status) -> Result<(), Problem> {
        let resource = self.existing()?;
        if resource.status.as_ref() != Some(&status) {
            let written = common::status::write(&self.context.process.client, resource, &status).await?;
            self.remember(written);
        }
        Ok(())
    }

    pub fn status(&self) -> Status {
        self.resource.as_ref().and_then(|resource| resource.status.clone()).unwrap_or_default()
    }

    pub fn existing(&self) -> Result<&RemoteSecret, Problem> {
        self.resource.as_ref().ok_or_else(|| Problem::stale(format_args!("RemoteSecret {}", self.key)))
    }

    pub fn api(&self) -> Api<RemoteSecret> {
        Api::namespaced(self.context.process.client.clone(), &self.key.namespace)
    }

    /// Takes in the RemoteSecret as the API server just gave it.
    pub fn remember(&mut self, resource: RemoteSecret) {
        let resource = watches::slim(resource);
        self.context.resources.put(&resource.metadata, Some(resource.clone()));
        self.hold(resource);
    }

    fn hold(&mut self, resource: RemoteSecret) {
        self.context.inputs.saw(self.key, Kind::RemoteSecret, &resource.metadata);
        self.resource = Some(resource);
    }
}
