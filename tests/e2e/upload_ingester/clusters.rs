//! Delivery to another cluster, which is a second real API server.

use quintet_tests::cluster::Cluster;
use quintet_tests::server::Server;
use quintet_tests::{Object, Value, api, daemon, e2e, json, release, until};
use tokio::net::TcpListener;

use crate::tenant::{CHART, KIND, Tenant, references};

/// What remote-secret asked of such credentials.
const VERBS: [&str; 5] = ["get", "list", "create", "update", "delete"];

async fn save_kubeconfig(tenant: Tenant<'_>, cluster: &Value, user: Value) {
    let config = json!({"clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]});
    tenant.api.apply(&api::secret(tenant.ns, "login", &[("kubeconfig", config.to_string())])).await;
}

#[test]
fn another_cluster_is_reached_with_inline_credentials_only_and_may_fail_alone() {
    e2e(async |world| {
        let (tenant, secret, far) = (Tenant::of(world), world.marker(), Cluster::start().await);
        let there = Tenant { api: &far.api(), ns: "apps" };
        there.api.create(&json!({"kind": "Namespace", "metadata": {"name": "apps"}})).await;
        there.account("app", json!({})).await;
        there.grant(&release::user("apps", "app"), &VERBS).await;
        let token = there.api.token("apps", "app", None).await;
        world.planted.add(&token);
        let alias = far.url.replace("127.0.0.1", "localhost");
        let trust = async |ca: String| {
            let metadata = json!({"namespace": world.system, "name": "roots"});
            world.api.apply(&json!({"kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": ca}})).await;
        };
        trust(world.cluster.ca.pem()).await;
        let values = json!({"allowEndpoints": [far.url, alias], "caBundle": {"configMap": "roots"}});
        let controller = world.start(CHART, values).await;

        let trap = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        trap.set_nonblocking(true).unwrap();
        let (trap_url, folder) = (format!("http://{}", trap.local_addr().unwrap()), daemon::scratch("kubeconfig"));
        let spec = |url: &str| {
            let target = json!({"namespace": "apps", "apiUrl": url, "clusterCredentialsSecret": "login"});
            let link = json!({"serviceAccount": {"reference": {"name": "app"}}});
            json!({"secret": {"name": "db", "linkedTo": [link]}, "targets": [target]})
        };
        tenant.declare("db", spec(&trap_url)).await;
        tenant.upload("db", &[("a", &secret), ("dropped", "1")]).await;
        tenant.reports("db", "EndpointNotAllowed", "allowEndpoints").await;
        tenant.declare("db", spec(&far.url)).await;
        tenant.reports("db", "NoCredentials", "/login does not exist").await;
        world.api.apply(&api::secret(tenant.ns, "login", &[("kubeconfig", format!("a: b: {secret}"))])).await;
        tenant.reports("db", "NoCredentials", "invalid YAML at line 1").await;

        // Each of these would work if it were used.
        let (token_file, ca_file, ran) = (folder.join("token"), folder.join("ca"), folder.join("ran"));
        std::fs::write(&token_file, &token).unwrap();
        std::fs::write(&ca_file, far.ca.pem()).unwrap();
        let command = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", format!(": > {}", ran.display())]});
        let mut user = json!({"tokenFile": token_file, "exec": command});
        let mut cluster = json!({"server": trap_url, "proxy-url": trap_url, "certificate-authority": ca_file, "insecure-skip-tls-verify": true});
        save_kubeconfig(tenant, &cluster, user.clone()).await;
        tenant.reports("db", "NoCredentials", "commands and files are never used").await;
        user["token"] = world.marker().into();
        save_kubeconfig(tenant, &cluster, user.clone()).await;
        tenant.reports("db", "ApiUnavailable", "certificate").await;
        // Without an inline CA, trust follows the bundle as it changes.
        for (ca, reason, text) in
            [(&far.ca, "Unauthorized", "401"), (&world.cluster.ca, "ApiUnavailable", "certificate")]
        {
            trust(ca.pem()).await;
            controller.launch().pod.as_ref().unwrap().sync_volumes(&world.api, &world.cluster.ca.pem()).await;
            until("the bundle to be read again", async || {
                tenant.refresh("db").await;
                tenant.get(KIND, "db").await.condition("Ready")["reason"] == reason
            })
            .await;
            tenant.reports("db", reason, text).await;
        }
        cluster["certificate-authority-data"] = api::encode(far.ca.pem()).into();
        save_kubeconfig(tenant, &cluster, user.clone()).await;
        tenant.reports("db", "Unauthorized", "401").await;
        user["token"] = token.into();
        save_kubeconfig(tenant, &cluster, user).await;
        tenant.ready("db").await;
        let delivered = there.holds("db", &[("a", &secret), ("dropped", "1")]).await;
        assert_eq!(references(&there.get("ServiceAccount", "app").await, "secrets"), ["db"]);
        assert!(!ran.exists() && trap.accept().is_err(), "a kubeconfig's command, server or proxy was used");

        // Another spelling of the same cluster, and a client certificate.
        let pair = far.ca.issue(&["deliverer"]);
        world.planted.add(&pair.key);
        there.grant("deliverer", &VERBS).await;
        let user =
            json!({"client-certificate-data": api::encode(&pair.cert), "client-key-data": api::encode(&pair.key)});
        save_kubeconfig(tenant, &cluster, user).await;
        tenant.declare("db", spec(&alias)).await;
        assert_eq!(tenant.ready("db").await.items("/status/targets").len(), 1);
        tenant.upload("db", &[("a", "2")]).await;
        assert_eq!(there.holds("db", &[("a", "2")]).await["metadata"]["uid"], delivered["metadata"]["uid"]);
        assert_eq!(references(&there.get("ServiceAccount", "app").await, "secrets"), ["db"]);

        // A removed target stays in the status until it is clean, and holds up no other.
        far.stop_api_server();
        tenant.declare_here("db", json!({"name": "db"})).await;
        let stuck = tenant.reports("db", "ApiUnavailable", &alias).await;
        assert_eq!(
            (stuck.items("/status/targets").len(), stuck.condition("Deployed").text("/reason")),
            (2, "PartiallyInjected")
        );
        tenant.holds("db", &[("a", "2")]).await;
        tenant.delete(KIND, "db").await;
        tenant.gone("Secret", "db").await;
        tenant
            .wait(KIND, "db", |it| it["metadata"]["finalizers"] == json!(["appstudio.redhat.com/linked-objects"]))
            .await;
        controller.stop().await;
        far.start_api_server().await;
        there.grant("deliverer", &VERBS).await;
        controller.start();
        tenant.gone(KIND, "db").await;
        there.lacks("Secret", "db").await;
        assert!(references(&there.get("ServiceAccount", "app").await, "secrets").is_empty());
    });
}

#[test]
fn a_cluster_that_never_answers_holds_up_neither_uploads_nor_other_targets() {
    e2e(async |world| {
        let tenant = Tenant::of(world);
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", silent.local_addr().unwrap());
        let controller = world.start(CHART, json!({"allowEndpoints": [url]})).await;
        let cluster = json!({"certificate-authority-data": api::encode(world.cluster.ca.pem())});
        save_kubeconfig(tenant, &cluster, json!({"token": world.marker()})).await;
        let far = json!({"namespace": "apps", "apiUrl": url, "clusterCredentialsSecret": "login"});
        tenant.declare("db", json!({"secret": {"name": "db"}, "targets": [far, {"namespace": tenant.ns}]})).await;

        tenant.upload("db", &[("a", "1")]).await;
        let _hanging = silent.accept().await.unwrap();
        tenant.upload("db", &[("a", "2")]).await;
        tenant.holds("db", &[("a", "2")]).await;
        // The call was dropped for the upload, and did not run into its deadline.
        controller.wait_log("changed meanwhile").await;

        tenant.delete("Secret", "login").await;
        tenant.remove("db").await;
        tenant.lacks("Secret", "db").await;
    });
}

#[test]
fn credentials_also_reach_a_namespace_of_the_local_cluster() {
    e2e(async |world| {
        let (tenant, other) = (Tenant::of(world), world.new_namespace("other").await);
        let there = Tenant { ns: &other, ..tenant };
        world.start(CHART, json!({})).await;
        tenant.account("me", json!({})).await;
        there.grant(&release::user(tenant.ns, "me"), &VERBS).await;
        let token = world.api.token(tenant.ns, "me", None).await;
        let kubeconfig = world.cluster.kubeconfig_for("https://ignored.invalid", &token, "default");
        world.api.apply(&api::secret(tenant.ns, "login", &[("kubeconfig", kubeconfig)])).await;
        let targets = json!([
            {"namespace": other, "clusterCredentialsSecret": "login"},
            {"namespace": tenant.ns, "apiUrl": world.cluster.url},
        ]);
        tenant.declare("db", json!({"secret": {"name": "db"}, "targets": targets})).await;
        tenant.upload("db", &[("a", "1")]).await;
        tenant.ready("db").await;
        there.holds("db", &[("a", "1")]).await;
        tenant.holds("db", &[("a", "1")]).await;

        there.grant(&release::user(tenant.ns, "me"), &[]).await;
        tenant.declare_here("db", json!({"name": "db"})).await;
        world.api.wait_event(tenant.ns, "db", "target cleanup failed").await;
        assert_eq!(tenant.ready("db").await.items("/status/targets").len(), 1);
    });
}

#[test]
fn an_oversized_kubeconfig_or_reply_is_refused_and_not_quoted() {
    e2e(async |world| {
        let (tenant, secret) = (Tenant::of(world), world.marker());
        let flood = secret.repeat((3 << 20) / secret.len());
        let server = world.keep(Server::http(axum::Router::new().fallback(async move || flood)));
        world.start(CHART, json!({"allowEndpoints": [server.url]})).await;
        let far = json!({"namespace": "apps", "apiUrl": server.url, "clusterCredentialsSecret": "login"});
        tenant.declare("db", json!({"secret": {"name": "db"}, "targets": [far]})).await;
        tenant.upload("db", &[("a", &secret)]).await;

        let aliases = format!("a: &a {}\nb: [{}]", secret.repeat(2000), "*a,".repeat(20_000));
        for (kubeconfig, text) in [(aliases, "YAML aliases"), (secret.repeat(20_000), "over the limit of 128 KiB")] {
            world.api.apply(&api::secret(tenant.ns, "login", &[("kubeconfig", kubeconfig)])).await;
            tenant.reports("db", "NoCredentials", text).await;
        }
        save_kubeconfig(
            tenant,
            &json!({"certificate-authority-data": api::encode(world.cluster.ca.pem())}),
            json!({"token": secret}),
        )
        .await;
        tenant.reports("db", "ApiUnavailable", "length limit exceeded").await;
    });
}
