//! The narrow modes: what they serve, and what a stolen token cannot do in them.

mod enrollment;
mod names;
mod removal;
mod stolen;

use std::sync::Arc;
use std::time::Duration;

use quintet_tests::doubles::github::GitHub;
use quintet_tests::{Controller, Object, Release, Value, World, api, json, wait};

const TOKEN: &str = "ManagedToken";
const REMOTE: &str = "RemoteSecret";
const KINDS: [&str; 2] = [TOKEN, REMOTE];

/// token-refresher and upload-ingester, with the same values.
struct Pair<'a> {
    world: &'a World,
    github: Arc<GitHub>,
    releases: [Release; 2],
    replicas: [Controller; 2],
}

impl<'a> Pair<'a> {
    async fn start(world: &'a World, mut values: Value) -> Self {
        let github = GitHub::start(world);
        values["allowEndpoints"] = json!([github.url]);
        let releases =
            [world.install("token-refresher", values.clone()).await, world.install("upload-ingester", values).await];
        let replicas = [world.replica(&releases[0]).await, world.replica(&releases[1]).await];
        Self { world, github, releases, replicas }
    }

    /// Asks for the Secrets `token` and `data` in a namespace, by resources of the name `job`.
    async fn ask(&self, namespace: &str) {
        let metadata = json!({"namespace": namespace, "name": "job"});
        let mut token = json!({"credentialsSecret": "github", "githubRunner": {"organization": "acme"}, "secret": {"name": "token"}});
        self.github.aim(&mut token);
        let remote = json!({"secret": {"name": "data"}, "targets": [{"namespace": namespace}]});
        let mut upload = api::secret(namespace, "upload", &[("password", self.world.marker())]);
        upload["metadata"]["labels"] = json!({"appstudio.redhat.com/upload-secret": "remotesecret"});
        upload["metadata"]["annotations"] = json!({"appstudio.redhat.com/remotesecret-name": "job"});
        let resources = KINDS.into_iter().zip([token, remote]);
        let resources = resources.map(|(kind, spec)| json!({"kind": kind, "metadata": metadata, "spec": spec}));
        for object in self.github.credentials(namespace).into_iter().chain(resources).chain([upload]) {
            self.world.api.apply(&object).await;
        }
    }

    async fn ready(&self, namespace: &str) {
        for kind in KINDS {
            self.world.api.wait_ready(kind, namespace, "job").await;
        }
    }

    /// The versions of the two Secrets, which must exist.
    async fn outputs(&self, namespace: &str) -> [Value; 2] {
        let version = async |name| self.world.api.get("Secret", namespace, name).await.unwrap()["metadata"].take();
        [version("token").await, version("data").await].map(|metadata| metadata["resourceVersion"].clone())
    }

    /// Waits until the controllers ask for nothing in a namespace, which a retry's first steps would break.
    async fn leaves_alone(&self, namespace: &str) {
        let count = async || self.world.requests().iter().filter(|request| request.namespace == namespace).count();
        wait::steady("the requests to end", Duration::from_secs(5), count).await;
    }

    /// The names of the RemoteSecrets' data in the store, without the deleted copies.
    async fn stored(&self) -> Vec<String> {
        let secrets = self.world.api.list("Secret", &self.world.system).await;
        let is_live = |name: &&str| name.starts_with("data-") && name.len() == "data-".len() + 40;
        secrets.iter().map(Object::name).filter(is_live).map(str::to_owned).collect()
    }
}
