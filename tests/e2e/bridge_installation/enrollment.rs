//! A vendor can tell who registered, and what it answers is kept.

use std::collections::BTreeSet;

use quintet_tests::doubles::bridge::{Call, Trouble};
use quintet_tests::{Object, api, e2e, json, until};

use crate::{Fixture, NAME, archives, saved_key};

#[test]
fn a_missing_or_refused_token_is_named_and_a_corrected_one_is_tried_at_once() {
    e2e(async |world| {
        let (fixture, api, ns) = (Fixture::new(world), &world.api, &world.system);
        let token = fixture.bridge.require_enrollment();
        let values = json!({"apiUrl": fixture.bridge.url(), "enrollmentSecret": "enrollment", "revokedAfter": "1s"});
        let controller = world.start(NAME, values).await;
        fixture.told("EnrollmentMissing", &format!("Secret {ns}/enrollment does not exist")).await;
        fixture.enroll("Token", &token).await;
        controller.wait_log("has no key token").await;
        assert!(fixture.bridge.calls().is_empty());

        fixture.enroll("token", &world.marker()).await;
        fixture.told("EnrollmentRefused", "401 (unknown_token); put a valid token").await;
        // So that nothing but the correction can bring the next call.
        fixture.bridge.set_trouble(Some(Trouble::RateLimit(3600)));
        fixture.reported(&controller, "RateLimited").await;
        fixture.bridge.set_trouble(None);
        fixture.enroll("token", &format!("\u{feff}{token}\r\n")).await;
        let first = fixture.working().await;

        api.delete("Secret", ns, "enrollment").await;
        fixture.request_refresh().await;
        let second = fixture.renewed(&first).await;
        fixture.reported(&controller, "Ready").await;

        fixture.bridge.revoke();
        fixture.request_refresh().await;
        fixture.reported(&controller, "EnrollmentMissing").await;
        fixture.enroll("token", &token).await;
        let third = fixture.renewed(&second).await;

        let calls = fixture.bridge.calls();
        let bears_token = |call: &&Call| call.headers.iter().any(|(_, value)| value.contains(&token));
        let enrolled: Vec<_> = calls.iter().filter(bears_token).map(|call| (&*call.path, &*call.body)).collect();
        let path = "/vendor/operator/installations";
        assert_eq!(enrolled, [(path, ""), (path, r#"{"previous_id":"installation-1"}"#)]);
        assert!(third.data().keys().all(|key| !third.value(key).unwrap().contains(&token)));
    });
}

#[test]
fn kept_fields_last_as_long_as_their_installation_and_a_misspelt_one_is_reported() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        let values = |fields| json!({"apiUrl": fixture.bridge.url(), "keepFields": fields, "revokedAfter": "1s"});
        let refused = world.install(NAME, values(json!(["token"]))).await.launch().await.output().await.unwrap_err();
        assert!(refused.contains("keeps a key of that name itself"), "{refused}");
        let license = world.marker();
        fixture.bridge.set_settings(json!({"license": license, "limits": {"nodes": 3}, "region": "eu"}));
        let controller = world.start(NAME, values(json!(["license", "limits", "regoin"]))).await;
        let first = fixture.working().await;
        let kept = |secret: &quintet_tests::Value| ["license", "limits", "region"].map(|key| secret.value(key));
        assert_eq!(kept(&first), [Some(license), Some(r#"{"nodes":3}"#.to_owned()), None]);
        fixture.told("FieldMissing", "has no key regoin").await;

        fixture.request_refresh().await;
        let second = fixture.renewed(&first).await;
        assert_eq!(kept(&second), kept(&first));
        fixture.delete().await;
        assert!(fixture.working().await.data() == second.data());
        controller.stop().await;
        fixture.patch(json!({"data": {"license": api::encode("edited"), "limits": null, "bridge-token": null}})).await;
        controller.start();
        fixture.wait(|secret| secret.data() == second.data()).await;
        fixture.set("regoin", "by hand").await;
        fixture.reported(&controller, "Ready").await;

        fixture.bridge.set_settings(json!({"license": "another", "limits": 5}));
        fixture.bridge.revoke();
        fixture.request_refresh().await;
        let third = fixture.renewed(&second).await;
        assert_eq!(kept(&third), [Some("another".to_owned()), Some("5".to_owned()), None]);
        assert!(archives(&third)[0].contains(&second.value("license").unwrap()));
    });
}

#[test]
fn a_vendors_slip_makes_no_second_installation_unless_an_admin_gives_up() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        let values = |cluster| json!({"apiUrl": fixture.bridge.url(), "metadata": {"cluster": cluster}});
        let requests =
            || BTreeSet::from_iter(fixture.bridge.calls().into_iter().map(|it| (it.idempotency_key, it.body)));
        fixture.bridge.set_trouble(Some(Trouble::Slip));
        let controller = world.start(NAME, values("old")).await;
        fixture.told("BadReply", "change quintet.dev/refresh").await;
        let key = saved_key(&fixture.get().await).unwrap();
        fixture.bridge.set_trouble(Some(Trouble::Reply(403, String::new())));
        fixture.event("Rejected").await;
        controller.stop().await;

        fixture.bridge.set_trouble(Some(Trouble::Slip));
        let controller = world.start(NAME, values("Acme, \"$(HOME)\"")).await;
        fixture.reported(&controller, "BadReply").await;
        assert_eq!(requests(), [(key.clone(), r#"{"metadata":{"cluster":"old"}}"#.to_owned())].into());
        assert_eq!(fixture.bridge.installations(), 1);

        fixture.request_refresh().await;
        until("a second installation", async || fixture.bridge.installations() == 2).await;
        fixture.bridge.set_trouble(None);
        assert_eq!(fixture.working().await.value("installation-id").unwrap(), "installation-2");
        assert_eq!(fixture.bridge.calls().pop().unwrap().body, r#"{"metadata":{"cluster":"Acme, \"$(HOME)\""}}"#);
        assert_eq!((fixture.bridge.installations(), requests().len()), (2, 2));
    });
}
