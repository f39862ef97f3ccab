//! `cargo xtask upgrade`: the last release's own programs and charts, and then today's.

#[path = "../e2e/compatibility/cases/mod.rs"]
mod cases;
// The suite that it belongs to uses the rest.
#[allow(dead_code)]
#[path = "../e2e/compatibility/story/mod.rs"]
mod story;

use std::fs;
use std::sync::Arc;

use quintet_tests::cluster::Cluster;
use quintet_tests::{Object, Value, json};
use tokio::sync::OnceCell;

use story::stage::released;
use story::{Case, Recording, Stage, surface};

for_each_case!(by_helm_upgrade);
for_each_case!(under_the_old_crds_and_roles);
for_each_case!(record);

async fn by_helm_upgrade<C: Case>() {
    let stage = &Stage::new(Cluster::shared().await, C::CONTROLLER, None).await;
    let case = &C::surround(stage).await;
    let before = story::begin(case, stage).await;
    stage.install_todays(&case.installations(stage), &[]).await;
    story::take_over(case, stage, &before).await;
    story::end(case, stage).await;
}

async fn under_the_old_crds_and_roles<C: Case>() {
    static CLUSTER: OnceCell<Arc<Cluster>> = OnceCell::const_new();
    let stage = &Stage::new(CLUSTER.get_or_init(Cluster::start).await.clone(), C::CONTROLLER, None).await;
    let case = &C::surround(stage).await;
    let before = story::begin(case, stage).await;

    let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    for object in crds_and_roles(stage).await {
        stage.api.patch(object.text("/kind"), object.namespace(), object.name(), &keep).await;
    }
    let old = crds_and_roles(stage).await;
    let has_crd = old.iter().any(|object| object["kind"] == "CustomResourceDefinition");
    let flags = if has_crd { "--set=rbac.create=false,crds.install=false" } else { "--set=rbac.create=false" };
    stage.install_todays(&case.installations(stage), &[flags]).await;
    assert!(!old.is_empty() && crds_and_roles(stage).await == old, "the upgrade touched a CRD or a role");

    // A program may have to ask before it knows that it lacks a right to read.
    stage.expect_forbidden("");
    story::take_over(case, stage, &before).await;
    story::end(case, stage).await;
    for write in stage.writes() {
        assert!(!write.is_forbidden(), "the release's roles do not allow {write}");
    }
}

/// Those that the stage's charts installed.
async fn crds_and_roles(stage: &Stage) -> Vec<Value> {
    let mut objects = Vec::new();
    for kind in ["CustomResourceDefinition", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"] {
        objects.extend(stage.api.list(kind, "").await);
    }
    objects.retain(|object| object["metadata"]["annotations"]["meta.helm.sh/release-namespace"] == stage.system);
    objects
}

/// Records on a clock years behind, so that a test which loads this cannot pass only while it is fresh.
/// The release then plays the rest of the story, which shows that the story asks nothing new.
async fn record<C: Case>() {
    let stage = &Stage::new(Cluster::shared().await, C::CONTROLLER, "2020-01-01T00:00:00Z".parse().ok()).await;
    let case = &C::surround(stage).await;
    let holdings = story::begin(case, stage).await.portable();
    let recording = Recording { time: format!("{:.0}", stage.now()), holdings, metrics: story::end(case, stage).await };
    save(&format!("{}.json", C::CONTROLLER), &serde_json::to_string_pretty(&recording).unwrap());
}

mod record_surface {
    use super::*;

    #[test]
    fn surface() {
        let facts = surface::of(&released("programs"), &released("source").join("deploy/charts"));
        save("surface.txt", &Vec::from_iter(facts).join("\n"));
    }
}

fn save(name: &str, text: &str) {
    assert!(std::env::var_os("QUINTET_RECORD").is_some(), "record with `cargo xtask upgrade --record`");
    fs::write(story::recorded(name), format!("{text}\n")).unwrap();
}
