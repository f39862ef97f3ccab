//! The client for one site, and the check that a tenant may do there what is done for them.

use common::{Key, Problem, Remedy, secret};
use k8s_openapi::api::authorization::v1::{LocalSubjectAccessReview, ResourceAttributes, SubjectAccessReviewSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{Api, PostParams};

use super::kubeconfig;
use super::route::Route;
use crate::context::Context;
use crate::inputs::Kind;
use crate::names;

pub struct Access<'a> {
    pub context: &'a Context,
    /// The RemoteSecret.
    pub owner: &'a Key,
    pub client: kube::Client,
    /// Whether the client is the controller's own, whose objects are watched.
    pub is_own: bool,
    cluster: String,
    /// The ServiceAccount whose permissions are the limit.
    identity: Option<String>,
}

impl<'a> Access<'a> {
    pub async fn open(context: &'a Context, owner: &'a Key, route: &Route) -> Result<Self, Problem> {
        let client = context.process.client.clone();
        let own = Self { context, owner, client, is_own: true, cluster: String::new(), identity: None };
        match route {
            Route::Home => Ok(own),
            Route::Granted => Ok(Self { identity: Some(identity(context, &owner.namespace)?), ..own }),
            Route::Credentials { server, secret } => {
                let key = Key::new(&owner.namespace, secret);
                let unusable = |cause: &str| Problem::await_edit("NoCredentials", format!("Secret {key} {cause}"));
                own.depend(Kind::Secret, &key);
                let secret = secret::get(&own.client, &key).await?;
                let secret = secret.ok_or_else(|| unusable("does not exist; create it, with the key kubeconfig"))?;
                own.saw(Kind::Secret, &secret.metadata);
                let bytes =
                    secret::value(&secret, "kubeconfig").ok_or_else(|| unusable("has no key kubeconfig; add it"))?;
                let config = kubeconfig::config(bytes, server, context.ca_bundle.as_deref())
                    .map_err(|cause| unusable(&format!("has a kubeconfig that {cause}")))?;
                let client = common::client::remote(&context.process, config)
                    .map_err(|problem| unusable(&format!("was read, but {problem}")))?;
                Ok(Self { client, is_own: false, cluster: format!(" at {server}"), ..own })
            }
        }
    }

    /// Fails unless the tenant may use `verb` on this object. No answer is remembered, so a revoked
    /// grant stops the very next request.
    pub async fn allow(&self, verb: &str, resource: &str, key: &Key) -> Result<(), Problem> {
        let Some(identity) = &self.identity else { return Ok(()) };
        // remote-secret asked for `update`, and either verb can make any change.
        if self.review(identity, verb, resource, key).await?
            || verb == "update" && self.review(identity, "patch", resource, key).await?
        {
            return Ok(());
        }
        let message = format!(
            "ServiceAccount {}/{identity} may not {verb} {resource} in namespace {}; grant that with a RoleBinding there",
            self.owner.namespace, key.namespace
        );
        Err(Problem::retry("NoGrant", message))
    }

    async fn review(&self, identity: &str, verb: &str, resource: &str, key: &Key) -> Result<bool, Problem> {
        let home = &self.owner.namespace;
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{home}"), "system:authenticated"];
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{home}:{identity}")),
            groups: Some(groups.map(str::to_owned).into()),
            resource_attributes: Some(ResourceAttributes {
                namespace: Some(key.namespace.clone()),
                verb: Some(verb.to_owned()),
                version: Some("v1".to_owned()),
                resource: Some(resource.to_owned()),
                // Kubernetes authorizes a creation before it knows the name.
                name: (verb != "create").then(|| key.name.clone()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let review = LocalSubjectAccessReview { spec, ..LocalSubjectAccessReview::default() };
        let api = Api::<LocalSubjectAccessReview>::namespaced(self.client.clone(), &key.namespace);
        let answer = api.create(&PostParams::default(), &review).await;
        let answer =
            answer.map_err(|error| Problem::kube(format_args!("check the grant in {}", key.namespace), &error))?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// Asks for a pass when this object changes, if it is watched.
    pub fn depend(&self, kind: Kind, key: &Key) {
        if self.is_own {
            self.context.inputs.depend(self.owner, kind, key);
        }
    }

    /// Records the version that was read or written.
    pub fn saw(&self, kind: Kind, metadata: &ObjectMeta) {
        if self.is_own {
            self.context.inputs.saw(self.owner, kind, metadata);
        }
    }

    /// Where nothing is watched, no edit would ever be heard of.
    pub fn adjust(&self, problem: Problem) -> Problem {
        if !self.is_own && problem.remedy == Remedy::AwaitEdit { problem.with_remedy(Remedy::Retry) } else { problem }
    }

    /// Writes the audit line for a change to an object here.
    pub fn audit<'k>(&self, action: &str, kind: &str, key: &Key, keys: impl IntoIterator<Item = &'k String>) {
        crate::audit::done(self.owner, action, format_args!("{kind} {key}{}", self.cluster), keys);
    }
}

fn identity(context: &Context, namespace: &str) -> Result<String, Problem> {
    let mut found = context.identities.select(Some(namespace), |key, ()| Some(key.name.clone()));
    match (found.len(), found.pop()) {
        (1, Some(name)) => Ok(name),
        (count, _) => {
            let label = names::AUTH_ACCOUNT;
            let message =
                format!("namespace {namespace} has {count} ServiceAccounts labelled {label}; label exactly one");
            Err(Problem::await_edit("NoGrant", message))
        }
    }
}
