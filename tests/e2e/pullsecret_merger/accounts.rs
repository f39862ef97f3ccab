//! References on ServiceAccounts, starting from the example in the docs.

use quintet_tests::{e2e_alone, example, until};

use super::*;

async fn wait_references(api: &Api, name: &str, expected: &[&str]) -> Value {
    let matches = |account: &Value| {
        account.items("/imagePullSecrets").iter().map(|it| it.text("/name")).eq(expected.iter().copied())
    };
    api.wait("ServiceAccount", "shop", name, matches).await
}

fn references(names: &[&str]) -> Value {
    json!({"imagePullSecrets": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()})
}

#[test]
fn only_the_references_that_it_added_come_and_go() {
    e2e_alone(async |world| {
        let api = &world.api;
        let account = async |name: &str, names: &[&str]| {
            let mut account = references(names);
            (account["kind"], account["metadata"]) =
                (json!("ServiceAccount"), json!({"namespace": "shop", "name": name}));
            api.create(&account).await
        };
        let name_accounts = async |names: Value| {
            api.patch(RULE, "", "registries", &json!({"spec": {"target": {"serviceAccounts": names}}})).await;
        };
        let controller = world.start(CHART, json!({})).await;
        api.apply_yaml("", &example("pullsecret-merger.yaml")).await;
        namespace(api, "shop", json!({"pull-secrets": "true"})).await;
        wait_references(api, "default", &["pull"]).await;
        wait_logins(api, "shop", &[("ghcr.io", "replace-me"), ("quay.io", "replace-me")]).await;

        let unnamed = account("builder", &["theirs"]).await;
        let by_hand = account("by-hand", &["pull", "theirs"]).await;
        world.settle().await;
        assert_eq!(api.get("ServiceAccount", "shop", "builder").await, Some(unnamed));
        name_accounts(json!(["*"])).await;
        wait_references(api, "builder", &["theirs", "pull"]).await;
        account("later", &[]).await;
        wait_references(api, "later", &["pull"]).await;

        // The list is atomic, so another manager's write replaces all of it.
        api.patch("ServiceAccount", "shop", "builder", &references(&["new"])).await;
        wait_references(api, "builder", &["new", "pull"]).await;
        until("the status to report the fight", async || {
            api.patch("ServiceAccount", "shop", "later", &references(&[])).await;
            let rule = api.get(RULE, "", "registries").await.unwrap();
            let target = &rule["status"]["failingTargets"][0];
            [&target["kind"], &target["name"], &target["reason"]] == ["ServiceAccount", "later", "Contested"]
        })
        .await;
        wait_references(api, "later", &["pull"]).await;

        controller.stop().await;
        name_accounts(json!(["default"])).await;
        controller.start();
        assert!(wait_references(api, "builder", &["new"]).await["metadata"]["annotations"].is_null());
        wait_references(api, "later", &[]).await;
        wait_references(api, "default", &["pull"]).await;
        namespace(api, "shop", json!({})).await;
        wait_references(api, "default", &[]).await;
        assert_eq!(wait_managed(api, "registries", &[]).await.condition("Ready")["status"], "True");
        assert_eq!(api.get("ServiceAccount", "shop", "by-hand").await, Some(by_hand));
    });
}
