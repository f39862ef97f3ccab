//! Each way to sign in to AWS, against moto.

use std::sync::Arc;

use axum::Router;
use http::{HeaderMap, StatusCode};
use quintet_tests::doubles::ecr::{Call, Ecr};
use quintet_tests::server::Server;
use quintet_tests::services::moto::{self, Moto};
use quintet_tests::{e2e, pki, until};

use super::*;

pub async fn start_aws(world: &World) -> (Arc<Moto>, Arc<Ecr>) {
    let moto = world.keep(Moto::start(&world.planted).await);
    // moto loads a service on its first call, which on a busy machine outlasts the SDK's patience.
    for (service, target, body) in [
        ("ecr", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken", "{}"),
        ("sts", "", "Action=GetCallerIdentity&Version=2011-06-15"),
    ] {
        let scope = format!("AWS4-HMAC-SHA256 Credential=admin/20260101/us-east-1/{service}/aws4_request, ");
        let format = if target.is_empty() { "x-www-form-urlencoded" } else { "x-amz-json-1.1" };
        let request = pki::client("").post(moto::shared().await).header("authorization", scope).body(body);
        let request = request.header("x-amz-target", target).header("content-type", format!("application/{format}"));
        request.send().await.unwrap().error_for_status().unwrap();
    }
    let ecr = Ecr::start(world, Some(&moto));
    (moto, ecr)
}

/// Each source gets a region of its own, which tells its calls apart.
fn source(namespace: &str, region: &str, extra: &[(&str, &str)]) -> Value {
    typed(ECR_TYPE, namespace, region, &[&[("region", region), ("accountID", "210987654321")], extra].concat())
}

fn only_call(ecr: &Ecr, service: &str, region: &str) -> Call {
    let mut calls = ecr.calls();
    calls.retain(|call| call.service == service && call.region == region);
    assert_eq!(calls.len(), 1, "calls to {service} in {region}");
    calls.remove(0)
}

fn role(moto: &Moto, name: &str) -> String {
    format!("arn:aws:iam::{}:role/{name}", moto.account)
}

/// Waits for the target, and returns its registries without the account.
async fn registries(world: &World, moto: &Moto) -> Vec<String> {
    let logins = passwords(&world.api.wait("Secret", &world.namespace, "pull", |_| true).await);
    assert!(logins.values().all(|password| *password == format!("{}-auth-token", moto.account)), "{logins:?}");
    logins.keys().map(|host| host.strip_prefix("210987654321.dkr.ecr.").unwrap().to_owned()).collect()
}

#[test]
fn keys_session_tokens_and_roles_get_tokens_for_another_account_in_any_partition() {
    e2e(async |world| {
        let ((moto, ecr), system) = (start_aws(world).await, &world.system);
        let (key, session) = (moto.new_key(), world.marker());
        let keys = [("accessKeyID", &*key.id), ("secretKey", &*key.secret)];
        let (one, two) = (role(&moto, "one"), role(&moto, "two"));
        let sources = [
            ("cn-north-1", ("roleArn", "")),
            ("eu-west-1", ("sessionToken", &*session)),
            ("eu-west-2", ("roleArn", &*one)),
            ("eu-west-3", ("roleArn", &*two)),
        ];
        for (region, extra) in sources {
            world.api.apply(&source(system, region, &[keys[0], keys[1], extra])).await;
        }
        start_by_flags(world, &sources.map(|(region, _)| region), json!({"extraEnv": ecr.env()})).await;
        let hosts = [
            "cn-north-1.amazonaws.com.cn",
            "eu-west-1.amazonaws.com",
            "eu-west-2.amazonaws.com",
            "eu-west-3.amazonaws.com",
        ];
        assert_eq!(registries(world, &moto).await, hosts);
        assert_eq!(only_call(&ecr, "ecr", "cn-north-1").key_id, key.id);
        assert_eq!(only_call(&ecr, "ecr", "eu-west-1").session_token, session);
        for (region, name) in [("eu-west-2", "one"), ("eu-west-3", "two")] {
            assert!(only_call(&ecr, "sts", region).body.contains(&format!("role%2F{name}")));
            assert_ne!(only_call(&ecr, "ecr", region).key_id, key.id);
        }
    });
}

/// Starts a controller with this identity, and checks a source with a role and one without.
/// A third, in the tenant's namespace, must not get to use it. Returns the two first signed calls.
async fn use_own_identity(world: &World, moto: &Moto, ecr: &Ecr, env: &[(&str, &str)]) -> [Call; 2] {
    let (api, ns, system) = (&world.api, &world.namespace, &world.system);
    api.apply(&source(system, "eu-west-1", &[])).await;
    api.apply(&source(system, "eu-west-2", &[("roleArn", &role(moto, "pull"))])).await;
    api.apply(&source(ns, "eu-west-3", &[])).await;
    let sources = [format!("{system}/eu-west-1"), format!("{system}/eu-west-2"), format!("{ns}/eu-west-3")];
    let values = json!({"sourceSecrets": sources, "targetSecret": format!("{ns}/pull"), "extraEnv": ecr.env()});
    let launch = world.install(CHART, values).await.launch().await;
    world.spawn(env.iter().fold(launch, |launch, (name, value)| launch.env(name, *value)));

    assert_eq!(registries(world, moto).await, ["eu-west-1.amazonaws.com", "eu-west-2.amazonaws.com"]);
    assert!(api.wait_event(ns, "pull", "SourceNotAllowed").await.text("/message").contains("add accessKeyID"));
    assert!(ecr.calls().iter().all(|call| call.region != "eu-west-3"));
    let calls = [only_call(ecr, "ecr", "eu-west-1"), only_call(ecr, "sts", "eu-west-2")];
    assert_ne!(only_call(ecr, "ecr", "eu-west-2").key_id, calls[1].key_id);
    world.ends_unwell();
    calls
}

fn token_file(world: &World, token: &str) -> String {
    let file = world.keep(tempfile::NamedTempFile::new().unwrap());
    std::fs::write(file.path(), token).unwrap();
    file.path().to_str().unwrap().to_owned()
}

#[test]
fn the_controllers_web_identity_serves_its_own_namespace_only() {
    e2e(async |world| {
        let ((moto, ecr), token) = (start_aws(world).await, world.marker());
        let env =
            [("AWS_WEB_IDENTITY_TOKEN_FILE", &*token_file(world, &token)), ("AWS_ROLE_ARN", &*role(&moto, "irsa"))];
        let calls = use_own_identity(world, &moto, &ecr, &env).await;
        assert!(calls.iter().all(|call| !call.session_token.is_empty()));
        let exchanges = ecr.calls().into_iter().filter(|call| call.body.contains(&format!("WebIdentityToken={token}")));
        assert_eq!(exchanges.count(), 2);
    });
}

#[test]
fn the_controllers_pod_identity_serves_its_own_namespace_only() {
    e2e(async |world| {
        let ((moto, ecr), token) = (start_aws(world).await, world.marker());
        let (key, file) = (moto.new_key(), token_file(world, &token));
        let expiry = jiff::Timestamp::now() + std::time::Duration::from_secs(3600);
        let credentials = json!({"AccessKeyId": key.id, "SecretAccessKey": key.secret, "Token": world.marker(), "Expiration": expiry.to_string()});
        let agent = world.keep(Server::http(Router::new().fallback(async move |headers: HeaderMap| {
            let known = headers.get("authorization").is_some_and(|given| *given == *token);
            if known { Ok(credentials.to_string()) } else { Err(StatusCode::UNAUTHORIZED) }
        })));
        let env =
            [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent.url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &*file)];
        assert!(use_own_identity(world, &moto, &ecr, &env).await.iter().all(|call| call.key_id == key.id));
    });
}

