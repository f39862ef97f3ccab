//! One installation is made, whatever happens around the call.

use std::collections::BTreeSet;

use quintet_tests::doubles::bridge::Trouble;
use quintet_tests::pod::Pod;
use quintet_tests::{Object, api, e2e, example, json};

use crate::{Fixture, NAME, parsed, saved_key};

#[test]
fn it_registers_once_and_pods_can_mount_the_identity() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        let refusal = world.try_install(NAME, NAME, json!({}), &[]).await.err().unwrap();
        assert!(refusal.contains("set apiUrl"), "{refusal}");
        let controller = world.start(NAME, json!({"apiUrl": fixture.bridge.url()})).await;
        let secret = fixture.working().await;
        fixture.event("Registered").await;

        let identity = parsed(&secret, "bridge-token");
        assert_eq!(secret.value("installation-id").unwrap(), identity.text("/id"));
        assert_eq!(secret.value("token").unwrap(), identity.text("/auth_object/secret"));
        let local_time: jiff::Timestamp = parsed(&secret, "bridge-local-time").text("").parse().unwrap();
        assert_eq!((local_time.subsec_nanosecond(), saved_key(&secret)), (0, None));
        let expiry: jiff::Timestamp = identity.text("/auth_object/expires_at").parse().unwrap();
        let series = format!(r#"quintet_credential_expiry_timestamp_seconds{{object_namespace="{}""#, world.system);
        quintet_tests::until("the expiry", async || {
            controller.metric(&series).await == Some(expiry.as_second() as f64)
        })
        .await;

        let yaml = example("bridge-installation.yaml");
        world.api.wait("ServiceAccount", &world.system, "default", |_| true).await;
        world.api.apply_yaml(&world.system, &yaml).await;
        let pod = Pod::new(&world.system, &api::documents(&yaml)[0]["spec"], "/containers/0");
        pod.sync_volumes(&world.api, "").await;
        let mounted = |name| std::fs::read_to_string(pod.path("/var/run/bridge").join(name)).unwrap();
        assert_eq!(fixture.bridge.holder(&mounted("token")), Some(mounted("installation-id")));

        world.settle().await;
        let writes: Vec<_> = world.writes().iter().map(|write| write.resource.clone()).collect();
        assert_eq!(
            (fixture.bridge.calls().len(), writes),
            (1, ["secrets", "secrets", "events"].map(String::from).into())
        );
    });
}

#[test]
fn a_lost_reply_a_deletion_and_a_crash_make_no_second_installation() {
    e2e(async |world| {
        let fixture = Fixture::new(world);
        fixture.bridge.set_trouble(Some(Trouble::LostReply));
        let controller = fixture.start().await;
        assert!(fixture.event("Unreachable").await.contains("check the URL"));
        let key = saved_key(&fixture.get().await).unwrap();

        fixture.delete().await;
        assert_eq!(saved_key(&fixture.get().await).unwrap(), key);
        controller.kill();
        fixture.bridge.set_trouble(None);
        controller.start();

        assert_eq!(saved_key(&fixture.working().await), None);
        let keys: BTreeSet<_> = fixture.bridge.calls().into_iter().map(|call| call.idempotency_key).collect();
        assert_eq!((fixture.bridge.installations(), keys), (1, [key].into()));
    });
}

#[test]
fn nothing_is_registered_that_could_not_be_saved() {
    e2e(async |world| {
        let (fixture, api, ns) = (Fixture::new(world), &world.api, &world.system);
        let release = world.install(NAME, fixture.values()).await;
        let allow = async |verbs: &[&str]| {
            let mut role = release.objects("Role").next().unwrap().clone();
            role["rules"][0]["verbs"] = json!(verbs);
            api.apply(&role).await;
            let patch = json!({"namespace": ns, "verb": "patch", "resource": "secrets", "name": NAME});
            api.wait_access(&release.user(), &patch, verbs.contains(&"patch")).await;
        };
        allow(&["get", "list", "watch"]).await;
        world.expect_forbidden("/secrets/");
        let controller = world.spawn(release.launch().await);

        let message = fixture.event("Forbidden").await;
        assert!(message.contains("cannot patch resource") && message.contains("grant that permission"), "{message}");
        assert!(!controller.is_ready().await && fixture.bridge.calls().is_empty());

        allow(&["get", "list", "watch", "create", "patch"]).await;
        fixture.working().await;
        fixture.event("Recovered").await;
        assert_eq!(fixture.bridge.calls().len(), 1);
    });
}

#[test]
fn a_terminating_namespace_gets_no_installation_and_that_is_no_error() {
    e2e(async |world| {
        let (fixture, api) = (Fixture::new(world), &world.api);
        let mut launch = world.install(NAME, fixture.values()).await.launch().await;
        // The chart's own roles would go with the namespace.
        let admin = world.cluster.kubeconfig.to_str().unwrap();
        launch = launch.env("KUBECONFIG", admin).arg(format!("--namespace={}", world.namespace));
        let metadata = json!({"namespace": world.namespace, "name": "anchor", "finalizers": ["example.com/hold"]});
        api.apply(&json!({"kind": "ConfigMap", "metadata": metadata})).await;
        api.delete("Namespace", "", &world.namespace).await;
        api.wait("ConfigMap", &world.namespace, "anchor", |map| !map["metadata"]["deletionTimestamp"].is_null()).await;

        let controller = world.spawn(launch);
        controller.ready().await;
        controller.wait_log("settled").await;
        assert!(fixture.bridge.calls().is_empty() && !controller.log().contains("WARN"));
        assert_eq!(controller.metric("quintet_ready{").await, Some(0.0));
    });
}
