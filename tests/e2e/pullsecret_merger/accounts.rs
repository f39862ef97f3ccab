//! References on ServiceAccounts, starting from the example in the docs.

use quintet_tests::{e2e_alone, example, until};

use super::*;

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

        namespace(api, "shop", json!({"pull-secrets": "true"})).await;
        name_accounts(json!(["default", "app"])).await;
        let_a_team_apply(world, &controller).await;

        skip(api, "ServiceAccount", "shop", "app", "true").await;
        wait_references(api, "app", &["other"]).await;
        wait_references(api, "default", &["theirs", "pull"]).await;
        skip(api, "Namespace", "", "shop", "true").await;
        wait_references(api, "default", &["theirs"]).await;
        api.wait_gone("Secret", "shop", "pull").await;
        api.wait_reason(RULE, "", "registries", "NoNamespaces").await;
    });
}

/// Helm 4 applies on the server, and fails if another manager owns a field that it would change.
async fn let_a_team_apply(world: &World, controller: &Controller) {
    let api = &world.api;
    let helm = async |secrets: &str| {
        let (chart, value) = ("tests/e2e/pullsecret_merger/team", format!("--set-json=secrets={secrets}"));
        world.cluster.helm(&["upgrade", "--install", "app", chart, "--namespace=shop", &value]).await
    };
    let wait_settled = async |name, expected| {
        wait_references(api, name, expected).await;
        api.wait("ServiceAccount", "shop", name, |account| !owners(account).contains(&"quintet")).await
    };
    helm(r#"["theirs"]"#).await.unwrap();
    assert_eq!(owners(&wait_settled("app", &["theirs", "pull"]).await), ["helm"]);
    helm(r#"["theirs"]"#).await.unwrap();
    wait_settled("app", &["theirs", "pull"]).await;

    // Kubernetes tracks no fields of `default`. However often a team applies it, that is no fight.
    let path = api::path("ServiceAccount", "shop", "default?fieldManager=team");
    let mut manifest = references(&["theirs"]);
    (manifest["apiVersion"], manifest["kind"]) = (json!("v1"), json!("ServiceAccount"));
    api.wait("ServiceAccount", "shop", "default", |it| !it.items("/metadata/managedFields").is_empty()).await;
    wait_settled("default", &["pull"]).await;
    let fights = || controller.log().matches("Contested").count();
    let before = fights();
    for _ in 0..8 {
        api.try_send(http::Method::PATCH, &path, "apply-patch+yaml", &manifest).await.unwrap();
        assert_eq!(owners(&wait_settled("default", &["theirs", "pull"]).await), ["team"]);
    }
    assert_eq!(fights(), before);

    // This is how a crash between the two patches leaves an account, and how release 0.1.0 did.
    controller.stop().await;
    api.patch("ServiceAccount", "shop", "app?fieldManager=quintet", &references(&["pull", "theirs"])).await;
    assert!(helm(r#"["theirs"]"#).await.unwrap_err().contains(r#"conflict with "quintet""#));
    controller.start();
    wait_settled("app", &["pull", "theirs"]).await;
    helm(r#"["other"]"#).await.unwrap();
    wait_settled("app", &["other", "pull"]).await;
}

/// The managers of an account's `imagePullSecrets`.
fn owners(account: &Value) -> Vec<&str> {
    let entries = account.items("/metadata/managedFields").iter();
    entries
        .filter(|entry| entry["fieldsV1"].get("f:imagePullSecrets").is_some())
        .map(|it| it.text("/manager"))
        .collect()
}