#[test]
fn a_renewal_that_hangs_holds_up_no_other_source() {
    e2e(async |world| {
        let (api, system, (moto, ecr)) = (&world.api, &world.system, start_aws(world).await);
        let login = || {
            let key = moto.new_key();
            source(system, "eu-west-1", &[("accessKeyID", &key.id), ("secretKey", &key.secret)])
        };
        api.apply(&login()).await;
        api.apply(&docker_secret(system, "hub", &[("hub.io", "1")])).await;
        let controller = start_by_flags(world, &["eu-west-1", "hub"], json!({"extraEnv": ecr.env()})).await;
        api.wait("Secret", &world.namespace, "pull", |_| true).await;

        let hang = moto.relay.hold("GetAuthorizationToken");
        api.apply(&login()).await;
        hang.met().await;
        api.apply(&docker_secret(system, "hub", &[("hub.io", "2")])).await;
        let copy = api.wait("Secret", &world.namespace, "pull", |copy| passwords(copy)["hub.io"] == "2").await;
        assert_eq!(passwords(&copy).len(), 2);
        assert!(!controller.log().contains("Unreachable"), "the change waited until the call gave up");
        let saved = states(world).await;
        drop(hang);
        until("the second token to be saved", async || states(world).await != saved).await;
        assert_eq!(ecr.calls().len(), 2);
    });
}
