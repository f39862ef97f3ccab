//! Which upload wins, whatever happens to the versions that order them.

use axum::Router;
use axum::extract::Request;
use quintet_tests::server::Server;
use quintet_tests::{Object, Value, World, e2e, json, pki};

use crate::tenant::{CHART, KIND, Tenant, entry, store};

const MARK: &str = "quintet.dev/superseded";

#[test]
fn a_superseded_upload_stays_so_until_its_data_or_annotations_change() {
    e2e(async |world| {
        let (tenant, old) = (Tenant::of(world), world.marker());
        let controller = world.start(CHART, json!({})).await;
        let demand = async |keys: Value| tenant.declare_here("db", json!({"name": "db", "keys": keys})).await;
        demand(json!([{"name": "b"}])).await;
        for name in ["marked", "released"] {
            world.api.create(&tenant.full(name, "db", &[("a", &old)])).await;
            tenant.fails(name, "required keys").await;
        }
        tenant.upload("db", &[("b", "new")]).await;
        tenant.fails("released", "superseded").await;
        let receipt = tenant.ready("db").await["status"]["lastUpload"].take();

        // Release 0.1.0 left no mark, only a receipt with a later version.
        controller.stop().await;
        tenant.patch("Secret", "released", json!({"metadata": {"annotations": {MARK: null}}})).await;
        let later = tenant.patch("Secret", "marked", json!({"metadata": {"labels": {"team": "a"}}})).await;
        let version = json!({"resourceVersion": later["metadata"]["resourceVersion"], "uid": receipt["uid"]});
        tenant.patch(KIND, "db/status", json!({"status": {"lastUpload": version}})).await;
        demand(json!([])).await;
        controller.start();
        tenant.wait("Secret", "released", |it| it["metadata"]["annotations"][MARK].is_string()).await;

        // A label is a rewrite too, as when the encryption key is rotated.
        for name in ["marked", "released"] {
            tenant.patch("Secret", name, json!({"metadata": {"labels": {"team": "b"}}})).await;
        }
        tenant.send(&tenant.partial("behind-them", "db", &[("c", "1")], "")).await;
        tenant.holds("db", &[("b", "new"), ("c", "1")]).await;
        tenant.fails("marked", "superseded").await;

        tenant.patch("Secret", "marked", json!({"stringData": {"a": "edited"}})).await;
        tenant.taken("marked").await;
        tenant.holds("db", &[("a", "edited")]).await;

        // A datastore that was numbered anew leaves the receipt far ahead of all versions.
        tenant.ready("db").await;
        tenant.patch(KIND, "db/status", json!({"status": {"lastUpload": {"resourceVersion": "999999999"}}})).await;
        tenant.upload("db", &[("a", "after")]).await;
        tenant.holds("db", &[("a", "after")]).await;
        tenant.fails("released", "superseded").await;
    });
}

/// The API server, except that its watches never answer.
fn without_watches(world: &World) -> Server {
    let (http, url) = (pki::client(&world.cluster.ca.pem()), world.cluster.url.clone());
    Server::http(Router::new().fallback(async move |request: Request| {
        let (mut head, body) = request.into_parts();
        if head.uri.query().is_some_and(|query| query.contains("watch=true")) {
            std::future::pending::<()>().await;
        }
        head.headers.remove("host");
        let request = http.request(head.method, format!("{url}{}", head.uri)).headers(head.headers);
        let reply = request.body(axum::body::to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
        (reply.status(), reply.bytes().await.unwrap())
    }))
}

#[test]
fn uploads_that_are_stored_and_gone_are_not_judged_by_a_watch_that_lags() {
    e2e(async |world| {
        let (tenant, proxy) = (Tenant::of(world), world.keep(without_watches(world)));
        let release = world.install(CHART, json!({"resync": "1s"})).await;
        tenant.declare_here("db", json!({"name": "db"})).await;
        for name in ["a", "b"] {
            world.api.create(&tenant.full(name, "db", &[("from", name)])).await;
        }
        let controller = world.spawn(release.launch().await.through(&proxy.url));
        tenant.holds("db", &[("from", "b")]).await;
        // Only a later pass can deliver this.
        store(world).patch("Secret", &entry(world, "db"), json!({"stringData": {"from": "the store"}})).await;
        tenant.holds("db", &[("from", "the store")]).await;
        assert_eq!(controller.metric("quintet_uploads_waiting").await, Some(2.0));
        for name in ["a", "b"] {
            tenant.taken(name).await;
        }
        assert_eq!(tenant.ready("db").await.text("/status/lastUpload/name"), "b");
        controller.stop().await;
    });
}
