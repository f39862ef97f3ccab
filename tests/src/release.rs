//! A chart installed with real helm, and the way from a manifest to a process.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{self, Api, Object};
use crate::audit::Request;
use crate::cluster::Cluster;
use crate::controller::Launch;
use crate::pod::Pod;

/// An installed chart.
#[derive(Clone)]
pub struct Release {
    pub chart: String,
    pub name: String,
    pub namespace: String,
    /// The objects that helm installed.
    pub manifest: Vec<Value>,
    /// What helm printed as notes.
    pub notes: String,
    /// Whether [`Release::create`] made it.
    is_copy: bool,
    cluster: Arc<Cluster>,
    api: Api,
}

impl Release {
    /// Runs `helm upgrade --install` with exactly these values and flags, and waits until the CRD and
    /// the roles have taken effect. The error is what helm printed.
    pub async fn install(
        cluster: &Arc<Cluster>,
        chart: &str,
        (namespace, name): (&str, &str),
        values: &Value,
        flags: &[&str],
    ) -> Result<Self, String> {
        // Two first installations at once would both try to create the CRD.
        let mut first = Some(cluster.charts.lock().await).filter(|charts| !charts.contains(chart));
        let file = crate::daemon::scratch("values").join("values.json");
        fs::write(&file, values.to_string()).unwrap();
        let path = format!("deploy/charts/{chart}");
        let args = ["upgrade", "--install", name, &path, "--namespace", namespace, "--values", file.to_str().unwrap()];
        // The API server validates anyway, and fetching its schemas is most of helm's time.
        let printed =
            cluster.helm(&[&args, flags, &["--disable-openapi-validation", "--output=json"]].concat()).await?;
        let printed: Value = serde_json::from_str(&printed).unwrap();
        let release = Self {
            chart: chart.to_owned(),
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            manifest: api::documents(printed.text("/manifest")),
            notes: printed.text("/info/notes").to_owned(),
            is_copy: false,
            cluster: cluster.clone(),
            api: cluster.api(),
        };
        for crd in release.objects("CustomResourceDefinition") {
            let kind = crd.text("/spec/names/kind");
            crate::until("the CRD to be served", async || release.api.get(kind, "", "").await.is_some()).await;
        }
        first.take().map(|mut charts| charts.insert(chart.to_owned()));
        wait_for_roles(&release.api, &release.user(), &release.manifest).await;
        Ok(release)
    }

    /// Creates the objects that helm is known to render, at a fraction of its cost. The Deployment is only
    /// read, since no Pod would run.
    pub(crate) async fn create(
        cluster: &Arc<Cluster>,
        api: &Api,
        chart: &str,
        namespace: &str,
        manifest: Vec<Value>,
    ) -> Self {
        let (chart, namespace, cluster, api) = (chart.to_owned(), namespace.to_owned(), cluster.clone(), api.clone());
        let release =
            Self { name: chart.clone(), chart, namespace, manifest, notes: String::new(), is_copy: true, cluster, api };
        for mut object in release.manifest.iter().filter(|object| object["kind"] != "Deployment").cloned() {
            if object.namespace().is_empty() {
                object["metadata"]["namespace"] = release.namespace.as_str().into();
            }
            object["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
            object["metadata"]["annotations"]["meta.helm.sh/release-name"] = release.name.as_str().into();
            object["metadata"]["annotations"]["meta.helm.sh/release-namespace"] = release.namespace.as_str().into();
            release.api.create(&object).await;
        }
        wait_for_roles(&release.api, &release.user(), &release.manifest).await;
        release
    }

    /// The installed objects of one kind.
    pub fn objects<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.manifest.iter().filter(move |object| object["kind"] == kind)
    }

    /// The name of the Deployment, and of the Lease if there is one.
    pub fn fullname(&self) -> &str {
        self.objects("Deployment").next().expect("a Deployment").name()
    }

    /// The controller's user name.
    pub fn user(&self) -> String {
        let deployment = self.objects("Deployment").next().expect("a Deployment");
        user(&self.namespace, deployment.text("/spec/template/spec/serviceAccountName"))
    }

