//! pullsecret-merger merges two logins, hands them to a new namespace, and repairs the copy.

use serde_json::{Value, json};

use super::{heading, repair, say};
use crate::{Object, World, api};

const NAME: &str = "pullsecret-merger";
const KEY: &str = ".dockerconfigjson";

pub async fn run(world: &World) {
    heading(NAME, "merges registry logins and hands them to every selected namespace");
    let api = &world.api;
    world.start(NAME, json!({})).await;
    api.apply_yaml("", &crate::example("pullsecret-merger.yaml")).await;
    api.wait_ready("ImagePullSecret", "", "registries").await;

    repair("created Namespace shop; it had Secret pull, and its default ServiceAccount a reference to it,", async {
        api.create(&json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"pull-secrets": "true"}}}))
            .await;
        api.wait("ServiceAccount", "shop", "default", |it| it["imagePullSecrets"] == json!([{"name": "pull"}])).await;
    })
    .await;
    let first = api.get("Secret", "shop", "pull").await.unwrap();
    let config: Value = serde_json::from_str(&first.value(KEY).unwrap()).unwrap();
    let registries: Vec<_> = config["auths"].as_object().unwrap().keys().cloned().collect();
    assert_eq!(registries, ["ghcr.io", "quay.io"]);
    say(format_args!("Secret shop/pull holds logins for {}", registries.join(" and ")));

    repair("deleted the copy; it was back", async {
        api.delete("Secret", "shop", "pull").await;
        api.wait("Secret", "shop", "pull", |copy| copy.data() == first.data()).await;
    })
    .await;
    repair("emptied the copy; it was repaired", async {
        api.patch("Secret", "shop", "pull", &json!({"data": {KEY: api::encode("{}")}})).await;
        api.wait("Secret", "shop", "pull", |copy| copy.data() == first.data()).await;
    })
    .await;
    api.wait("ImagePullSecret", "", "registries", |rule| rule["status"]["managedNamespaces"] == json!(["shop"])).await;
}
