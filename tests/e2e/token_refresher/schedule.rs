//! Refreshes and retries on the real clock. The simulation in the controller's crate covers the rest.

use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use quintet_tests::doubles::github::{ALL_SCOPES, GitHub, Limit};
use quintet_tests::services::relay::{Gate, Relay};
use quintet_tests::{Object, e2e, json, until, wait};

use crate::{KIND, Rig, annotation, runners, seconds, with};

#[test]
fn a_token_is_refreshed_when_due_and_an_outage_leaves_the_last_one_in_place() {
    e2e(async |world| {
        let rig = Rig::start(world).await;
        rig.github.state().lifetime = 8;
        rig.apply("runners", runners("github")).await;
        let due = seconds(rig.ready("runners").await.text("/status/nextRefreshAt"));
        let issued_at = async || seconds(annotation(&rig.get("Secret", "runners").await, "quintet.dev/issued-at"));
        let first = issued_at().await;
        until("a refresh", async || issued_at().await != first).await;
        assert!(issued_at().await >= due, "it came early");

        rig.github.state().trouble = Some(Box::new(|_| Some((StatusCode::BAD_GATEWAY, "<html>").into_response())));
        let status = rig.fails("runners", "IssuerUnavailable", &["502: an HTML page"]).await["status"].take();
        let last = rig.get("Secret", "runners").await;
        assert_eq!(status.text("/expiresAt"), annotation(&last, "quintet.dev/expires-at"));
        until("a retry", async || rig.gauge("consecutive_failures", "runners").await >= Some(2.0)).await;
        let in_place = rig.gauge("credential_expiry_timestamp_seconds", "runners").await;
        assert_eq!(in_place, Some(seconds(status.text("/expiresAt")) as f64));
        assert_eq!(rig.get("Secret", "runners").await, last);
        assert_eq!(world.api.wait_event(&world.namespace, "runners", "IssuerUnavailable").await["type"], "Warning");

        rig.github.state().lifetime = 3600;
        rig.github.state().trouble = None;
        rig.ready("runners").await;
        assert_ne!(rig.get("Secret", "runners").await.data(), last.data());
        assert_eq!(rig.gauge("consecutive_failures", "runners").await, Some(0.0));
    });
}

#[test]
fn a_lapse_is_reported_on_time_while_the_issuer_asks_for_a_longer_wait() {
    e2e(async |world| {
        let rig = Rig::start(world).await;
        rig.github.state().lifetime = 8;
        rig.apply("runners", runners("github")).await;
        rig.ready("runners").await;
        let down = || (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "3000")]).into_response();
        rig.github.state().trouble = Some(Box::new(move |_| Some(down())));
        let token = rig.fails("runners", "IssuerUnavailable", &["the credential expired at"]).await;
        assert_eq!(world.api.wait_event(&world.namespace, "runners", "Expired").await["type"], "Warning");
        let expiry = seconds(token.text("/status/expiresAt")) as f64;
        assert_eq!(rig.gauge("credential_expiry_timestamp_seconds", "runners").await, Some(expiry));
        assert_eq!(rig.github.calls().iter().filter(|call| call.status == 503).count(), 1);
        world.ends_unwell();
    });
}

#[test]
fn neither_a_skewed_clock_nor_a_long_margin_causes_a_storm() {
    e2e(async |world| {
        let rig = Rig::start(world).await;
        for (name, skew, margin, expected) in
            [("behind", -7200, "10m", 3000), ("ahead", 7200, "10m", 3000), ("eager", 0, "2h", 360)]
        {
            rig.github.state().skew = skew;
            let before = Timestamp::now().as_second();
            rig.apply(name, with(runners("github"), "refreshBefore", json!(margin))).await;
            let status = rig.ready(name).await["status"].take();
            let after = Timestamp::now().as_second();
            for (field, wait) in [("/expiresAt", 3600), ("/nextRefreshAt", expected)] {
                assert!((before - 20..=after).contains(&(seconds(status.text(field)) - wait)), "{name}: {status}");
            }
        }
        world.settle().await;
        assert_eq!(rig.github.calls().len(), 3);
    });
}