    /// One more replica of the Deployment as the cluster now has it.
    pub async fn launch(&self) -> Launch {
        let deployment = match self.is_copy {
            true => self.objects("Deployment").next().cloned(),
            false => self.api.get("Deployment", &self.namespace, self.fullname()).await,
        };
        let deployment = deployment.expect("the Deployment");
        let pod = Pod::new(&self.namespace, &deployment["spec"]["template"]["spec"], "/containers/0");
        launch(&self.cluster, &self.chart, pod).await
    }

    /// Every request that its replicas have made to the API server.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.cluster.audit.requests(&self.user())
    }

    /// Those of its requests that tried to change something, Leases aside.
    pub fn writes(&self) -> Vec<Arc<Request>> {
        self.requests().into_iter().filter(|request| request.is_write()).collect()
    }

    pub async fn uninstall(&self) {
        self.cluster.helm(&["uninstall", &self.name, "--namespace", &self.namespace]).await.unwrap();
    }

    /// Lines for the check that a chart grants no verb that goes unused.
    pub(crate) fn verb_log(&self) -> String {
        let mut lines = std::collections::BTreeSet::new();
        let roles = self.objects("Role").chain(self.objects("ClusterRole"));
        let is_for_people = |role: &&Value| role.name().ends_with("-admin");
        let rules = roles.filter(|role| !is_for_people(role)).flat_map(|role| role.items("/rules"));
        for rule in rules {
            for resource in rule.items("/resources") {
                let verbs = rule.items("/verbs").iter();
                lines.extend(
                    verbs.map(|verb| format!("granted {} {} {}\n", self.chart, verb.text(""), resource.text(""))),
                );
            }
        }
        for request in self.requests().iter().filter(|it| it.code != 403 && it.user_agent.starts_with(&self.chart)) {
            // An apply that creates needs both verbs.
            let verbs = [request.verb.as_str(), request.effect()];
            lines.extend(verbs.map(|verb| format!("used {} {verb} {}\n", self.chart, request.resource)));
        }
        lines.into_iter().collect()
    }
}

/// The user name of a ServiceAccount.
pub fn user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// Waits until the authorizer knows of each role among `objects` that is bound to `user`.
pub async fn wait_for_roles(api: &Api, user: &str, objects: &[Value]) {
    let is_ours = |subject: &Value| user.ends_with(&format!(":{}", subject.text("/name")));
    for binding in objects.iter().filter(|binding| binding.items("/subjects").iter().any(is_ours)) {
        let is_bound =
            |role: &&Value| binding["roleRef"]["name"] == role.name() && binding["roleRef"]["kind"] == role["kind"];
        // A role reaches the authorizer whole, so its last rule stands for all.
        if let Some(rule) = objects.iter().find(is_bound).and_then(|role| role.items("/rules").last()) {
            let (resource, subresource) =
                rule.text("/resources/0").split_once('/').unwrap_or((rule.text("/resources/0"), ""));
            let attributes = json!({
                "namespace": binding.namespace(), "group": rule["apiGroups"][0], "verb": rule["verbs"][0],
                "resource": resource, "subresource": subresource, "name": rule.text("/resourceNames/0"),
            });
            api.wait_access(user, &attributes, true).await;
        }
    }
}

/// Runs `program` as a container: with its arguments, environment and volumes, under its ServiceAccount.
pub async fn launch(cluster: &Cluster, program: &str, pod: Pod) -> Launch {
    let api = cluster.api();
    pod.sync_volumes(&api, &cluster.ca.pem()).await;
    let token = api.token(&pod.namespace, pod.account(), None).await;
    let kubeconfig = pod.root.join("kubeconfig");
    fs::write(&kubeconfig, cluster.kubeconfig_for(&cluster.url, &token, &pod.namespace)).unwrap();
    let environment = pod.environment(&api).await;
    let mut launch = Launch::new(program, &[]).env("KUBECONFIG", kubeconfig.to_str().unwrap());
    launch.env.extend(cluster.system_roots().map(|file| ("SSL_CERT_FILE".to_owned(), file.display().to_string())));
    launch.args = pod.arguments(&environment).iter().map(|arg| pod.relocate(arg)).collect();
    launch.env.extend(environment.into_iter().map(|(name, value)| (name, pod.relocate(&value))));
    Launch { pod: Some(pod), ..launch }
}
