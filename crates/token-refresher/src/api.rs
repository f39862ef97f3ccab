//! The `ManagedToken` resource. Its doc comments become the descriptions in the CRD.
//!
//! The spec's JSON enters the fingerprint on each output. So a new field must be optional and without a
//! default in the schema, or an upgrade would issue every token anew.

#![allow(clippy::duplicated_attributes, reason = "clippy takes columns of the same type for duplicates")]

use std::collections::BTreeMap;
use std::time::Duration;

use common::ending::RETAIN_ANNOTATION;
use common::status::READY;
use common::{Key, Problem, REFRESH_ANNOTATION, finalizer};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use kube::{CustomResource, KubeSchema, Resource};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

/// The kind, as it stands in the mark on an output.
pub const KIND: &str = "ManagedToken";
/// Holds a ManagedToken until its Secret has been cleaned up.
pub const FINALIZER: &str = "quintet.dev/token-refresher";

const IS_DURATION: &str = "self.matches('^([0-9]{1,6}[smhd])+$') && self.matches('[1-9]')";
const DURATION_HINT: &str = "give a duration above zero, such as 90s, 30m or 1h30m";
const NOT_RESERVED: &str = "self.all(name, !name.startsWith('quintet.dev/'))";
const RESERVED_HINT: &str = "names under quintet.dev/ are the controller's; choose another";
const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const ACCOUNT: &str = "^[A-Za-z0-9_][A-Za-z0-9_.-]*$";
const HTTP_URL: &str = "^https?://[^/@?#]+([/?][^#]*)?$";

/// Where the token comes from and where it goes.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[kube(group = "quintet.dev", version = "v1alpha1", kind = "ManagedToken", namespaced, status = "Status")]
#[kube(doc = "A short-lived token that is kept fresh in a Secret.", category = "quintet")]
#[kube(
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Secret", type_ = "string", json_path = ".status.secretName"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.expiresAt"),
    printcolumn(name = "Refresh", type_ = "string", json_path = ".status.nextRefreshAt"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[kube(validation = Rule::new(
    "self.spec.credentialsSecret != \
     (has(self.spec.secret) && has(self.spec.secret.name) ? self.spec.secret.name : self.metadata.name)"
).message("the token would overwrite its own credentials; set spec.secret.name to another Secret"))]
#[x_kube(validation = Rule::new("[has(self.githubRunner), has(self.githubApp), has(self.oauth2)].exists_one(set, set)")
    .message("set exactly one of githubRunner, githubApp and oauth2"))]
#[x_kube(validation = Rule::new(
    "!has(self.secret) || !has(self.secret.extraData) || !((has(self.secret.key) ? self.secret.key : \
     has(self.secret.format) && self.secret.format == 'BasicAuth' ? 'password' : \
     has(self.githubRunner) ? 'runnertoken' : 'token') in self.secret.extraData)"
).message("secret.extraData names the key that holds the token; remove it there"))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The Secret, in this namespace, that holds the long-lived credentials.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub credentials_secret: String,
    /// Issues registration tokens for self-hosted GitHub Actions runners.
    pub github_runner: Option<Box<GithubRunner>>,
    /// Issues installation tokens of a GitHub App.
    pub github_app: Option<Box<GithubApp>>,
    /// Issues access tokens by the OAuth2 client credentials grant.
    pub oauth2: Option<Box<OAuth2>>,
    /// The Secret, in this namespace, that receives the token.
    pub secret: Option<Box<Target>>,
    /// How long before its expiry a token is replaced, such as 30m. The default is half its life.
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(IS_DURATION).message(DURATION_HINT))]
    pub refresh_before: Option<String>,
}

#[derive(KubeSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[x_kube(validation = Rule::new("[has(self.repository), has(self.organization), has(self.enterprise)].exists_one(set, set)")
    .message("set exactly one of repository, organization and enterprise"))]
#[serde(rename_all = "camelCase")]
pub struct GithubRunner {
    /// The repository that runners join, as owner/name.
    #[schemars(length(max = 201))]
    #[x_kube(validation = Rule::new("self.matches('^[A-Za-z0-9_][A-Za-z0-9_.-]*/[A-Za-z0-9_.-]+$')")
        .message("write the repository as owner/name"))]
    pub repository: Option<String>,
    /// The organization that runners join.
    #[schemars(length(max = 100), pattern(ACCOUNT))]
    pub organization: Option<String>,
    /// The slug of the enterprise that runners join. It needs a personal access token.
    #[schemars(length(max = 100), pattern(ACCOUNT))]
    pub enterprise: Option<String>,
    /// The REST API: https://api.github.com (the default), https://HOST/api/v3 or https://api.NAME.ghe.com.
    #[schemars(length(max = 2048), pattern(HTTP_URL))]
    pub api_url: Option<String>,
}

