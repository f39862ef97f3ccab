//! The objects that are kept trusting `ca.crt`: how each is named, read and patched.

use std::fmt;

use k8s_openapi::ByteString;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cert::{self, Cert};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Validating,
    Mutating,
    Crd,
    ApiService,
    /// The one of `--trust-configmap`, which alone is created if absent.
    ConfigMap,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub kind: Kind,
    pub name: String,
}

/// The fields of any of these kinds that matter here. A CRD's schemas, which can be huge, are left out.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    metadata: Value,
    webhooks: Vec<Value>,
    spec: Spec,
    data: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    conversion: Value,
    service: Value,
    ca_bundle: Value,
    #[serde(rename = "insecureSkipTLSVerify")]
    skips_verification: bool,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (kind, name) = match text.trim().split_once('/') {
            Some(("validating", name)) => (Kind::Validating, name),
            Some(("mutating", name)) => (Kind::Mutating, name),
            Some(("crd", name)) => (Kind::Crd, name),
            Some(("apiservice", name)) => (Kind::ApiService, name),
            _ => {
                let text = common::text::quoted(text);
                return Err(format!("{text} is none of validating/NAME, mutating/NAME, crd/NAME and apiservice/NAME"));
            }
        };
        Ok(Self { kind, name: common::key::name(name)? })
    }

    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            Kind::Validating => "ValidatingWebhookConfiguration",
            Kind::Mutating => "MutatingWebhookConfiguration",
            Kind::Crd => "CustomResourceDefinition",
            Kind::ApiService => "APIService",
            Kind::ConfigMap => "ConfigMap",
        }
    }

    pub fn requests(&self, namespace: &str) -> Request {
        let group = match self.kind {
            Kind::Validating | Kind::Mutating => "admissionregistration",
            Kind::Crd => "apiextensions",
            Kind::ApiService => "apiregistration",
            Kind::ConfigMap => return Request::new(format!("/api/v1/namespaces/{namespace}/configmaps")),
        };
        Request::new(format!("/apis/{group}.k8s.io/v1/{}s", self.kind_name().to_lowercase()))
    }

    /// Each bundle in `object`, or why it can have none. One that cannot be read counts as empty.
    pub fn bundles(&self, object: Option<&Object>) -> Result<Vec<Vec<Cert>>, &'static str> {
        let pem = |bytes: &[u8]| cert::parse_all(bytes).unwrap_or_default();
        let encoded = |value: &Value| pem(&ByteString::deserialize(value).unwrap_or_default().0);
        if self.kind == Kind::ConfigMap {
            return Ok(vec![pem(object.and_then(|it| it.data["ca.crt"].as_str()).unwrap_or_default().as_bytes())]);
        }
        let Object { webhooks, spec, .. } = object.ok_or("does not exist; create it")?;
        match self.kind {
            Kind::Crd if spec.conversion["strategy"] != "Webhook" => Err("has no conversion webhook; give it one"),
            Kind::Crd => Ok(vec![encoded(&spec.conversion["webhook"]["clientConfig"]["caBundle"])]),
            Kind::ApiService if spec.service.is_null() => Err("has no Service; give it one"),
            Kind::ApiService if spec.skips_verification => Err("has insecureSkipTLSVerify; remove that"),
            Kind::ApiService => Ok(vec![encoded(&spec.ca_bundle)]),
            _ => Ok(webhooks.iter().map(|webhook| encoded(&webhook["clientConfig"]["caBundle"])).collect()),
        }
    }

    /// Sets them all to `trust`, on condition that the object is still as it was read.
    pub fn patch(&self, object: Option<&Object>, trust: &[Cert]) -> (PatchParams, Patch<Value>) {
        // No object has version 1, so an apply with it creates or fails.
        let version = object.map_or(json!("1"), |object| object.metadata["resourceVersion"].clone());
        let (metadata, pem) = (json!({"name": self.name, "resourceVersion": version}), cert::to_pem(trust));
        let (params, bundle) = (PatchParams::apply("quintet"), json!({"caBundle": ByteString(pem.clone())}));
        let patch = match self.kind {
            Kind::Validating | Kind::Mutating => {
                let webhooks = object.iter().flat_map(|object| &object.webhooks);
                let webhooks: Value = webhooks.map(|it| json!({"name": it["name"], "clientConfig": bundle})).collect();
                Patch::Strategic(json!({"metadata": metadata, "webhooks": webhooks}))
            }
            Kind::Crd => Patch::Merge(
                json!({"metadata": metadata, "spec": {"conversion": {"webhook": {"clientConfig": bundle}}}}),
            ),
            Kind::ApiService => Patch::Merge(json!({"metadata": metadata, "spec": bundle})),
            Kind::ConfigMap => {
                let data = json!({"ca.crt": String::from_utf8_lossy(&pem)});
                let whole = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
                return (params.force(), Patch::Apply(whole));
            }
        };
        (params, patch)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind_name(), self.name)
    }
}
