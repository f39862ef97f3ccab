//! What the controller's passes are given in a preview: real reads, and writes that only the caches see.

use std::cell::RefCell;

use common::k8s::watch::Change;
use common::secret::{self, Desired, Step, Written};
use common::{Key, Problem};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::releases::Release;
use crate::args::Args;
use crate::controller::copy::Secrets;
use crate::controller::observe;
use crate::controller::sources::Inputs;
use crate::model::cluster::Cluster;
use crate::model::copy_index::Known;
use crate::model::docker::{self, Config, Entry, RegistryChanges, SECRET_KEY};
use crate::model::login_check::{Comparison, Trial};
use crate::model::resolution::TokenRequest;
use crate::model::state::Reading;

/// The inputs of the pass over one rule.
pub struct DryRunInputs<'a> {
    pub client: &'a Client,
    pub cluster: &'a Cluster,
    pub release: &'a Release,
    /// The Secrets in the files, which count as applied.
    pub given: &'a [Secret],
    /// What the preview had to assume.
    pub notes: RefCell<Vec<String>>,
    /// The first read that failed. The controller may be allowed it where the caller is not.
    pub failed_read: RefCell<Option<Problem>>,
}

impl Inputs for DryRunInputs<'_> {
    fn args(&self) -> &Args {
        &self.release.args
    }

    fn own_namespace(&self) -> &str {
        &self.release.namespace
    }

    fn client(&self) -> &Client {
        self.client
    }

    fn cluster(&self) -> &Cluster {
        self.cluster
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn read_secret(&self, key: &Key) -> Result<Option<Secret>, Problem> {
        if let Some(given) = self.given.iter().rfind(|secret| Key::of(&secret.metadata) == *key) {
            return Ok(Some(given.clone()));
        }
        secret::get(self.client, key).await.inspect_err(|problem| {
            self.failed_read.borrow_mut().get_or_insert(problem.clone());
        })
    }

    async fn check_pod_policy(&self) -> Result<(), Problem> {
        observe::pod_policy(self.client, self.args().pod_policy.as_deref()).await
    }

    async fn try_logins(&self, trial: &Trial, _: Instant) -> Result<Comparison, Problem> {
        let note = format!("the controller tries the new login at {} first, and this does not", trial.host.as_str());
        let mut notes = self.notes.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
        Ok(Comparison::Unknown)
    }

    async fn renew_token(&self, source: &Key, request: TokenRequest) -> Reading {
        self.notes.borrow_mut().push(format!("Secret {source} needs a new ECR token, which this takes to be granted"));
        let mut config = Config::default();
        if let Ok(stand_in) = Entry::parse(r#"{"username":"AWS","password":"yet to be issued"}"#) {
            config.entries.insert(request.login.registry, stand_in);
        }
        Reading::Good(config, None)
    }
}

/// One Secret, as the passes over it would leave it.
pub struct DryRunSecret<'a> {
    cluster: &'a Cluster,
    current: RefCell<Option<Secret>>,
    /// How the last delivery changed the logins of a Secret that was there.
    pub registry_changes: RefCell<RegistryChanges>,
}

impl<'a> DryRunSecret<'a> {
    pub async fn read(client: &Client, cluster: &'a Cluster, key: &Key) -> Result<Self, Problem> {
        let found = match cluster.copies.look_up(key) {
            Known::Absent => None,
            Known::Present(copy) => Some(*copy),
            Known::Unknown => secret::get(client, key).await?,
        };
        Ok(Self { cluster, current: RefCell::new(found), registry_changes: RefCell::default() })
    }

    /// Does to the Secret what the API server would, and tells the copy index as its watch would.
    fn carry_out(&self, key: &Key, step: &Step) -> Written {
        if *step == Step::Nothing {
            return Written::Unchanged;
        }
        let copies = &self.cluster.copies;
        let next_version = Some((copies.version(key).unwrap_or_default() + 1).to_string());
        let before = self.current.take();
        let Some(mut after) = step.applied_to(before.as_ref()) else {
            let mut deleted = before.unwrap_or_default();
            deleted.metadata.resource_version = next_version;
            copies.apply(None, Change::Deleted(deleted), |_| {});
            return Written::Deleted;
        };
        after.metadata.resource_version = next_version;
        copies.apply(None, Change::Applied(after.clone()), |_| {});
        self.current.replace(Some(after.clone()));
        Written::Saved(Box::new(after))
    }
}

impl Secrets for DryRunSecret<'_> {
    async fn read(&self, _: &Key) -> Result<Option<Secret>, Problem> {
        Ok(self.current.borrow().clone())
    }

    async fn deliver(&self, desired: &Desired, step: Step) -> Result<Written, Problem> {
        if let Some(found) = &*self.current.borrow()
            && step != Step::Nothing
        {
            let old = docker::entries_in(secret::value(found, SECRET_KEY).unwrap_or_default());
            let new = desired.data.get(SECRET_KEY).map(|json| docker::entries_in(json)).unwrap_or_default();
            self.registry_changes.replace(RegistryChanges::between(&old, &new));
        }
        Ok(self.carry_out(&desired.key, &step))
    }

    async fn release(&self, key: &Key, step: Step) -> Result<Written, Problem> {
        Ok(self.carry_out(key, &step))
    }
}
