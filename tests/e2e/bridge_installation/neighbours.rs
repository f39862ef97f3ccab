//! What other tools and people do around the Secret: policies, clones, finalizers and restores.

use quintet_tests::{Object, api, e2e, e2e_alone, json};

use crate::{Fixture, NAME, archives};

#[test]
fn labels_are_there_from_the_start_a_clone_is_left_alone_and_a_finalizer_is_named() {
    e2e(async |world| {
        let (fixture, api, ns) = (Fixture::new(world), &world.api, &world.system);
        let values = json!({"apiUrl": fixture.bridge.url(), "secretLabels": {"example.com/team": "platform"}});
        let controller = world.start(NAME, values).await;
        let is_labelled =
            |secret: &quintet_tests::Value| secret["metadata"]["labels"]["example.com/team"] == "platform";
        assert!(is_labelled(&fixture.get().await));
        let first = fixture.working().await;
        let mut clone = api::backed_up(first.clone());
        clone["metadata"]["name"] = "clone".into();
        let clone = api.create(&clone).await;

        fixture.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        fixture.delete().await;
        assert!(fixture.event("Conflict").await.contains("example.com/hold"));
        fixture.request_refresh().await;
        let second = fixture.renewed(&first).await;
        fixture.reported(&controller, "Conflict").await;

        fixture.patch(json!({"metadata": {"finalizers": null}})).await;
        let restored = fixture.wait(|secret| secret["metadata"]["uid"] != first["metadata"]["uid"]).await;
        assert!(restored.data() == second.data() && is_labelled(&restored));
        fixture.reported(&controller, "Ready").await;
        assert_eq!(api.get("Secret", ns, "clone").await, Some(clone));
    });
}

#[test]
fn an_immutable_secret_that_a_finalizer_holds_gets_no_token_that_could_not_be_saved() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        let controller = fixture.start().await;
        let first = fixture.working().await;
        fixture.patch(json!({"immutable": true, "metadata": {"finalizers": ["example.com/hold"]}})).await;
        fixture.request_refresh().await;
        assert!(fixture.event("Conflict").await.contains("example.com/hold"));
        fixture.reported(&controller, "Conflict").await;
        assert!(fixture.works(&fixture.get().await) && fixture.bridge.calls().len() == 1);

        fixture.patch(json!({"metadata": {"finalizers": null}})).await;
        fixture.renewed(&first).await;
    });
}

#[test]
fn whatever_etcd_is_restored_to_the_newest_identity_comes_back_from_memory() {
    e2e_alone(async |world| {
        let fixture = Fixture::new(world);
        let release = world.install(NAME, json!({"apiUrl": fixture.bridge.url(), "revokedAfter": "1s"})).await;
        let launch = release.launch().await;
        let unregistered = world.cluster.snapshot();
        world.spawn(launch);
        let revoked = fixture.working().await;
        let older_identity = world.cluster.snapshot();
        fixture.bridge.revoke();
        fixture.request_refresh().await;
        let replaced = fixture.renewed(&revoked).await;
        let older_token = world.cluster.snapshot();
        fixture.request_refresh().await;
        let mut newest = fixture.renewed(&replaced).await;

        // The first brings back an earlier request for a refresh, which counts as a new one.
        for (snapshot, refreshes) in [(older_token, 1), (older_identity, 0), (unregistered, 0)] {
            let calls = fixture.bridge.calls().len();
            world.cluster.restore(&snapshot).await;
            let before = std::mem::replace(&mut newest, fixture.working().await);
            if refreshes > 0 {
                newest = fixture.renewed(&before).await;
            }
            assert_eq!(fixture.bridge.calls().len(), calls + refreshes);
            assert_eq!(archives(&newest), [revoked.value("bridge-token").unwrap()]);
        }
        assert_eq!(fixture.bridge.installations(), 2);
    });
}
