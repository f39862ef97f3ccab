//! Copies that people clone, hold with a finalizer, or want to keep when their rule goes.

use quintet_tests::{e2e_alone, until};

use super::*;

const CRD: &str = "imagepullsecrets.images.banzaicloud.io";

#[test]
fn clones_and_retained_copies_stay_and_a_held_one_is_reported() {
    e2e_alone(async |world| {
        let api = &world.api;
        set_password(world, "1").await;
        for name in ["shop", "blog", "elsewhere"] {
            namespace(api, name, json!({})).await;
        }
        world.start(CHART, json!({"secretLabels": {"team": "platform"}})).await;
        serve(world, "first").await;
        assert_eq!(states(world).await[0]["metadata"]["labels"]["team"], "platform");
        let clones = clone_a_copy(api).await;
        report_a_held_copy(world).await;
        retain(world).await;
        for clone in clones {
            assert_eq!(api.get("Secret", clone.namespace(), clone.name()).await, Some(clone));
        }
    });
}

async fn set_password(world: &World, password: &str) {
    world.api.apply(&docker_secret(&world.system, "hub", &[("hub.io", password)])).await;
}

fn target() -> Value {
    json!({"namespaces": {"names": ["shop", "blog"]}, "serviceAccounts": ["default"]})
}

async fn serve(world: &World, name: &str) {
    world.api.apply(&rule(world, name, &["hub"], target())).await;
    assert_eq!(wait_managed(&world.api, name, &["blog", "shop"]).await.condition("Ready")["status"], "True");
    wait_references(&world.api, "default", &["pull"]).await;
}

async fn clone_a_copy(api: &Api) -> Vec<Value> {
    let mut clones = Vec::new();
    for (namespace, name) in [("shop", "mine"), ("elsewhere", "pull")] {
        let mut clone = api::backed_up(api.get("Secret", "shop", "pull").await.unwrap());
        (clone["metadata"]["namespace"], clone["metadata"]["name"]) = (json!(namespace), json!(name));
        clones.push(api.create(&clone).await);
    }
    clones
}

async fn report_a_held_copy(world: &World) {
    let api = &world.api;
    let hold = |finalizers: Value| json!({"metadata": {"finalizers": finalizers}});
    api.patch("Secret", "blog", "pull", &hold(json!(["example.com/backup"]))).await;
    api.patch("Secret", "blog", "pull", &json!({"immutable": true})).await;
    set_password(world, "2").await;
    assert!(api.wait_reason(RULE, "", "first", "Conflict").await.contains("example.com/backup"));
    wait_logins(api, "shop", &[("hub.io", "2")]).await;

    api.patch("Secret", "shop", "pull", &hold(json!(["example.com/backup"]))).await;
    api.delete("Secret", "shop", "pull").await;
    api.wait(RULE, "", "first", |rule| failing(rule) == ["blog Conflict", "shop Conflict"]).await;
    set_password(world, "3").await;
    wait_logins(api, "shop", &[("hub.io", "3")]).await;
    for name in ["blog", "shop"] {
        api.patch("Secret", name, "pull", &hold(json!(null))).await;
    }
    api.wait_ready(RULE, "", "first").await;
    wait_logins(api, "blog", &[("hub.io", "3")]).await;
}

async fn retain(world: &World) {
    let api = &world.api;
    let outputs = async || {
        let copy = api.get("Secret", "shop", "pull").await.unwrap();
        let account = api.get("ServiceAccount", "shop", "default").await.unwrap();
        (copy["metadata"]["uid"].clone(), copy.data(), account["imagePullSecrets"].clone())
    };
    let before = outputs().await;
    let annotate = async |value| {
        api.patch(RULE, "", "first", &json!({"metadata": {"annotations": {"quintet.dev/retain": value}}})).await
    };
    annotate("yes").await;
    api.delete(RULE, "", "first").await;
    assert!(api.wait_reason(RULE, "", "first", "InvalidSpec").await.contains("quintet.dev/retain"));
    annotate("true").await;
    api.wait_gone(RULE, "", "first").await;
    assert_eq!((outputs().await, states(world).await.len()), (before.clone(), 0));

    // A successor leaves the copies alone while it could only take entries away.
    api.apply(&api::secret(&world.system, "none", &[(KEY, config(&[]))])).await;
    api.apply(&rule(world, "second", &["none", "typo"], target())).await;
    api.wait(RULE, "", "second", |rule| failing(rule) == ["blog AwaitingSources", "shop AwaitingSources"]).await;
    serve(world, "second").await;
    world.cluster.kubectl(&["delete", "imps", "second", "--cascade=orphan"]).await.unwrap();
    assert_eq!(outputs().await, before);

    serve(world, "third").await;
    let crd = api::backed_up(api.get("CustomResourceDefinition", "", CRD).await.unwrap());
    api.delete("CustomResourceDefinition", "", CRD).await;
    api.wait_gone("CustomResourceDefinition", "", CRD).await;
    assert_eq!(outputs().await, before);
    api.create(&crd).await;
    until("the CRD to be served", async || api.try_apply(&rule(world, "last", &["hub"], target())).await.is_ok()).await;

    serve(world, "last").await;
    assert_eq!(outputs().await, before);
    api.delete(RULE, "", "last").await;
    api.wait_gone(RULE, "", "last").await;
    assert_eq!(holders(api, "pull").await, ["elsewhere"]);
    wait_references(api, "default", &[]).await;
}
