//! The narrow modes of docs/security.md. With `QUINTET_NARROW` set, every test installs its charts in them.

use serde_json::{Value, json};

use crate::{Object, Release, World};

/// The names that the merger's suite gives its copies, besides those of its random rules.
const COPIES: [&str; 4] = ["pull", "renamed", "hub", "broken"];
const RANDOM_RULES: usize = 24;
/// Where it keeps sources, besides its world's namespaces.
const SOURCES: [&str; 3] = ["registries", "imps", "free"];
const WATCH: &str = "--watch-namespace=";

pub fn is_on() -> bool {
    std::env::var_os("QUINTET_NARROW").is_some()
}

/// The RoleBinding that enrols a namespace with a release.
pub fn binding(release: &Release, namespace: &str) -> Value {
    let name = release.fullname();
    let account = release.user().rsplit(':').next().unwrap().to_owned();
    json!({
        "kind": "RoleBinding", "metadata": {"namespace": namespace, "name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": format!("{name}-namespace")},
        "subjects": [{"kind": "ServiceAccount", "namespace": release.namespace, "name": account}],
    })
}

/// `values` for the chart's narrowest mode.
pub(crate) async fn narrowed(world: &World, chart: &str, mut values: Value) -> Value {
    let is_one_of_many = !values.items("/watchNamespaces").is_empty();
    let mut default = |name: &str, value: Value| _ = values.as_object_mut().unwrap().entry(name).or_insert(value);
    default("writePolicy", true.into());
    if matches!(chart, "token-refresher" | "upload-ingester") {
        default("enrollment", true.into());
        if is_one_of_many {
            // Its ClusterRole has no namespace in its name.
            default("fullnameOverride", format!("{chart}-{}", world.namespace).into());
            default("serviceAccount", json!({"name": chart}));
        }
    } else if chart == "pullsecret-merger" && values["targetSecret"].is_null() {
        for name in SOURCES {
            if world.api.get("Namespace", "", name).await.is_none() {
                world.api.create(&json!({"kind": "Namespace", "metadata": {"name": name}})).await;
            }
        }
        let random = (0..RANDOM_RULES).map(|index| format!("rule-{index}"));
        let defaults = values.as_object_mut().unwrap();
        defaults.entry("secretNames").or_insert(COPIES.map(str::to_owned).into_iter().chain(random).collect());
        defaults
            .entry("sourceNamespaces")
            .or_insert(SOURCES.into_iter().chain([&*world.system, &world.namespace]).collect());
    }
    values
}

/// Enrols each namespace that the release would serve without `enrollment`.
pub(crate) async fn enrol_all(world: &World, release: &Release) {
    let args = release.objects("Deployment").next().unwrap().items("/spec/template/spec/containers/0/args");
    if !args.iter().any(|arg| arg.text("").starts_with("--enrollment=")) {
        return;
    }
    let listed: Vec<_> = args.iter().filter_map(|arg| arg.text("").strip_prefix(WATCH)).collect();
    for namespace in world.api.list("Namespace", "").await {
        let is_served = listed.is_empty() || listed.contains(&namespace.name());
        if is_served && namespace["metadata"]["deletionTimestamp"].is_null() {
            world.api.apply(&binding(release, namespace.name())).await;
        }
    }
}
