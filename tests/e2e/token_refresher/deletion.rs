//! What outlives a ManagedToken, and what must not.

use quintet_tests::{Object, Value, api, e2e, e2e_alone, json, until};
use reqwest::Method;

use crate::{KIND, Rig, managed_token, runners, with};

#[test]
fn a_clone_is_never_deleted_and_a_held_secret_is_a_conflict() {
    e2e(async |world| {
        let (rig, api, ns) = (Rig::start(world).await, &world.api, &world.namespace);
        rig.apply("runners", runners("github")).await;
        let token = rig.token("runners").await;
        let mut clone = api::backed_up(rig.get("Secret", "runners").await);
        (clone["metadata"]["name"], clone["data"]["mine"]) = ("clone".into(), api::encode("1").into());
        let clone = api.create(&clone).await;
        rig.force_refresh("runners").await;
        let token = rig.token_after("runners", &token).await;

        let held = json!({"immutable": true, "metadata": {"finalizers": ["backup.example/hold"]}});
        rig.patch("Secret", "runners", held).await;
        rig.force_refresh("runners").await;
        rig.fails("runners", "Conflict", &["backup.example/hold"]).await;
        assert_eq!(rig.github.issued(), 2, "a token was issued with nowhere to go");
        rig.patch("Secret", "runners", json!({"metadata": {"finalizers": null}})).await;
        rig.token_after("runners", &token).await;
        rig.remove("runners").await;
        assert_eq!(api.get("Secret", ns, "clone").await, Some(clone));

        rig.apply("clone", runners("github")).await;
        rig.fails("clone", "Conflict", &["quintet.dev/adopt"]).await;
        rig.patch("Secret", "clone", json!({"metadata": {"annotations": {"quintet.dev/adopt": "true"}}})).await;
        rig.ready("clone").await;
        assert_eq!(rig.get("Secret", "clone").await.value("mine").unwrap(), "1");
    });
}

#[test]
fn tokens_that_are_deleted_as_soon_as_they_are_created_leave_nothing() {
    e2e(async |world| {
        let (rig, api, ns) = (Rig::start(world).await, &world.api, &world.namespace);
        rig.controller.leading().await;
        let mut spec = runners("github");
        rig.github.aim(&mut spec);
        for number in 0..200 {
            let name = format!("brief-{number}");
            api.create(&managed_token(ns, &name, spec.clone())).await;
            api.delete(KIND, ns, &name).await;
        }
        until("the ManagedTokens to go", async || api.list(KIND, ns).await.is_empty()).await;
        world.settle().await;
        until("their Secrets to go", async || api.list("Secret", ns).await.len() == 2).await;
        until("their series to go", async || !rig.controller.metrics().await.contains("brief-")).await;
    });
}

#[test]
fn retaining_orphaning_and_deleting_the_crd_keep_the_secret_for_a_successor() {
    e2e_alone(async |world| {
        let (rig, api, ns) = (Rig::start(world).await, &world.api, &world.namespace);
        let spec = with(runners("github"), "secret", json!({"name": "kept"}));
        let take_over = async |name: &str| {
            rig.apply(name, spec.clone()).await;
            rig.ready(name).await;
            rig.token("kept").await.value
        };
        let retain = |value| json!({"metadata": {"annotations": {"quintet.dev/retain": value}}});

        let token = take_over("annotated").await;
        rig.patch(KIND, "annotated", retain("True")).await;
        api.delete(KIND, ns, "annotated").await;
        rig.fails("annotated", "InvalidSpec", &["quintet.dev/retain"]).await;
        rig.patch(KIND, "annotated", retain("true")).await;
        api.wait_gone(KIND, ns, "annotated").await;
        assert_eq!(rig.token("kept").await.value, token);

        let token = take_over("orphaned").await;
        let path = format!("{}?propagationPolicy=Orphan", api::path(KIND, ns, "orphaned"));
        api.try_send(Method::DELETE, &path, "", &Value::Null).await.unwrap();
        api.wait_gone(KIND, ns, "orphaned").await;
        assert_eq!(rig.token("kept").await.value, token);

        take_over("ordinary").await;
        rig.remove("ordinary").await;
        assert!(rig.get("Secret", "kept").await.is_null());

        let token = take_over("pruned").await;
        api.delete("CustomResourceDefinition", "", "managedtokens.quintet.dev").await;
        api.wait_gone("CustomResourceDefinition", "", "managedtokens.quintet.dev").await;
        assert_eq!(rig.token("kept").await.value, token);
        world.ends_unwell();
    });
}
