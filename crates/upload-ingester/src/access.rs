//! The client for one site, and the check that a tenant may do there what is done for them.

use common::endpoint::Endpoint;
use common::{Key, Problem, Remedy};
use k8s_openapi::api::authorization::v1::{LocalSubjectAccessReview, ResourceAttributes, SubjectAccessReviewSpec};
use kube::Resource;
use kube::api::{Api, PostParams};

use crate::context::Context;
use crate::route::Barrier;

pub struct Access<'a> {
    pub context: &'a Context,
    /// The RemoteSecret.
    pub owner: &'a Key,
    pub client: kube::Client,
    /// Where the client calls with a tenant's kubeconfig.
    pub server: Option<Endpoint>,
    /// The ServiceAccounts whose permissions are the limit, if there is one.
    pub identities: Vec<String>,
}

impl Access<'_> {
    /// Whether the client is the controller's own, whose objects are watched.
    pub fn is_own(&self) -> bool {
        self.server.is_none()
    }

    /// Fails unless the tenant may use `verb` on this object. No answer is remembered, so a revoked
    /// grant stops the very next request.
    pub async fn allow(&self, verb: &str, resource: &str, key: &Key) -> Result<(), Problem> {
        let Some(identity) = self.identities.last() else { return Ok(()) };
        for identity in &self.identities {
            // remote-secret asked for `update`, and either verb can make any change.
            if self.review(identity, verb, resource, key).await?
                || verb == "update" && self.review(identity, "patch", resource, key).await?
            {
                return Ok(());
            }
        }
        let message = format!(
            "ServiceAccount {}/{identity} may not {verb} {resource} in namespace {}; grant that with a RoleBinding there",
            self.owner.namespace, key.namespace
        );
        Err(Barrier::NoGrant.problem(message).with_remedy(Remedy::Retry))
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
        let answer = Api::namespaced(self.client.clone(), &key.namespace).create(&PostParams::default(), &review).await;
        let answer = answer.map_err(|it| Problem::kube(format_args!("check the grant in {}", key.namespace), &it))?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// Checks that the tenant may read this object, and asks for a pass when it changes, if it is watched.
    pub async fn approach<K: Resource<DynamicType = ()>>(&self, key: &Key) -> Result<(), Problem> {
        self.allow("get", &K::plural(&()), key).await?;
        if self.is_own() {
            self.context.reads().depend::<K>(self.owner, key);
        }
        Ok(())
    }

    /// Records the version that was read or written.
    pub fn saw<K: Resource<DynamicType = ()>>(&self, object: &K) {
        if self.is_own() {
            self.context.reads().saw::<K>(self.owner, object.meta());
        }
    }

    /// Where nothing is watched, no edit would ever be heard of.
    pub fn adjust(&self, problem: Problem) -> Problem {
        if !self.is_own() && problem.remedy == Remedy::AwaitEdit { problem.with_remedy(Remedy::Retry) } else { problem }
    }
}
