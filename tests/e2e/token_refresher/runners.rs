//! Runner tokens from a personal access token, and what is reported about them.

use quintet_tests::doubles::github::ALL_SCOPES;
use quintet_tests::{Object, e2e, json, until};

use crate::{KIND, Rig, annotation, runners, seconds, with};

#[test]
fn each_scope_gets_a_token_and_its_expiry_is_reported() {
    e2e(async |world| {
        let (rig, ns) = (Rig::start(world).await, &world.namespace);
        world.api.apply(&rig.github.example(ns, "runner.yaml")).await;
        rig.apply("organization", runners("github")).await;
        rig.apply("enterprise", with(runners("github"), "githubRunner", json!({"enterprise": "acme-corp"}))).await;
        assert_eq!(rig.token("organization").await.target, "orgs/acme");
        assert_eq!(rig.token("enterprise").await.target, "enterprises/acme-corp");
        let token = rig.token("runner-token").await;
        assert_eq!(token.target, "repos/acme/widgets");

        let (status, secret) = (rig.ready("runners").await["status"].take(), rig.get("Secret", "runner-token").await);
        let expiry = token.expires.to_string();
        assert_eq!(Vec::from_iter(secret.data().into_keys()), ["runnertoken"]);
        assert_eq!([status.text("/expiresAt"), annotation(&secret, "quintet.dev/expires-at")], [&expiry, &expiry]);
        let issued = seconds(annotation(&secret, "quintet.dev/issued-at"));
        let share = (seconds(status.text("/nextRefreshAt")) - issued) as f64 / (seconds(&expiry) - issued) as f64;
        assert!((0.449..0.501).contains(&share), "{status}");
        assert_eq!(rig.gauge("credential_expiry_timestamp_seconds", "runners").await, Some(seconds(&expiry) as f64));
        assert_eq!(rig.gauge("consecutive_failures", "runners").await, Some(0.0));
        assert_eq!(world.api.wait_event(ns, "runners", "Issued").await["type"], "Normal");
        let table = world.cluster.kubectl(&["get", "managedtoken", "runners", "--namespace", ns]).await.unwrap();
        let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(6).collect();
        assert_eq!(row, ["runners", "True", "Issued", "runner-token", &expiry, status.text("/nextRefreshAt")]);
        assert_eq!(rig.github.calls().len(), 3);

        rig.remove("runners").await;
        assert!(rig.get("Secret", "runner-token").await.is_null());
        until("its series to go", async || !rig.controller.metrics().await.contains(r#"object_name="runners""#)).await;
    });
}

#[test]
fn a_changed_input_refreshes_at_once_also_across_a_restart_and_nothing_else_does() {
    e2e(async |world| {
        let rig = Rig::start(world).await;
        rig.apply("runners", runners("github")).await;
        let mut token = rig.token("runners").await;
        let mut login = String::new();
        for while_down in [false, true] {
            for change in ["spec", "credential", "annotation", "token"] {
                rig.ready("runners").await;
                if while_down {
                    rig.controller.stop().await;
                }
                let issued = rig.github.issued();
                match change {
                    "spec" => {
                        rig.patch(KIND, "runners", json!({"spec": {"refreshBefore": format!("{issued}m")}})).await
                    }
                    "credential" => {
                        login = rig.github.personal_token(ALL_SCOPES);
                        rig.put_secret("github", &[("token", &login)]).await;
                    }
                    "annotation" => rig.force_refresh("runners").await,
                    _ => rig.patch("Secret", "runners", json!({"stringData": {"runnertoken": "edited"}})).await,
                }
                if while_down {
                    rig.controller.start();
                }
                token = rig.token_after("runners", &token).await;
                assert_eq!(rig.github.issued(), issued + 1, "{change}");
            }
            assert_eq!(rig.github.calls().last().unwrap().bearer, login);
        }

        // The same credential as another tool or an editor saves it, and edits that concern nobody.
        rig.put_secret("github", &[("github_token", &format!("\u{feff}{login}\r\n")), ("note", "rotated")]).await;
        rig.patch(KIND, "runners", json!({"metadata": {"labels": {"team": "ci"}}})).await;
        world.settle().await;
        assert_eq!(rig.ready("runners").await["status"]["observedGeneration"], 3);
        assert_eq!(rig.token("runners").await.value, token.value);
        assert_eq!(world.api.events(&world.namespace, "runners").await.len(), 1, "a refresh is no change of state");
    });
}