#[derive(KubeSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GithubApp {
    /// The organization or user on whose account the App is installed.
    #[schemars(length(max = 100), pattern(ACCOUNT))]
    pub owner: String,
    /// The repositories that the token reaches, without their owner. The default is all of the installation's.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 500), inner(length(max = 100), pattern("^[A-Za-z0-9_.-]+$")))]
    #[x_kube(validation = Rule::new("size(self) > 0")
        .message("an empty list would mean all repositories; name some, or leave the field out"))]
    pub repositories: Option<Vec<String>>,
    /// The token's permissions, such as contents: read. The default is all of the installation's.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 100))]
    #[x_kube(validation = Rule::new("size(self) > 0")
        .message("an empty map would mean all permissions; name some, or leave the field out"))]
    pub permissions: Option<BTreeMap<String, Access>>,
    /// The REST API: https://api.github.com (the default), https://HOST/api/v3 or https://api.NAME.ghe.com.
    #[schemars(length(max = 2048), pattern(HTTP_URL))]
    pub api_url: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
    Admin,
}

#[derive(KubeSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OAuth2 {
    /// The authorization server's token endpoint.
    #[schemars(length(max = 2048), pattern(HTTP_URL))]
    pub token_url: String,
    /// The scopes to ask for, one in each item.
    #[schemars(length(max = 100), inner(length(max = 512), pattern(r"^[!#-\[\]-~]+$")))]
    pub scopes: Option<Vec<String>>,
    /// More form fields, such as audience or resource. They are not secret.
    #[schemars(extend("maxProperties" = 32))]
    #[x_kube(validation = Rule::new("self.all(name, !(name in ['grant_type', 'scope', 'client_id', 'client_secret']))")
        .message("the controller sends grant_type, scope, client_id and client_secret itself; remove them here"))]
    #[x_kube(validation = Rule::new("self.all(name, size(self[name]) <= 4096)")
        .message("a value may have 4096 characters at most"))]
    pub parameters: Option<BTreeMap<String, String>>,
    /// How the client's id and secret are sent: as HTTP Basic (the default) or in the Body.
    pub client_auth: Option<ClientAuth>,
    /// The life of a token whose reply has no expires_in. The default is 10m.
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new(IS_DURATION).message(DURATION_HINT))]
    pub assumed_lifetime: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum ClientAuth {
    Basic,
    Body,
}

#[derive(KubeSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[x_kube(validation = Rule::new("!has(self.key) || !has(self.format) || self.format != 'BasicAuth'")
    .message("BasicAuth writes the keys username and password; remove key"))]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// The Secret's name. The default is the ManagedToken's.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: Option<String>,
    /// The key of the token. The default is runnertoken for githubRunner, else token.
    #[schemars(length(max = 253), pattern("^[A-Za-z0-9_.-]+$"))]
    pub key: Option<String>,
    /// Token (the default) writes one key. BasicAuth writes username (x-access-token) and password.
    pub format: Option<Format>,
    /// Fixed keys to write beside the token, such as url. They are not secret.
    #[schemars(extend("maxProperties" = 32))]
    #[x_kube(validation = Rule::new("self.all(name, name.matches('^[A-Za-z0-9_.-]{1,253}$'))")
        .message("a key may hold only letters, digits, '-', '_' and '.'"))]
    #[x_kube(validation = Rule::new("self.all(name, size(self[name]) <= 16384)")
        .message("a value may have 16384 characters at most"))]
    pub extra_data: Option<BTreeMap<String, String>>,
    /// Labels to put on the Secret.
    #[schemars(extend("maxProperties" = 64))]
    #[x_kube(validation = Rule::new(NOT_RESERVED).message(RESERVED_HINT))]
    #[x_kube(validation = Rule::new("self.all(name, size(self[name]) <= 63)")
        .message("a value may have 63 characters at most"))]
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations to put on the Secret.
    #[schemars(extend("maxProperties" = 64))]
    #[x_kube(validation = Rule::new(NOT_RESERVED).message(RESERVED_HINT))]
    #[x_kube(validation = Rule::new("self.all(name, size(self[name]) <= 4096)")
        .message("a value may have 4096 characters at most"))]
    pub annotations: Option<BTreeMap<String, String>>,
    /// An annotation that gets the expiry, besides quintet.dev/expires-at.
    #[schemars(length(max = 317), pattern("^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$"))]
    #[x_kube(validation = Rule::new("!self.startsWith('quintet.dev/')").message(RESERVED_HINT))]
    pub expires_at_annotation: Option<String>,
    /// If false, wait for someone else to create the Secret, and never delete it.
    pub create: Option<bool>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Format {
    Token,
    BasicAuth,
}

