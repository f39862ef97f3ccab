//! A Kubernetes client on plain JSON, so that tests see what users see and share no code with a controller.
//!
//! Objects are named by kind, namespace and name. The namespace is ignored for a cluster-scoped kind.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wait::{self, PATIENCE};

/// Each kind's API version, and whether it is namespaced.
const KINDS: &[(&str, bool, &[&str])] = &[
    ("v1", true, &["Secret", "ConfigMap", "ServiceAccount", "Pod", "Service", "Event", "ResourceQuota"]),
    ("v1", false, &["Namespace"]),
    ("apps/v1", true, &["Deployment", "ReplicaSet"]),
    ("coordination.k8s.io/v1", true, &["Lease"]),
    ("policy/v1", true, &["PodDisruptionBudget"]),
    ("networking.k8s.io/v1", true, &["NetworkPolicy"]),
    ("rbac.authorization.k8s.io/v1", true, &["Role", "RoleBinding"]),
    ("rbac.authorization.k8s.io/v1", false, &["ClusterRole", "ClusterRoleBinding"]),
    ("authorization.k8s.io/v1", false, &["SubjectAccessReview"]),
    ("apiextensions.k8s.io/v1", false, &["CustomResourceDefinition"]),
    ("admissionregistration.k8s.io/v1", false, &["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"]),
    ("admissionregistration.k8s.io/v1", false, &["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]),
    ("apiregistration.k8s.io/v1", false, &["APIService"]),
    ("admissionregistration.k8s.io/v1beta1", false, &["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"]),
    ("quintet.dev/v1alpha1", true, &["ManagedToken"]),
    ("quintet.dev/v1alpha1", false, &["TokenIssuer"]),
    ("appstudio.redhat.com/v1beta1", true, &["RemoteSecret"]),
    ("images.banzaicloud.io/v1alpha1", false, &["ImagePullSecret"]),
    ("monitoring.coreos.com/v1", true, &["ServiceMonitor", "PrometheusRule"]),
];

fn describe(kind: &str) -> (&'static str, bool) {
    let row = KINDS.iter().find(|(_, _, kinds)| kinds.contains(&kind));
    row.map(|&(version, namespaced, _)| (version, namespaced)).unwrap_or_else(|| panic!("add {kind:?} to KINDS"))
}

/// The path of an object, or of its collection if `name` is empty. An empty namespace means all.
pub fn path(kind: &str, namespace: &str, name: &str) -> String {
    let (version, namespaced) = describe(kind);
    let base = if version == "v1" { "api" } else { "apis" };
    let scope = if namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
    let plural = format!("{}s", kind.to_lowercase()).replace("policys", "policies");
    format!("/{base}/{version}{scope}/{plural}/{name}").trim_end_matches('/').to_owned()
}

/// Standard base64.
pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// The documents of a YAML text.
pub fn documents(yaml: &str) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_str(yaml).map(|document| Value::deserialize(document).unwrap());
    documents.filter(|document| !document.is_null()).collect()
}

/// An Opaque Secret, to adjust and pass to [`Api::apply`] or [`Api::create`].
pub fn secret<V: AsRef<[u8]>>(namespace: &str, name: &str, data: &[(&str, V)]) -> Value {
    let data: BTreeMap<_, _> = data.iter().map(|(key, value)| (key, encode(value))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

/// An object as a backup tool restores it: without its UID, owner references and status.
pub fn backed_up(mut object: Value) -> Value {
    let kept = ["namespace", "name", "labels", "annotations", "finalizers"];
    object["metadata"].as_object_mut().unwrap().retain(|field, _| kept.contains(&field.as_str()));
    object.as_object_mut().unwrap().remove("status");
    object
}

/// Readers for the parts of an object that tests look at most.
pub trait Object {
    /// The string at a JSON pointer, or `""`.
    fn text(&self, pointer: &str) -> &str;
    /// The items of the array at a JSON pointer, if there is one.
    fn items(&self, pointer: &str) -> &[Value];
    /// A Secret's decoded values.
    fn data(&self) -> BTreeMap<String, Vec<u8>>;
    /// One of a Secret's values, as text.
    fn value(&self, key: &str) -> Option<String>;
    /// A condition that describes the current generation, or null.
    fn condition(&self, type_: &str) -> &Value;
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }
    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }
}

impl Object for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn data(&self) -> BTreeMap<String, Vec<u8>> {
        let data = self["data"].as_object().into_iter().flatten();
        data.map(|(key, value)| (key.clone(), STANDARD.decode(value.as_str().unwrap_or_default()).unwrap())).collect()
    }

    fn value(&self, key: &str) -> Option<String> {
        self.data().remove(key).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn condition(&self, type_: &str) -> &Value {
        let current = |condition: &&Value| condition["observedGeneration"] == self["metadata"]["generation"];
        let mut conditions = self.items("/status/conditions").iter().filter(current);
        conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }
}

/// The API server's refusal.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

/// A client with one identity. Methods without `try_` fail the test if the server refuses.
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Api {
    pub fn new(url: &str, ca: &str, token: &str) -> Self {
        Self { http: crate::pki::client(ca), url: url.to_owned(), token: token.to_owned() }
    }

    /// A request with this identity, for what the other methods do not cover.
    pub fn raw(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// The value of one series in the API server's own metrics.
    pub async fn metric(&self, series: &str) -> f64 {
        let metrics = self.raw(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("the API server has no series {series}")).parse().unwrap()
    }

    pub async fn is_up(&self) -> bool {
        self.raw(Method::GET, "/readyz").timeout(PATIENCE).send().await.is_ok_and(|reply| reply.status().is_success())
    }

    /// Sends a body of the media type `application/<format>`, or none if it is null.
    pub async fn try_send(&self, method: Method, path: &str, format: &str, body: &Value) -> Result<Value, Refusal> {
        let mut request = self.raw(method, path).timeout(PATIENCE);
        if !body.is_null() {
            request = request.header("content-type", format!("application/{format}")).body(body.to_string());
        }
        let reply = request.send().await.unwrap_or_else(|error| panic!("no answer for {path}: {error:?}"));
        let status = reply.status();
        let body: Value = serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        Err(Refusal { code: status.as_u16(), message: format!("{path}: {}", body.text("/message")) })
    }

    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        match self.try_send(Method::GET, &path(kind, namespace, name), "", &Value::Null).await {
            Err(Refusal { code: 404, .. }) => None,
            result => Some(result.unwrap()),
        }
    }

    /// All objects of a kind in a namespace, or in all if that is empty. None if the kind is unknown.
    pub async fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let mut items = self.get(kind, namespace, "").await.unwrap_or_default().items("/items").to_vec();
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (describe(kind).0.into(), kind.into());
        }
        items
    }

    pub async fn try_create(&self, object: &Value) -> Result<Value, Refusal> {
        let path = path(object.text("/kind"), object.namespace(), "");
        self.try_send(Method::POST, &path, "json", &with_version(object)).await
    }

    /// Creates an object. Here and in [`Api::apply`], `apiVersion` may be left out.
    pub async fn create(&self, object: &Value) -> Value {
        self.try_create(object).await.unwrap()
    }

    pub async fn try_apply(&self, object: &Value) -> Result<Value, Refusal> {
        let path = path(object.text("/kind"), object.namespace(), object.name());
        let path = format!("{path}?fieldManager=test&force=true&fieldValidation=Strict");
        self.try_send(Method::PATCH, &path, "apply-patch+yaml", &with_version(object)).await
    }

    /// Creates or updates an object by server-side apply.
    pub async fn apply(&self, object: &Value) -> Value {
        self.try_apply(object).await.unwrap()
    }

    /// Applies each document of a YAML text. Namespaced ones go into `namespace` unless that is empty.
    pub async fn apply_yaml(&self, namespace: &str, yaml: &str) {
        for mut object in documents(yaml) {
            if !namespace.is_empty() && describe(object.text("/kind")).1 {
                object["metadata"]["namespace"] = namespace.into();
            }
            self.apply(&object).await;
        }
    }

    /// Sends a JSON merge patch. `name` may end in `/status`.
    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Value {
        self.try_send(Method::PATCH, &path(kind, namespace, name), "merge-patch+json", patch).await.unwrap()
    }

    /// Asks for a deletion, and does not wait for finalizers.
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) {
        self.try_send(Method::DELETE, &path(kind, namespace, name), "", &Value::Null).await.unwrap();
    }

    /// Waits until the object exists and `holds` for it. A failure shows the object as last seen.
    pub async fn wait(&self, kind: &str, namespace: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait::poll(&format!("{kind} {namespace}/{name}"), PATIENCE, async || {
            match self.get(kind, namespace, name).await {
                Some(object) if holds(&object) => Ok(object),
                Some(mut object) => {
                    object["metadata"]["managedFields"].take();
                    Err(format!(", which is {object}"))
                }
                None => Err(", which does not exist".to_owned()),
            }
        })
        .await
    }

    /// Waits until the object's `Ready` condition is true.
    pub async fn wait_ready(&self, kind: &str, namespace: &str, name: &str) -> Value {
        self.wait(kind, namespace, name, |object| object.condition("Ready")["status"] == "True").await
    }

    /// Waits until the object's `Ready` condition has this reason, and returns its message.
    pub async fn wait_reason(&self, kind: &str, namespace: &str, name: &str, reason: &str) -> String {
        let object = self.wait(kind, namespace, name, |object| object.condition("Ready")["reason"] == reason).await;
        object.condition("Ready").text("/message").to_owned()
    }

    pub async fn wait_gone(&self, kind: &str, namespace: &str, name: &str) {
        let what = format!("{kind} {namespace}/{name} to go");
        wait::until(&what, async || self.get(kind, namespace, name).await.is_none()).await;
    }

    /// The Events in a namespace about objects of this name.
    pub async fn events(&self, namespace: &str, name: &str) -> Vec<Value> {
        let events = self.list("Event", namespace).await.into_iter();
        events.filter(|event| event["involvedObject"]["name"] == name).collect()
    }

    /// Waits for an Event with this reason about an object of this name.
    pub async fn wait_event(&self, namespace: &str, name: &str, reason: &str) -> Value {
        wait::eventually(&format!("an Event {reason:?} about {namespace}/{name}"), async || {
            self.events(namespace, name).await.into_iter().find(|event| event["reason"] == reason)
        })
        .await
    }

    /// A token of a ServiceAccount, for the API server unless `audience` names another.
    pub async fn token(&self, namespace: &str, account: &str, audience: Option<&str>) -> String {
        let request = json!({"spec": {"expirationSeconds": 86400, "audiences": audience.as_slice()}});
        let path = path("ServiceAccount", namespace, &format!("{account}/token"));
        self.try_send(Method::POST, &path, "json", &request).await.unwrap().text("/status/token").to_owned()
    }

    /// Waits until the authorizer, which lags behind changes to roles, says `allowed` to `user` for
    /// these `resourceAttributes` of a SubjectAccessReview.
    pub async fn wait_access(&self, user: &str, attributes: &Value, allowed: bool) {
        let review = json!({"kind": "SubjectAccessReview", "spec": {"user": user, "resourceAttributes": attributes}});
        let what = format!("access of {user} to {attributes} to be {allowed}");
        wait::until(&what, async || self.create(&review).await["status"]["allowed"] == allowed).await;
    }
}

fn with_version(object: &Value) -> Value {
    let mut object = object.clone();
    if object["apiVersion"].is_null() {
        object["apiVersion"] = describe(object.text("/kind")).0.into();
    }
    object
}
