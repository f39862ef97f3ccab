//! What one look sees. Each list is fetched once, and a method gives `None` if the API server fails.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use crate::{Api, Object, api};

pub type Issuer = Arc<dyn Fn(&str) -> Option<bool> + Send + Sync>;

pub struct View<'a> {
    api: &'a Api,
    issuers: Vec<Issuer>,
    lists: HashMap<String, Arc<[Value]>>,
}

impl<'a> View<'a> {
    pub fn new(api: &'a Api, issuers: Vec<Issuer>) -> Self {
        Self { api, issuers, lists: HashMap::new() }
    }

    async fn fetch(&mut self, path: String) -> Option<Arc<[Value]>> {
        if !self.lists.contains_key(&path) {
            let reply = self.api.raw(http::Method::GET, &path).timeout(crate::wait::PATIENCE).send().await.ok()?;
            let items = match reply.status().as_u16() {
                200 => serde_json::from_value(reply.json::<Value>().await.ok()?["items"].take()).ok()?,
                404 => Arc::default(),
                _ => return None,
            };
            self.lists.insert(path.clone(), items);
        }
        self.lists.get(&path).cloned()
    }

    /// The objects of a kind in a namespace, or in all if that is empty.
    pub async fn list(&mut self, kind: &str, namespace: &str) -> Option<Arc<[Value]>> {
        self.fetch(api::path(kind, namespace, "")).await
    }

    /// The Secrets of one name in a namespace, or in all if that is empty.
    pub async fn secrets_named(&mut self, namespace: &str, name: &str) -> Option<Arc<[Value]>> {
        self.fetch(format!("{}?fieldSelector=metadata.name={name}", api::path("Secret", namespace, ""))).await
    }

    /// The Secrets of a namespace that a controller has marked.
    pub async fn marked(&mut self, namespace: &str) -> Option<Arc<[Value]>> {
        self.fetch(format!("{}?labelSelector=quintet.dev/owner-kind", api::path("Secret", namespace, ""))).await
    }

    /// A Secret, or null. The marked ones come in one list, so that hundreds of outputs take one request.
    pub async fn secret(&mut self, namespace: &str, name: &str) -> Option<Value> {
        match self.marked(namespace).await?.iter().find(|secret| secret.name() == name) {
            Some(secret) => Some(secret.clone()),
            None => Some(self.secrets_named(namespace, name).await?.first().cloned().unwrap_or_default()),
        }
    }

    /// Whether its issuer holds a token to be good, if a double issued it.
    pub fn is_good(&self, token: &str) -> Option<bool> {
        self.issuers.iter().find_map(|issuer| issuer(token))
    }
}

/// What is wrong with one resource's outputs.
#[derive(Default)]
pub struct Faults {
    /// Outputs that are absent or expired.
    pub unusable: Vec<String>,
    /// Outputs that differ from what the inputs imply.
    pub stale: Vec<String>,
}

impl Faults {
    /// While a status is behind its spec, that stands for all staleness. It names the generation, so a
    /// controller that keeps up with a stream of edits is not taken for one that is stuck.
    pub fn of(mut self, resource: &Value) -> Vec<String> {
        let observed = &ready(resource)["observedGeneration"];
        if *observed != resource["metadata"]["generation"] {
            self.stale = vec![format!("its status has stayed at generation {observed}")];
        }
        [self.unusable, self.stale].concat()
    }

    /// Notes each entry of `wanted` that the Secret lacks among its `labels` or `annotations`.
    pub fn compare(&mut self, secret: &Value, field: &str, wanted: &Value) {
        for (key, _) in entries(wanted).filter(|(key, value)| secret["metadata"][field][key] != **value) {
            self.stale.push(format!("{} has other {field} than it asks for, at {key}", place(secret)));
        }
    }
}

/// The `Ready` condition of whatever generation, which is what `kubectl get` shows.
pub fn ready(resource: &Value) -> &Value {
    resource.items("/status/conditions").iter().find(|it| it["type"] == "Ready").unwrap_or(&Value::Null)
}

pub fn is_going(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn place(secret: &Value) -> String {
    format!("Secret {}/{}", secret.namespace(), secret.name())
}

pub fn annotation<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"]["annotations"][name].text("")
}

pub fn has_passed(time: &str) -> bool {
    time.parse::<Timestamp>().is_ok_and(|time| time < Timestamp::now())
}

pub fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// Whether a ServiceAccount names a Secret under `list`.
pub fn refers(account: &Value, list: &str, secret: &str) -> bool {
    account[list].items("").iter().any(|reference| reference["name"] == secret)
}
