//! What all charts share, and the rest of what ships beside the programs.

mod crds;
mod jobs;
mod lifecycle;
mod monitoring;
mod repository;
mod values;

use std::process::Command;

use quintet_tests::{Value, api, daemon, json, root, tools};

/// Runs `helm template` for a release of the chart's name in the namespace `ops`, with no cluster.
async fn render(chart: &str, mut values: Value) -> Result<Vec<Value>, String> {
    if chart == "bridge-installation" {
        values["apiUrl"] = "https://bridge.example".into();
    }
    let folder = daemon::scratch("render");
    std::fs::write(folder.join("values.json"), values.to_string()).unwrap();
    let mut helm = Command::new(tools::kubernetes("helm"));
    helm.args(["template", chart, "--namespace=ops", "--kube-version=1.33.0", "--values=values.json"]);
    helm.arg(root().join("deploy/charts").join(chart)).env_clear().env("HOME", &folder).current_dir(folder);
    Ok(api::documents(&daemon::output(helm).await?))
}

/// The one object of this kind.
fn only<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    match objects.iter().filter(|object| object["kind"] == kind).collect::<Vec<_>>()[..] {
        [object] => object,
        ref found => panic!("{} objects of the kind {kind}", found.len()),
    }
}

/// Values that turn on every optional object.
fn extras() -> Value {
    json!({
        "podDisruptionBudget": {"enabled": true},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"namespaceSelector": {"matchLabels": {"team": "metrics"}}}]},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "prometheusRule": {"enabled": true, "labels": {"release": "prometheus"}},
    })
}

/// The top-level values of both.
fn merged(mut first: Value, second: Value) -> Value {
    first.as_object_mut().unwrap().extend(second.as_object().unwrap().clone());
    first
}
