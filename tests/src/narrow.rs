//! The narrow modes of docs/security.md. With `QUINTET_NARROW` set, every test installs its charts in them.

use serde_json::{Value, json};

use crate::{Object, Release, World};

/// The names that the merger's suite gives its copies.
const COPIES: [&str; 4] = ["pull", "renamed", "hub", "broken"];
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
pub(crate) fn narrowed(world: &World, chart: &str, mut values: Value) -> Value {
    let listed = values.as_object_mut().unwrap().remove("watchNamespaces").unwrap_or_default();
    let listed = listed.items("");
    let mut default = |name: &str, value: Value| _ = values.as_object_mut().unwrap().entry(name).or_insert(value);
    default("writePolicy", true.into());
    if matches!(chart, "token-refresher" | "upload-ingester") {
        default("enrollment", true.into());
        if !listed.is_empty() {
            // Releases that share a control plane must keep off each other's roles and resources.
            default("fullnameOverride", format!("{chart}-{}", world.namespace).into());
            let flags = listed.iter().map(|namespace| format!("{WATCH}{}", namespace.text("")).into());
            values["extraArgs"] = values.items("/extraArgs").iter().cloned().chain(flags).collect();
        }
    } else if chart == "pullsecret-merger" && values["targetSecret"].is_null() {
        let defaults = values.as_object_mut().unwrap();
        defaults.entry("secretNames").or_insert(json!(COPIES));
        defaults.entry("sourceNamespaces").or_insert(json!([world.system, world.namespace]));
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
