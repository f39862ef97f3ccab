//! What happens to the Secret is undone, or kept if it is a valid identity.

use quintet_tests::{Object, api, e2e, json, until};

use crate::{Fixture, NAME, archives, parsed};

#[test]
fn a_deleted_emptied_or_edited_secret_is_restored_without_a_call() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        fixture.start().await;
        let good = fixture.working().await.data();
        let restored = async || fixture.wait(|secret| secret.data() == good).await;

        fixture.delete().await;
        restored().await;
        fixture.event("Restored").await;
        fixture.patch(json!({"data": null})).await;
        restored().await;
        let old_time = api::encode("\"2020-01-01T00:00:00Z\"");
        fixture.patch(json!({"data": {"token": api::encode("edited"), "bridge-local-time": old_time}})).await;
        restored().await;
        fixture.patch(json!({"immutable": true, "data": {"installation-id": null}})).await;
        assert!(restored().await["immutable"].is_null());
        assert_eq!(fixture.bridge.calls().len(), 1);
    });
}

#[test]
fn corrupt_values_of_any_size_are_archived_and_the_newest_three_stay() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        let controller = fixture.start().await;
        let good = fixture.working().await.value("bridge-token");
        let values = [
            format!(r#"{{"id": "", "auth_object": {{"secret": "{}"}}}}"#, world.marker()),
            "[".repeat(1_040_000),
            format!("id: {}: x", world.marker()),
            format!(r#"{{"id": "x", "auth_object": "{}"}}"#, world.marker()),
        ];
        for value in &values[..3] {
            fixture.set("bridge-token", value).await;
            fixture.wait(|secret| secret.value("bridge-token") == good).await;
        }
        controller.stop().await;
        fixture.set("bridge-token", &values[3]).await;
        controller.start();

        let secret = fixture.wait(|secret| secret.value("bridge-token") == good).await;
        assert!(archives(&secret) == [&values[1][..65536], &values[2], &values[3]]);
        fixture.delete().await;
        assert!(fixture.working().await.data() == secret.data());
        assert_eq!(fixture.bridge.calls().len(), 1);
    });
}

#[test]
fn another_identity_wins_and_of_one_identity_the_later_token() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        let release = world.install(NAME, fixture.values()).await;
        tokio::join!(world.replica(&release), world.replica(&release));
        let first = fixture.working().await;
        fixture.request_refresh().await;
        let second = fixture.renewed(&first).await;

        let mut older = parsed(&first, "bridge-token");
        older["auth_object"]["expires_at"] = "2020-01-01T00:00:00Z".into();
        fixture.set("bridge-token", older.to_string()).await;
        fixture.wait(|secret| secret.data() == second.data()).await;

        let other = fixture.bridge.register();
        let by_hand = format!("\u{feff}{}", serde_yaml::to_string(&other).unwrap().replace('\n', "\r\n"));
        fixture.set("bridge-token", by_hand).await;
        fixture.renewed(&second).await;
        world.settle().await;
        let third = fixture.get().await;
        assert_eq!(
            (parsed(&third, "bridge-token"), archives(&third)),
            (other, vec![second.value("bridge-token").unwrap()])
        );
    });
}

#[test]
fn a_fight_slows_repairs_and_is_reported_but_holds_up_no_refresh() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        let controller = fixture.start().await;
        let first = fixture.working().await;
        let mut round = 0;
        until("a fight to be reported", async || {
            round += 1;
            fixture.set("bridge-token", format!("garbage {round}")).await;
            controller.log().contains("Contested")
        })
        .await;
        assert!(fixture.event("Contested").await.contains("managedFields"));
        fixture.request_refresh().await;
        fixture.renewed(&first).await;
        assert_eq!(fixture.bridge.calls().len(), 2);
    });
}
