//! The client credentials grant, against an authorization server that we did not write.

use axum::Json;
use axum::response::IntoResponse;
use quintet_tests::doubles::github::GitHub;
use quintet_tests::services::oauth2::AuthorizationServer;
use quintet_tests::{Object, Value, api, e2e, example, json};

use crate::{Rig, annotation, seconds, with};

/// Whether the Secret's annotations give its token about this life, less the time that the call took.
fn lives(secret: &Value, life: i64) -> bool {
    let [issued, expires] =
        ["issued", "expires"].map(|time| seconds(annotation(secret, &format!("quintet.dev/{time}-at"))));
    (life - 20..=life).contains(&(expires - issued))
}

#[test]
fn a_real_server_grants_tokens_by_both_ways_of_client_authentication() {
    e2e(async |world| {
        // Both need form encoding before they go into a Basic header.
        let (id, secret) = ("shop:eu west", format!("{}+%&=: /", world.marker()));
        let server = world.keep(AuthorizationServer::start(id, &secret, 900).await);
        let counted = server.clone();
        world.count_as_writes(move || counted.grants().len());
        let rig = Rig::with(world, GitHub::start(world), json!({"allowEndpoints": [server.token_url]})).await;
        rig.put_secret("orders-client", &[("client-id", id), ("client-secret", &format!("{secret}\n"))]).await;
        let mut spec = api::documents(&example("token-refresher/oauth2.yaml"))[0]["spec"].take();
        spec["oauth2"]["tokenUrl"] = server.token_url.as_str().into();
        let changed = |field, value| with(spec.clone(), "oauth2", with(spec["oauth2"].clone(), field, value));

        for (name, spec) in [("orders-api", spec.clone()), ("in-body", changed("clientAuth", json!("Body")))] {
            rig.apply(name, spec).await;
            rig.ready(name).await;
            let secret = rig.get("Secret", name).await;
            let token = secret.value("token").unwrap();
            world.planted.add(&token);
            let facts = server.introspect(&token).await;
            assert_eq!(facts["active"], true);
            assert_eq!(
                [facts.text("/scope"), facts.text("/aud")],
                ["orders:read orders:write", "https://orders.example"]
            );
            assert!(lives(&secret, 900));
            assert!(seconds(annotation(&secret, "quintet.dev/expires-at")) <= facts["exp"].as_i64().unwrap());
        }
        assert_eq!(server.grants(), ["header", "body"]);

        rig.apply("elsewhere", changed("parameters", json!({"resource": "https://other.example"}))).await;
        rig.fails("elsewhere", "RequestRefused", &["invalid_target", "correct scopes and parameters"]).await;
        rig.remove("elsewhere").await;
        let last = rig.get("Secret", "orders-api").await;
        rig.put_secret("orders-client", &[("client-id", id), ("client-secret", &world.marker())]).await;
        rig.fails("orders-api", "CredentialsRejected", &["invalid_client", "orders-client"]).await;
        rig.put_secret("orders-client", &[("client-id", id), ("client_secret", &secret)]).await;
        rig.fails("orders-api", "CredentialsInvalid", &["add the key client-secret"]).await;
        rig.put_secret("orders-client", &[("client-id", id), ("client-secret", &secret)]).await;
        rig.ready("orders-api").await;
        rig.ready("in-body").await;
        assert_eq!(rig.get("Secret", "orders-api").await, last);
    });
}

#[test]
fn expires_in_may_be_a_string_or_absent() {
    e2e(async |world| {
        // oidc-provider always sends a number, so these replies are canned.
        let (rig, token) = (Rig::start(world).await, world.marker());
        rig.github.state().trouble = Some(Box::new(move |call| {
            let reply = json!({"access_token": token, "token_type": "bearer"});
            Some(
                Json(if call.path == "/string" { with(reply, "expires_in", json!("1200")) } else { reply })
                    .into_response(),
            )
        }));
        rig.put_secret("client", &[("client-id", "shop"), ("client-secret", &world.marker())]).await;
        for (name, assumed, life) in
            [("string", json!("2h"), 1200), ("absent", Value::Null, 600), ("told", json!("2h"), 7200)]
        {
            let oauth2 = json!({"tokenUrl": format!("{}/{name}", rig.github.url), "assumedLifetime": assumed});
            rig.apply(name, json!({"credentialsSecret": "client", "oauth2": oauth2})).await;
            rig.ready(name).await;
            assert!(lives(&rig.get("Secret", name).await, life), "{name}");
        }
    });
}
