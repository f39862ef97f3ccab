//! The objects whose `caBundle` is kept current: how each is named, read and patched.

use std::fmt;

use k8s_openapi::ByteString;
use kube::api::Patch;
use kube::core::Request;
use serde_json::{Value, json};

use crate::cert::{self, Cert};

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

    pub fn kind(&self) -> &'static str {
        if self.is_mutating { "MutatingWebhookConfiguration" } else { "ValidatingWebhookConfiguration" }
    }

    pub fn requests(&self) -> Request {
        Request::new(format!("/apis/admissionregistration.k8s.io/v1/{}s", self.kind().to_lowercase()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name)
    }
}

/// The bundle of each webhook in `object`. One that cannot be read counts as empty.
pub fn bundles(object: &Value) -> Vec<Vec<Cert>> {
    let bundle = |webhook: &Value| {
        let bytes: ByteString = serde_json::from_value(webhook["clientConfig"]["caBundle"].clone()).ok()?;
        cert::parse_all(&bytes.0).ok()
    };
    webhooks(object).map(|webhook| bundle(webhook).unwrap_or_default()).collect()
}

/// Sets them all to `trust`, on condition that the object is still as it was read.
pub fn patch(object: &Value, trust: &[Cert]) -> Patch<Value> {
    let bundle = ByteString(cert::to_pem(trust));
    let edit = |webhook: &Value| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}});
    Patch::Strategic(json!({
        "metadata": {"resourceVersion": object["metadata"]["resourceVersion"]},
        "webhooks": webhooks(object).map(edit).collect::<Value>(),
    }))
}

fn webhooks(object: &Value) -> impl Iterator<Item = &Value> {
    object["webhooks"].as_array().into_iter().flatten()
}