/// What the controller last saw and did.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Ready is true while the Secret holds a token as specified and no refresh is failing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The Secret that receives the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// When the token that is in the Secret expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// When it will be replaced. Absent while Ready is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_refresh_at: Option<Time>,
}

/// A ManagedToken as it is read. A part that cannot be decoded is `None`, so that the object fails
/// alone, and can still be reported on and finalized.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ManagedToken)]
pub struct Managed {
    pub metadata: ObjectMeta,
    #[serde(default, deserialize_with = "lenient")]
    pub spec: Option<Spec>,
    #[serde(default, deserialize_with = "lenient")]
    pub status: Option<Status>,
}

fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(deserializer)?).ok())
}

/// A YAML key whose items have all been deleted is null. That must not widen a token to everything.
fn null_as_empty<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(from: D) -> Result<Option<T>, D::Error> {
    Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
}

impl Managed {
    /// Drops the metadata that no pass reads. kubectl's annotation alone would double the cache.
    pub fn trimmed(mut self) -> Self {
        let metadata = &mut self.metadata;
        let is_read = |name: &String| name == REFRESH_ANNOTATION || name == RETAIN_ANNOTATION;
        let annotations = metadata.annotations.take().into_iter().flatten().filter(|(name, _)| is_read(name));
        metadata.annotations = Some(BTreeMap::from_iter(annotations)).filter(|kept| !kept.is_empty());
        (metadata.labels, metadata.owner_references, metadata.managed_fields) = (None, None, None);
        self
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.status.iter().flat_map(|status| &status.conditions).any(|it| it.type_ == READY && it.status == "True")
    }

    /// Whether it has our finalizer.
    pub fn is_held(&self) -> bool {
        finalizer::held(self).contains(&FINALIZER)
    }

    /// The value of the annotation that forces a refresh.
    pub fn refresh_request(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(REFRESH_ANNOTATION).map(String::as_str)
    }
}

impl Spec {
    /// The Secret that the ManagedToken `owner` writes.
    pub fn output(&self, owner: &Key) -> Key {
        let name = self.secret.as_ref().and_then(|target| target.name.as_ref());
        Key::new(&owner.namespace, name.unwrap_or(&owner.name))
    }

    /// The Secret that the ManagedToken `owner` reads.
    pub fn input(&self, owner: &Key) -> Key {
        Key::new(&owner.namespace, &self.credentials_secret)
    }
}

/// The problem with a spec. `cause` follows `spec.` and so starts with a field's name.
pub fn invalid(cause: impl std::fmt::Display) -> Problem {
    Problem::await_edit("InvalidSpec", format!("spec.{cause}"))
}

/// The value of an optional duration field.
pub fn duration(field: &str, text: Option<&str>) -> Result<Option<Duration>, Problem> {
    text.map(common::args::duration).transpose().map_err(|cause| invalid(format!("{field}: {cause}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_part_that_cannot_be_decoded_fails_alone() {
        let object = json!({"metadata": {"name": "a"}, "spec": {"githubRunner": 7}, "status": {"secretName": "s"}});
        let observed: Managed = serde_json::from_value(object).unwrap();
        assert!(observed.spec.is_none());
        assert_eq!(observed.status.unwrap().secret_name.as_deref(), Some("s"));

        let object = json!({"metadata": {}, "spec": {"credentialsSecret": "c"}, "status": {"expiresAt": "soon"}});
        let observed: Managed = serde_json::from_value(object).unwrap();
        assert_eq!((observed.spec.unwrap().credentials_secret.as_str(), observed.status), ("c", None));
    }

    #[test]
    fn only_the_annotations_that_are_read_are_cached() {
        let metadata = json!({"labels": {"a": "b"}, "annotations": {"large": "x", REFRESH_ANNOTATION: "1"}});
        let observed = serde_json::from_value::<Managed>(json!({"metadata": metadata})).unwrap().trimmed();
        assert_eq!(json!(observed.metadata), json!({"annotations": {REFRESH_ANNOTATION: "1"}}));
        assert_eq!(observed.refresh_request(), Some("1"));
    }
}
