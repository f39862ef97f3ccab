//! The `ImagePullSecret` resource: the schema of banzaicloud/imps, with additions only.
//!
//! Objects stored under imps' looser schema may break the limits given here, so [`crate::rule`]
//! checks them again.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const KIND: &str = "ImagePullSecret";
pub const FINALIZER: &str = "quintet.dev/pullsecret-merger";
/// With the value `"true"`, a Namespace, ServiceAccount or Pod opts out.
pub const SKIP: &str = "quintet.dev/skip";

const NAMESPACE: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const NAME_OR_STAR: &str = r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$";

/// Merges registry credentials and keeps a copy in each selected namespace. It can read any
/// namespace's Secrets, so only admins should be allowed to write it.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "images.banzaicloud.io", version = "v1alpha1", kind = "ImagePullSecret", shortname = "imps")]
#[kube(status = "Status", doc = "Merges registry credentials and keeps a copy in each selected namespace")]
#[kube(printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.status"}"#)]
#[kube(printcolumn = r#"{"name":"Reconciled","type":"date","jsonPath":".status.lastSuccessfulReconciliation"}"#)]
#[kube(printcolumn = r#"{"name":"Validity seconds","type":"integer","jsonPath":".status.validitySeconds"}"#)]
#[kube(printcolumn = r#"{"name":"Secret Name","type":"string","jsonPath":".spec.target.secret.name"}"#)]
#[kube(printcolumn = r#"{"name":"Copies","type":"integer","jsonPath":".status.managedNamespaceCount"}"#)]
#[kube(
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#
)]
#[kube(printcolumn = r#"{"name":"Namespaces","type":"string","priority":1,"jsonPath":".status.managedNamespaces"}"#)]
pub struct Spec {
    /// Where the credentials come from.
    pub registry: Registry,
    /// Where they go.
    pub target: Target,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Registry {
    /// The source Secrets. When two give one registry different logins, the earlier wins.
    #[schemars(length(max = 100))]
    pub credentials: Vec<SourceReference>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct SourceReference {
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    #[schemars(length(max = 63), pattern(NAMESPACE))]
    pub namespace: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// The Secret to keep in each selected namespace.
    pub secret: Template,
    /// Selects namespaces. One match is enough, here or in namespacesWithPods.
    pub namespaces: Option<NamespaceSelectors>,
    /// Selects each namespace that holds a matching Pod.
    pub namespaces_with_pods: Option<Selectors>,
    /// ServiceAccounts that get the Secret in their imagePullSecrets: names, or "*" for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 253), pattern(NAME_OR_STAR)))]
    pub service_accounts: Vec<String>,
    /// ServiceAccount, the default, patches serviceAccounts. With Pod, the chart's admission policy gives the
    /// reference to each new Pod that runs under one of them, or under any if there is no list.
    #[serde(default, skip_serializing_if = "Attach::is_default")]
    pub attach: Attach,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Attach {
    #[default]
    ServiceAccount,
    Pod,
}

impl Attach {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Template {
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// Labels for each copy.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for each copy.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct NamespaceSelectors {
    /// Exact names. To select every namespace, use `labels: [{}]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), pattern(NAMESPACE)))]
    pub names: Vec<String>,
    #[serde(flatten)]
    pub selectors: Selectors,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Selectors {
    /// Label selectors. The terms of one must all hold, so an empty one matches everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub labels: Vec<LabelSelector>,
    /// The same for annotations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub annotations: Vec<AnnotationSelector>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AnnotationSelector {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_annotations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct Expression {
    pub key: String,
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    pub operator: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Ready or Failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    /// Why it failed, in the words of imps. The Ready condition says more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When a change was last carried out in full. It stands still while nothing changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_successful_reconciliation: Option<Time>,
    /// Seconds from lastSuccessfulReconciliation to expiresAt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validity_seconds: Option<i32>,
    /// When the first token in any copy expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// When the next token is due for renewal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_refresh_at: Option<Time>,
    /// The first 500 selected namespaces that hold a copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managed_namespaces: Vec<String>,
    /// How many selected namespaces hold a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_namespace_count: Option<i64>,
    /// For each source, as namespace.name: Ok, or what is wrong.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source_secret_status: BTreeMap<String, String>,
    /// The first 50 Secrets and ServiceAccounts that are not as they should be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failing_targets: Vec<FailingTarget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready and AllEntriesMerged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct FailingTarget {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub reason: String,
    pub message: String,
}

/// An `ImagePullSecret` as stored. Its parts are decoded one by one, so that a bad spec fails alone
/// and can still be given a status.
#[derive(Resource, Clone, Deserialize)]
#[resource(inherit = ImagePullSecret)]
pub struct Stored {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}
