//! The generated files of each chart: its CRDs, from the Rust types, and the parts that all charts
//! share, from `deploy/chart-shared`. They are committed so that a chart installs from a checkout.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use crate::shell::{self, cargo};

const SHARED_VALUES_FOLLOW: &str = "# The rest is the same in every chart: `cargo xtask generate` writes it.\n";
const SHARED_TEMPLATES: [&str; 4] = ["_quintet.tpl", "policies.yaml", "write-policy.yaml", "monitoring.yaml"];

/// Deleting a CRD deletes every resource of its kind, so Argo CD, Helm and Flux are each told not to.
const KEEP_MARKS: &str = "  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
";

/// Writes the files of these charts or, with `check`, fails if any is out of date.
pub fn run(controllers: &[&str], check: bool) -> Result<()> {
    let mut stale = Vec::new();
    for controller in controllers {
        for (path, text) in files(controller)? {
            if fs::read_to_string(&path).is_ok_and(|old| old == text) {
                continue;
            }
            if !check {
                fs::create_dir_all(path.parent().context("a file without a folder")?)?;
                fs::write(&path, text)?;
                println!("wrote {}", path.display());
            }
            stale.push(path.display().to_string());
        }
    }
    ensure!(!check || stale.is_empty(), "out of date; run `cargo xtask generate`:\n  {}", stale.join("\n  "));
    Ok(())
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn files(controller: &str) -> Result<Vec<(PathBuf, String)>> {
    let shared = shell::root().join("deploy/chart-shared");
    let chart = shell::root().join("deploy/charts").join(controller);

    let old_values = read(&chart.join("values.yaml"))?;
    let own_values = old_values.split(SHARED_VALUES_FOLLOW).next().unwrap_or_default();
    let shared_values = read(&shared.join("values.yaml"))?.replace("CONTROLLER", controller);
    // A controller without resources keeps a Secret or two, and does not grow with the cluster.
    let has_resources = chart.join("templates/crd.yaml").exists();
    let shared_values = shared_values.replace("MEMORY", if has_resources { "32Mi" } else { "16Mi" });
    let values = format!("{own_values}{SHARED_VALUES_FOLLOW}\n{shared_values}");
    let schema = schema(&read(&chart.join("values.schema.json"))?, &read(&shared.join("properties.json"))?, &values)
        .with_context(|| format!("in the values schema of {controller}"))?;
    let notice = "{{/* `cargo xtask generate` copies this from deploy/chart-shared: edit it there. */}}";

    let mut files = vec![(chart.join("values.yaml"), values), (chart.join("values.schema.json"), schema)];
    for name in SHARED_TEMPLATES {
        files.push((chart.join("templates").join(name), format!("{notice}\n\n{}", read(&shared.join(name))?)));
    }
    if has_resources {
        shell::run(&mut cargo(&["build", "--quiet", "--workspace", "--bin", controller]))?;
        let crd = shell::read(std::process::Command::new(shell::target().join("debug").join(controller)).arg("crd"))?;
        let crd = crd.replace("\nmetadata:\n", &format!("\nmetadata:\n{KEEP_MARKS}"));
        files.push((
            chart.join("files/crd.yaml"),
            format!("# `cargo xtask generate` writes this from the Rust types.\n{crd}"),
        ));
    }
    Ok(files)
}

/// The chart's own schema, with the shared definition of each shared value that the chart has. One
/// without a default stands in its values as a comment.
fn schema(own: &str, shared: &str, values: &str) -> Result<String> {
    let mut schema: Value = serde_json::from_str(own)?;
    let properties = schema["properties"].as_object_mut().context("no properties")?;
    let has = |name: &str| values.lines().any(|line| line.trim_start_matches("# ").starts_with(&format!("{name}:")));
    for (name, mut definition) in serde_json::from_str::<Map<String, Value>>(shared)? {
        if name == "rbac" {
            definition["properties"].as_object_mut().context("no rbac")?.retain(|name, _| has(&format!("  {name}")));
        }
        if has(&name) {
            properties.insert(name, definition);
        } else {
            properties.remove(&name);
        }
    }
    Ok(serde_json::to_string_pretty(&schema)? + "\n")
}
