//! The client credentials grant, against an authorization server that we did not write.

use std::sync::Arc;

use axum::Json;
use axum::response::IntoResponse;
use axum::routing::post;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use quintet_tests::doubles::github::{self, GitHub};
use quintet_tests::server::Server;
use quintet_tests::services::oauth2::AuthorizationServer;
use quintet_tests::{Object, Value, api, e2e, example, json, until};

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
fn a_real_server_takes_a_jwt_that_is_signed_with_an_rsa_or_a_p256_key() {
    e2e(async |world| {
        let rsa = github::pkcs8(&github::new_key());
        let p256 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
        world.planted.add(rsa.lines().nth(12).unwrap());
        let keys = [("rsa", &*rsa), ("p256", &p256)];
        let server = world.keep(AuthorizationServer::with_signer("api", &world.marker(), 900, &keys).await);
        let rig = Rig::with(world, GitHub::start(world), json!({"allowEndpoints": [server.token_url]})).await;
        let mut spec = api::documents(&example("token-refresher/private-key-jwt.yaml"))[0]["spec"].take();
        spec["oauth2"]["tokenUrl"] = server.token_url.as_str().into();
        let put = async |id, key| {
            rig.put_secret("orders-key", &[("client-id", "signer"), ("key-id", id), ("private-key", key)]).await
        };
        put("p256", &rsa).await;
        rig.apply("orders", spec.clone()).await;
        rig.fails("orders", "CredentialsRejected", &["invalid_client", "private-key and key-id"]).await;

        let mut last = None;
        let mut next_token = async || {
            let is_new = |secret: &Value| secret.value("token") != last;
            last = world.api.wait("Secret", &world.namespace, "orders", is_new).await.value("token");
            let facts = server.introspect(last.as_ref().unwrap()).await;
            assert_eq!((&facts["active"], facts.text("/client_id")), (&json!(true), "signer"));
        };
        for (id, key) in keys {
            put(id, key).await;
            next_token().await;
        }
        // The server refuses a jti that it has seen, and takes its own name as the audience too.
        spec["oauth2"]["audience"] = server.token_url.trim_end_matches("/token").into();
        rig.apply("orders", spec).await;
        next_token().await;
        rig.ready("orders").await;
    });
}

#[test]
fn servers_that_bend_the_standard_are_served_without_a_warning() {
    e2e(async |world| {
        let (secret, token) = (format!("made/Up+{}~1==", world.marker()), world.marker());
        let (expected, start) =
            (format!("Basic {}", api::encode(format!("shop:{secret}"))), Arc::new(std::sync::OnceLock::new()));
        let reply =
            move |suffix: i64, life: i64| Json(json!({"access_token": format!("{token}{suffix}"), "expires_in": life}));
        let (zero, high, raw) = (reply(0, 0), reply(0, 1_200_000), reply(0, 1200));
        let undecoding = async move |headers: HeaderMap| match headers["authorization"] == expected {
            true => raw.into_response(),
            false => {
                (StatusCode::UNAUTHORIZED, Json(json!({"errorCode": "invalid_client", "errorSummary": "Bad secret"})))
                    .into_response()
            }
        };
        // One token for twelve seconds, however often it is asked, and then one for an hour.
        let repeating = async move || {
            let left = 12 + start.get_or_init(Timestamp::now).as_second() - Timestamp::now().as_second();
            if left >= 0 { reply(1, left) } else { reply(2, 3600) }
        };
        let routes = axum::Router::new().route("/raw", post(undecoding)).route("/repeating", post(repeating));
        let server =
            world.keep(Server::http(routes.route("/zero", post(async || zero)).route("/high", post(async || high))));
        let rig = Rig::with(world, GitHub::start(world), json!({"allowEndpoints": [server.url]})).await;
        rig.put_secret("client", &[("client-id", "shop"), ("client-secret", &secret)]).await;
        let apply = async |name: &str, fields: Value| {
            let oauth2 = with(fields, "tokenUrl", json!(format!("{}/{name}", server.url)));
            rig.apply(name, json!({"credentialsSecret": "client", "oauth2": oauth2})).await;
        };
        apply("repeating", json!({})).await;
        apply("raw", json!({})).await;
        rig.fails("raw", "CredentialsRejected", &["invalid_client: Bad secret", "BasicRaw"]).await;
        for (name, fields, life) in [
            ("raw", json!({"clientAuth": "BasicRaw"}), 1200),
            ("zero", json!({"assumedLifetime": "1h"}), 3600),
            ("high", json!({"maxLifetime": "20m"}), 1200),
        ] {
            apply(name, fields).await;
            rig.ready(name).await;
            assert!(lives(&rig.get("Secret", name).await, life), "{name}");
        }
        until("the next token", async || {
            rig.get("Secret", "repeating").await.value("token").is_some_and(|it| it.ends_with('2'))
        })
        .await;
        world.settle().await;
        let events = world.api.events(&world.namespace, "repeating").await;
        assert_eq!(Vec::from_iter(events.iter().map(|event| event.text("/reason"))), ["Issued"]);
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
