//! Keeping the `caBundle` of webhook configurations current.
//!
//! A missing CA is added at once. A surplus one is removed only after a while, because it may be the
//! next CA, which another replica has put there ahead of its first leaf.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use common::secret::Fights;
use common::{Key, Problem, Process, problem};
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{GetParams, Patch, PatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cert::{self, Cert};

const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub is_mutating: bool,
    pub name: String,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().split_once('/') {
            Some((kind @ ("validating" | "mutating"), name)) => {
                Ok(Self { is_mutating: kind == "mutating", name: common::key::name(name)? })
            }
            _ => Err(format!("{} is neither validating/NAME nor mutating/NAME", common::text::quoted(text))),
        }
    }

    fn kind(&self) -> &'static str {
        if self.is_mutating { "MutatingWebhookConfiguration" } else { "ValidatingWebhookConfiguration" }
    }

    fn requests(&self) -> Request {
        Request::new(format!("/apis/admissionregistration.k8s.io/v1/{}s", self.kind().to_lowercase()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name)
    }
}

/// The fields that both kinds share and that matter here.
#[derive(Deserialize)]
struct Configuration {
    metadata: ObjectMeta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientConfig {
    ca_bundle: Option<ByteString>,
}

#[derive(Default)]
struct State {
    surplus_since: Option<Instant>,
    /// What was last written. Having to write that again is a repair.
    written: Vec<Cert>,
    fights: Fights,
}

pub struct Injector(BTreeMap<Target, State>);

impl Injector {
    pub fn new(targets: &BTreeSet<Target>) -> Self {
        Self(targets.iter().map(|target| (target.clone(), State::default())).collect())
    }

    /// Makes every webhook trust `trust`. One that fails does not hold up the others.
    pub async fn inject(&mut self, process: &Process, trust: &[Cert]) -> Vec<Problem> {
        let each = self.0.iter_mut().map(|(target, state)| state.inject(process, target, trust));
        futures::future::join_all(each).await.into_iter().filter_map(Result::err).collect()
    }

    /// How long until a surplus CA is to be removed.
    pub fn next(&self) -> Option<Duration> {
        self.0.values().filter_map(|state| state.surplus_since).map(|since| GRACE.saturating_sub(since.elapsed())).min()
    }
}

impl State {
    async fn inject(&mut self, process: &Process, target: &Target, trust: &[Cert]) -> Result<(), Problem> {
        let surplus_since = self.surplus_since.take();
        let configuration = read(process, target).await?;
        let bundle = |webhook: &Webhook| cert::parse_all(&webhook.client_config.ca_bundle.as_ref()?.0).ok();
        let bundles: Vec<_> =
            configuration.webhooks.iter().map(|webhook| bundle(webhook).unwrap_or_default()).collect();
        if bundles.iter().all(|bundle| trust.iter().all(|ca| bundle.contains(ca))) {
            if bundles.iter().flatten().all(|ca| trust.contains(ca)) {
                return Ok(());
            }
            if surplus_since.is_none_or(|since| since.elapsed() < GRACE) {
                self.surplus_since = surplus_since.or_else(|| Some(Instant::now()));
                return Ok(());
            }
        }
        let (key, is_repair) = (Key::new("", &target.name), self.written == trust);
        if is_repair {
            self.fights.check(target.kind(), &key)?;
        }
        write(process, target, &configuration, trust).await?;
        if is_repair {
            self.fights.repaired(&key);
        }
        self.written = trust.to_vec();
        tracing::info!(cas = trust.len(), "set the caBundle of {target}");
        Ok(())
    }
}

async fn read(process: &Process, target: &Target) -> Result<Configuration, Problem> {
    let request = target.requests().get(&target.name, &GetParams::default());
    let reply = async { process.client.request(request.map_err(kube::Error::BuildRequest)?).await };
    reply.await.map_err(|error| {
        if problem::is_not_found(&error) {
            return Problem::await_edit(ABSENT, format!("{target} does not exist; create it, or correct --inject-ca"));
        }
        Problem::kube(format_args!("read {target}"), &error)
    })
}

/// The reason for a configuration that does not exist, and so has no calls that could fail.
pub const ABSENT: &str = "WebhookMissing";

async fn write(process: &Process, target: &Target, read: &Configuration, trust: &[Cert]) -> Result<(), Problem> {
    let bundle = ByteString(cert::to_pem(trust));
    let edit = |webhook: &Webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}});
    let patch = json!({
        "metadata": {"resourceVersion": read.metadata.resource_version},
        "webhooks": read.webhooks.iter().map(edit).collect::<Value>(),
    });
    let params = PatchParams { field_manager: Some("quintet".to_owned()), ..PatchParams::default() };
    let request = target.requests().patch(&target.name, &params, &Patch::Strategic(patch));
    let reply = async { process.client.request::<Configuration>(request.map_err(kube::Error::BuildRequest)?).await };
    reply.await.map(drop).map_err(|error| Problem::kube_write(format_args!("update {target}"), &error))
}
