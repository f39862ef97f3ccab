//! All five together, in the state that the demo leaves, through the loss of their API server and
//! then of their cluster.

use std::collections::BTreeMap;

use quintet_tests::cluster::Cluster;
use quintet_tests::{Object, Value, World, api, demo, e2e_alone};

use crate::ALL;

const RESOURCES: [&str; 3] = ["ManagedToken", "RemoteSecret", "ImagePullSecret"];

/// Everything of these kinds that neither Kubernetes nor helm would bring back by itself.
async fn export(world: &World, kinds: &[&str]) -> Vec<Value> {
    let mut objects = Vec::new();
    for kind in kinds {
        objects.extend(world.api.list(kind, "").await);
    }
    objects.retain(|object| {
        let is_helms =
            object["type"] == "helm.sh/release.v1" || object["metadata"]["labels"]["helm.sh/chart"].is_string();
        !is_helms && !object.name().starts_with("kube-") && !object.namespace().starts_with("kube-")
    });
    objects
}

async fn secret_data(world: &World) -> BTreeMap<String, Value> {
    let secrets = export(world, &["Secret"]).await.into_iter();
    secrets.map(|secret| (format!("{}/{}", secret.namespace(), secret.name()), secret["data"].clone())).collect()
}

#[test]
fn all_five_carry_on_after_an_api_server_restart_and_from_a_backup_in_an_empty_cluster() {
    e2e_alone(async |world| {
        demo::run(world).await;
        world.settle().await;
        repair_after_a_restart(world).await;
        world.settle().await;

        let mut new = World::named(Cluster::start().await, true, &world.namespace, &world.system).await;
        new.planted = world.planted.clone();
        let mut releases = Vec::new();
        for chart in ALL {
            let values = world.cluster.helm(&["get", "values", chart, "-n", &world.system, "-o", "json"]).await;
            releases.push(new.install(chart, serde_json::from_str(&values.unwrap()).unwrap()).await);
        }
        for object in export(world, &[&["Namespace", "Secret", "ServiceAccount"][..], &RESOURCES].concat()).await {
            new.api.apply(&api::backed_up(object)).await;
        }
        for release in &releases {
            new.replica(release).await;
        }
        for resource in export(world, &RESOURCES).await {
            new.api.wait_ready(resource.text("/kind"), resource.namespace(), resource.name()).await;
        }
        new.finish().await;
        assert_eq!(secret_data(&new).await, secret_data(world).await);
        let touched =
            new.writes().into_iter().filter(|write| ["secrets", "serviceaccounts"].contains(&&*write.resource));
        assert_eq!(touched.map(|write| write.to_string()).collect::<Vec<_>>(), [] as [String; 0]);
    });
}

/// Each controller has to notice a deletion that its broken watch could not report.
async fn repair_after_a_restart(world: &World) {
    let (api, tenant, system) = (&world.api, &*world.namespace, &*world.system);
    let outputs = [
        (tenant, "runner-token"),
        (tenant, "db-login"),
        ("shop", "pull"),
        (system, "bridge-installation"),
        (system, "tls-storage-tls"),
    ];
    let before = secret_data(world).await;
    // Until it has loaded its roles, an API server that is starting refuses everybody.
    world.expect_forbidden("/");
    world.cluster.stop_api_server();
    world.cluster.start_api_server().await;
    for (namespace, name) in outputs {
        api.delete("Secret", namespace, name).await;
    }
    for (namespace, name) in outputs {
        let old = &before[&format!("{namespace}/{name}")];
        let is_back = |secret: &Value| match name {
            "runner-token" => secret.value("runnertoken").is_some(),
            _ => secret["data"] == *old,
        };
        api.wait("Secret", namespace, name, is_back).await;
    }
}
