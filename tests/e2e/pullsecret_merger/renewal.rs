//! The life of an ECR token, against the double.

use std::time::Duration;

use quintet_tests::doubles::ecr::{Ecr, KEY_ID};
use quintet_tests::{e2e, eventually, until};

use super::*;

pub const REGISTRY: &str = "210987654321.dkr.ecr.eu-west-1.amazonaws.com";

/// An ECR source with the double's access key.
pub fn ecr_source(world: &World, name: &str, extra: &[(&str, &str)]) -> Value {
    let key = format!("{}\r\n", world.marker());
    let base = [("accessKeyID", KEY_ID), ("secretKey", &key), ("region", "eu-west-1\n"), ("accountID", "210987654321")];
    typed(ECR_TYPE, &world.system, name, &[&base, extra].concat())
}

#[test]
fn a_token_is_renewed_at_half_its_life_and_outlives_an_outage_until_it_expires() {
    e2e(async |world| {
        let (api, ns, ecr) = (&world.api, &world.namespace, Ecr::start(world, None));
        ecr.set_life(8);
        api.apply(&ecr_source(world, "ecr", &[])).await;
        api.apply(&docker_secret(&world.system, "hub", &[("hub.io", "1")])).await;
        let controller = start_by_flags(world, &["ecr", "hub"], json!({"extraEnv": ecr.env()})).await;
        let tokens = eventually("a renewal", async || Some(ecr.tokens()).filter(|tokens| tokens.len() > 1)).await;
        assert!(tokens[1].issued >= tokens[0].expires - Duration::from_secs(5), "it was renewed before half its life");

        let quoted = json!({"__type": "ServerException", "message": world.marker()}).to_string();
        ecr.set_outage(Some((500, quoted)));
        controller.wait_log("AWS answered 500 ServerException").await;
        wait_logins(api, ns, &[("hub.io", "1")]).await;
        assert!(jiff::Timestamp::now() >= ecr.tokens().last().unwrap().expires, "it was dropped before it expired");
        let expiry = async || controller.metric("quintet_credential_expiry_timestamp_seconds").await;
        assert!(api.wait_event(ns, "pull", "Expired").await.text("/message").starts_with("the credential expired at"));
        let lapse = Some(ecr.tokens().last().unwrap().expires.as_second() as f64);
        world.settle().await;
        assert_eq!(expiry().await, lapse);
        controller.restart().await;
        until("the lapse to outlast a restart", async || expiry().await == lapse).await;

        ecr.set_life(3600);
        ecr.set_outage(None);
        api.apply(&ecr_source(world, "ecr", &[])).await;
        let copy = api.wait("Secret", ns, "pull", |copy| passwords(copy).len() == 2).await;
        let token = ecr.tokens().pop().unwrap();
        assert_eq!(passwords(&copy)[REGISTRY], token.password);
        until("the expiry metric", async || expiry().await == Some(token.expires.as_second() as f64)).await;
    });
}

#[test]
fn a_bad_reply_or_login_keeps_the_last_token_and_holds_up_no_other_source() {
    e2e(async |world| {
        let (api, ns, ecr) = (&world.api, &world.namespace, Ecr::start(world, None));
        api.apply(&ecr_source(world, "ecr", &[])).await;
        api.apply(&ecr_source(world, "public", &[("public", "true")])).await;
        api.apply(&docker_secret(&world.system, "hub", &[("hub.io", "1")])).await;
        let controller = start_by_flags(world, &["ecr", "public", "hub"], json!({"extraEnv": ecr.env()})).await;
        let mut expected = passwords(&api.wait("Secret", ns, "pull", |_| true).await);
        assert_eq!(expected.keys().collect::<Vec<_>>(), [REGISTRY, "hub.io", "public.ecr.aws"]);
        assert_eq!(ecr.calls().len(), 2);

        let marker = world.marker();
        let without_expiry =
            json!({"authorizationData": [{"authorizationToken": api::encode(format!("AWS:{marker}"))}]});
        for (outage, change, cause) in [
            (Some((200, format!("<html>{marker}</html>"))), None, "AWS answered 200; that is not the service's own"),
            (Some((200, without_expiry.to_string())), None, "gives no expiry"),
            (None, Some(("accessKeyID", &*marker)), "UnrecognizedClientException; check the access key"),
            (None, Some(("region", &*marker)), "has an invalid region; give a region such as eu-west-1"),
        ] {
            ecr.set_outage(outage);
            api.apply(&ecr_source(world, "ecr", change.as_slice())).await;
            assert!(controller.wait_log(cause).await.contains("Its last good entries stay until"));
        }
        api.apply(&docker_secret(&world.system, "hub", &[("hub.io", "2")])).await;
        expected.insert("hub.io".into(), "2".into());
        api.wait("Secret", ns, "pull", |copy| passwords(copy) == expected).await;

        api.apply(&ecr_source(world, "ecr", &[])).await;
        api.wait("Secret", ns, "pull", |copy| passwords(copy)[REGISTRY] != expected[REGISTRY]).await;
    });
}
