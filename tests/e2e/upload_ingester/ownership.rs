//! Living beside other tools: clones, finalizers, policies, and deletions that are meant to keep things.

use quintet_tests::{Object, api, e2e, e2e_alone, json, until};

use crate::tenant::{CHART, KIND, Tenant, entry, store};

#[test]
fn a_clone_has_no_owner_and_a_held_secret_fails_alone() {
    e2e(async |world| {
        let tenant = Tenant::of(world);
        world.start(CHART, json!({"secretLabels": {"example.com/team": "platform"}})).await;
        let spec = |names: &[&str]| {
            let targets = names.iter().map(|name| json!({"namespace": tenant.ns, "secret": {"name": name}}));
            json!({"secret": {}, "targets": targets.collect::<Vec<_>>()})
        };
        tenant.declare("db", spec(&["db"])).await;
        tenant.upload("db", &[("a", "1")]).await;
        let mut clone = api::backed_up(tenant.holds("db", &[("a", "1")]).await);
        (clone["metadata"]["name"], clone["data"]["own"]) = ("clone".into(), api::encode("1").into());
        let clone = world.api.create(&clone).await;
        tenant.declare("db", spec(&["db", "clone"])).await;
        tenant.reports("db", "Conflict", "someone else's data").await;
        tenant.declare("db", spec(&["db"])).await;
        tenant.ready("db").await;
        assert_eq!(tenant.get("Secret", "clone").await, clone);
        tenant.annotate("Secret", "clone", "quintet.dev/adopt", "true").await;
        tenant.declare("db", spec(&["db", "clone"])).await;
        tenant.ready("db").await;

        tenant
            .patch("Secret", "db", json!({"metadata": {"finalizers": ["example.com/hold"]}, "immutable": true}))
            .await;
        tenant.upload("db", &[("a", "2")]).await;
        let held = tenant.reports("db", "Conflict", "example.com/hold").await;
        assert_eq!(held.condition("Deployed")["reason"], "PartiallyInjected");
        tenant.holds("clone", &[("a", "2"), ("own", "1")]).await;
        tenant.patch("Secret", "db", json!({"metadata": {"finalizers": null}})).await;
        tenant.holds("db", &[("a", "2")]).await;

        let live = store(world).get("Secret", &entry(world, "db")).await;
        tenant.remove("db").await;
        tenant.holds("clone", &[("own", "1")]).await;
        let mut kept = world.api.list("Secret", &world.system).await;
        kept.retain(|secret| secret["type"] == "Opaque");
        assert!(!kept.is_empty());
        for secret in kept.iter().chain([&live]) {
            assert_eq!(secret["metadata"]["labels"]["example.com/team"], "platform", "{}", secret.name());
        }
    });
}

#[test]
fn orphaning_or_deleting_the_crd_keeps_everything_for_a_successor_of_any_name() {
    e2e_alone(async |world| {
        let tenant = Tenant::of(world);
        let controller = world.start(CHART, json!({})).await;
        let secret = json!({"name": "db", "linkedTo": [{"serviceAccount": {"managed": {"name": "bot"}}}]});
        tenant.declare_here("first", secret.clone()).await;
        tenant.upload("first", &[("a", "1")]).await;
        tenant.ready("first").await;
        let uids = async || {
            let both = [tenant.get("Secret", "db").await, tenant.get("ServiceAccount", "bot").await];
            both.map(|object| object["metadata"]["uid"].clone())
        };
        let before = uids().await;
        let orphan = ["delete", "remotesecret", "first", "--namespace", tenant.ns, "--cascade=orphan", "--wait=false"];
        world.cluster.kubectl(&orphan).await.unwrap();
        // The garbage collector may take half a minute to learn of a new kind, and to remove its own finalizer.
        until("the finalizers to go", async || {
            let left = world.api.get(KIND, tenant.ns, "first").await.unwrap_or_default();
            !left["metadata"]["finalizers"].to_string().contains("appstudio")
        })
        .await;
        store(world).holds(&entry(world, "first"), &[("a", "1")]).await;

        tenant.declare_here("second", secret).await;
        tenant.upload("second", &[("b", "2")]).await;
        tenant.ready("second").await;
        tenant.holds("db", &[("b", "2")]).await;
        tenant.delete("CustomResourceDefinition", "remotesecrets.appstudio.redhat.com").await;
        tenant.gone(KIND, "second").await;
        controller.stop().await;
        assert_eq!(uids().await, before);
        store(world).holds(&entry(world, "second"), &[("b", "2")]).await;
    });
}