#[test]
fn a_failed_write_is_retried_with_the_token_already_issued() {
    e2e(async |world| {
        let (rig, api, ns) = (Rig::start(world).await, &world.api, &world.namespace);
        let bound = api.list("RoleBinding", ns).await.remove(0)["roleRef"].take();
        let kind = bound.text("/kind");
        let mut role = api.get(kind, ns, bound.text("/name")).await.unwrap();
        let (rules, user) = (role["rules"].clone(), world.requests()[0].user.clone());
        let on_secrets =
            role["rules"].as_array_mut().unwrap().iter_mut().find(|rule| rule["resources"][0] == "secrets");
        on_secrets.unwrap()["verbs"] = json!(["get", "list", "watch"]);
        rig.patch(kind, role.name(), json!({"rules": role["rules"]})).await;
        api.wait_access(&user, &json!({"namespace": ns, "resource": "secrets", "verb": "create"}), false).await;
        world.expect_forbidden("/secrets");

        rig.apply("runners", runners("github")).await;
        rig.fails("runners", "Forbidden", &["cannot create Secret", "grant that permission"]).await;
        until("a retry", async || world.requests().iter().filter(|request| request.code == 403).count() >= 2).await;
        assert_eq!(rig.gauge("credential_expiry_timestamp_seconds", "runners").await, None);
        rig.patch(kind, role.name(), json!({"rules": rules})).await;
        rig.ready("runners").await;
        rig.token("runners").await;
        assert_eq!(rig.github.calls().len(), 1);
    });
}

#[test]
fn either_rate_limit_pauses_every_token_of_that_credential_and_no_other() {
    e2e(async |world| {
        let rig = Rig::start(world).await;
        let limit = async |name: &str, kind, seconds| {
            let login = rig.github.personal_token(ALL_SCOPES);
            rig.put_secret(name, &[("token", &login)]).await;
            rig.put_secret(&format!("{name}-copy"), &[("github_token", &login)]).await;
            let until = Timestamp::now() + SignedDuration::from_secs(seconds);
            rig.github.state().limits.insert(login.clone(), (kind, until));
            rig.apply(&format!("{name}-a"), runners(name)).await;
            login
        };
        let calls_as = |login: &str| rig.github.calls().iter().filter(|call| call.bearer == login).count();
        for (name, kind) in [("primary", Limit::Primary), ("secondary", Limit::Secondary)] {
            let login = limit(name, kind, 900).await;
            rig.fails(&format!("{name}-a"), "RateLimited", &[]).await;
            rig.apply(&format!("{name}-b"), runners(&format!("{name}-copy"))).await;
            rig.fails(&format!("{name}-b"), "RateLimited", &[&format!("{name}-copy")]).await;
            rig.force_refresh(&format!("{name}-a")).await;
            wait::steady("calls to stop", Duration::from_millis(1500), async || calls_as(&login)).await;
            assert_eq!(calls_as(&login), 1);
        }
        rig.apply("other", runners("github")).await;
        rig.ready("other").await;

        let login = limit("brief", Limit::Secondary, 2).await;
        rig.ready("brief-a").await;
        assert!(calls_as(&login) <= 2, "it came back before the limit had ended");
        assert_eq!(rig.get(KIND, "primary-a").await.condition("Ready")["reason"], "RateLimited");
        world.ends_unwell();
    });
}

#[test]
fn an_edit_during_a_call_does_not_cost_that_pass_its_status() {
    struct Open;
    impl Gate for Open {}
    e2e(async |world| {
        let github = GitHub::start(world);
        let relay = world.keep(Relay::new(&github.url, Arc::new(Open)));
        let rig = Rig::with(world, github, json!({"allowEndpoints": [relay.server.url]})).await;
        let mut spec = runners("github");
        spec["githubRunner"]["apiUrl"] = relay.server.url.as_str().into();
        let held = relay.hold("POST");
        rig.apply("runners", spec.clone()).await;
        held.met().await;
        rig.apply("runners", with(spec, "secret", json!({"labels": {"edit": "second"}}))).await;
        world.settle().await;
        drop(held);
        rig.ready("runners").await;
        let reported =
            world.writes().into_iter().filter(|write| write.resource.ends_with("/status") && write.code == 200);
        assert_eq!(Vec::from_iter(reported.map(|write| write.body[1]["value"]["observedGeneration"].clone())), [1, 2]);
    });
}
