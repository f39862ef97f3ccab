//! The judge of "Ready is true". It shares no code with the controllers: it reads what a user can read,
//! and asks the doubles about the tokens that they issued.

mod rule;
mod token;
mod upload;
mod view;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};

use self::view::{Issuer, View};
use crate::{Api, Controller, Launch, Object, lock, wait};

/// How long the promise lets a resource be wrong before it says so.
pub const ALLOWED: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_secs(10);

/// Judges the resources of one [`crate::World`] whose controller is running.
pub struct Judge {
    api: Api,
    /// The start of the names of the world's namespaces. Empty if it has the cluster to itself.
    prefix: String,
    controllers: Arc<Mutex<Vec<Controller>>>,
    issuers: Mutex<Vec<Issuer>>,
    /// What the last look found, and since when.
    standing: Mutex<BTreeMap<String, Instant>>,
    longest: Mutex<(Duration, String)>,
    /// Held during each look of [`Judge::keep_looking`], and during a pause.
    turn: AsyncMutex<()>,
}

impl Judge {
    pub(crate) fn new(api: Api, prefix: &str, controllers: Arc<Mutex<Vec<Controller>>>) -> Arc<Self> {
        let (issuers, standing, longest, turn) = Default::default();
        Arc::new(Self { api, prefix: prefix.to_owned(), controllers, issuers, standing, longest, turn })
    }

    /// Looks every few seconds, for as long as the world lasts.
    pub fn keep_looking(self: &Arc<Self>) {
        let judge = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(INTERVAL).await;
                let Some(judge) = judge.upgrade() else { return };
                let _turn = judge.turn.lock().await;
                judge.look().await;
            }
        });
    }

    /// Holds back the regular looks until the guard is dropped. The API server's metrics count their requests too.
    pub async fn pause(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// Adds an issuer, which says whether a token is still good, or `None` if it is not one of its own.
    pub fn ask(&self, issuer: impl Fn(&str) -> Option<bool> + Send + Sync + 'static) {
        lock(&self.issuers).push(Arc::new(issuer));
    }

    /// One line for each thing that is wrong behind a `Ready`. `None` if the API server does not answer.
    pub async fn look(&self) -> Option<Vec<String>> {
        let mut view = View::new(&self.api, lock(&self.issuers).clone());
        let (controllers, mut found) = (lock(&self.controllers).clone(), BTreeMap::new());
        for controller in controllers.iter().filter(|controller| controller.is_at_work()) {
            let launch = controller.launch();
            let kind = match controller.name() {
                "token-refresher" => "ManagedToken",
                "upload-ingester" => "RemoteSecret",
                "pullsecret-merger" if flag(launch, "target-secret").is_empty() => "ImagePullSecret",
                _ => continue,
            };
            let mut scopes = flag(launch, "watch-namespace");
            scopes.extend(scopes.is_empty().then(String::new));
            for scope in scopes {
                for resource in view.list(kind, &scope).await?.iter().filter(|it| self.claims_to_be_ready(it)) {
                    let faults = match kind {
                        "ManagedToken" => token::faults(&mut view, resource).await?,
                        "RemoteSecret" => upload::faults(&mut view, resource, store(launch)).await?,
                        _ => rule::faults(&mut view, resource).await?,
                    };
                    let name = format!("{kind} {}/{}", resource.namespace(), resource.name());
                    let lines = faults.of(resource).into_iter().map(|fault| format!("{name} is Ready, but {fault}"));
                    found.extend(lines.map(|line| (line, Instant::now())));
                }
            }
        }
        let (mut standing, mut longest) = (lock(&self.standing), lock(&self.longest));
        for (line, since) in &mut found {
            *since = standing.get(line).copied().unwrap_or(*since);
            if since.elapsed() > longest.0 {
                *longest = (since.elapsed(), line.clone());
            }
        }
        *standing = found;
        Some(standing.keys().cloned().collect())
    }

    fn claims_to_be_ready(&self, resource: &Value) -> bool {
        let is_ours = resource.namespace().is_empty() || resource.namespace().starts_with(&self.prefix);
        is_ours && view::ready(resource)["status"] == "True" && !view::is_going(resource)
    }

    /// The longest that one finding has stood, and that finding.
    pub fn longest(&self) -> (Duration, String) {
        lock(&self.longest).clone()
    }

    /// Panics if a finding has outlasted the promise, or if no look within `grace` both succeeds and finds nothing.
    pub async fn check(&self, grace: Duration) {
        wait::poll("every Ready to be true", grace, async || match self.look().await {
            Some(found) if found.is_empty() => Ok(()),
            Some(found) => Err(format!(":\n  {}", found.join("\n  "))),
            None => Err(": the API server did not answer the judge".to_owned()),
        })
        .await;
        let (time, finding) = self.longest();
        assert!(time <= ALLOWED, "for {time:.0?}, {finding}");
    }
}

/// The values of a flag, from the arguments or else the environment.
fn flag(launch: &Launch, name: &str) -> Vec<String> {
    let (prefix, variable) = (format!("--{name}="), format!("QUINTET_{}", name.to_uppercase().replace('-', "_")));
    let mut values: Vec<_> = launch.args.iter().filter_map(|arg| arg.strip_prefix(&prefix)).collect();
    values.extend(launch.env.get(&variable).filter(|_| values.is_empty()).map(String::as_str));
    values.iter().flat_map(|value| value.split(',')).map(str::to_owned).collect()
}

/// The namespace that holds upload-ingester's data, if that is in Secrets.
fn store(launch: &Launch) -> Option<&str> {
    let in_secrets = flag(launch, "store").iter().all(|store| store == "kubernetes");
    launch.pod.as_ref().filter(|_| in_secrets).map(|pod| pod.namespace.as_str())
}
