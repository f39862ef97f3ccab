//! Each controller's core job, for tests of how it is installed or packaged. The image tests use it too.

use quintet_tests::doubles::bridge::Bridge;
use quintet_tests::doubles::github::GitHub;
use quintet_tests::{Object, Value, World, example, json};

pub const ALL: [&str; 5] =
    ["token-refresher", "upload-ingester", "pullsecret-merger", "bridge-installation", "tls-storage"];

/// A job for a release of the controller's own name.
pub struct Job {
    pub controller: &'static str,
    /// The chart values that it needs.
    pub values: Value,
    /// What a user applies once the chart is installed.
    pub manifests: Vec<Value>,
    /// The namespace, name and a key of the Secret that results.
    output: (String, &'static str, &'static str),
}

impl Job {
    /// Starts what the job needs outside the cluster. pullsecret-merger's needs a cluster to itself.
    pub fn new(world: &World, controller: &'static str) -> Self {
        let (tenant, system) = (world.namespace.clone(), world.system.clone());
        let documents = |yaml: String| quintet_tests::api::documents(&yaml);
        let (values, manifests, output) = match controller {
            "token-refresher" => {
                let github = GitHub::start(world);
                let manifests = [&github.credentials(&tenant)[..], &[github.example(&tenant, "runner.yaml")]].concat();
                (json!({"allowEndpoints": [github.url]}), manifests, (tenant, "runner-token", "runnertoken"))
            }
            "upload-ingester" => {
                let yaml = ["remote-secret", "upload"].map(|file| example(&format!("upload-ingester/{file}.yaml")));
                let yaml = yaml.join("---\n").replace("namespace: ci", &format!("namespace: {tenant}"));
                (json!({}), documents(yaml), (tenant, "db-login", "password"))
            }
            "pullsecret-merger" => {
                let mut manifests = documents(example("pullsecret-merger.yaml"));
                let labels = json!({"pull-secrets": "true"});
                manifests.push(json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": labels}}));
                (json!({}), manifests, ("shop".to_owned(), "pull", ".dockerconfigjson"))
            }
            "bridge-installation" => {
                (json!({"apiUrl": Bridge::start(world).url()}), Vec::new(), (system, "bridge-installation", "token"))
            }
            _ => (json!({}), Vec::new(), (system, "tls-storage-tls", "tls.key")),
        };
        Self { controller, values, manifests, output }
    }

    /// Asks for the job, and returns the Secret that results.
    pub async fn run(&self, world: &World) -> Value {
        for manifest in &self.manifests {
            world.api.apply(manifest).await;
        }
        self.output(world).await
    }

    /// Waits for the Secret.
    pub async fn output(&self, world: &World) -> Value {
        let (namespace, name, key) = &self.output;
        world.api.wait("Secret", namespace, name, |secret| secret.value(key).is_some()).await
    }
}
