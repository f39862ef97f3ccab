//! What a rule over many namespaces costs, counted in the audit log.

use futures::StreamExt;
use quintet_tests::e2e_alone;

use super::*;
use crate::aws::start_aws;

const COUNT: usize = 200;

/// Runs `step` and lets the controller settle. Returns how many of each kind of request it made,
/// leaving out watches, Leases and its own namespace, where the sources and the state are.
async fn cost(world: &World, step: impl Future<Output = ()>) -> Vec<(String, usize)> {
    world.settle().await;
    let before = world.requests().len();
    step.await;
    world.settle().await;
    let mut counts = BTreeMap::new();
    for request in &world.requests()[before..] {
        // A status write that finds its precondition stale is repeated, and changes nothing.
        if request.verb != "watch" && request.namespace != world.system && request.code != 409 {
            *counts.entry(format!("{} {}", request.effect(), request.resource)).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}

async fn wait_count(api: &Api, count: usize) -> Value {
    api.wait(RULE, "", "all", |rule| rule["status"]["managedNamespaceCount"] == count).await
}

#[test]
fn one_ecr_call_and_one_write_per_copy_serve_200_namespaces() {
    e2e_alone(async |world| {
        let (api, (moto, ecr)) = (&world.api, start_aws(world).await);
        let create = async |n| namespace(api, &format!("team-{n:03}"), json!({"pull": "yes"})).await;
        futures::stream::iter(0..COUNT).for_each_concurrent(8, create).await;
        let key = moto.new_key();
        let login = [
            ("accessKeyID", &*key.id),
            ("secretKey", &key.secret),
            ("region", "us-east-1"),
            ("accountID", &moto.account),
        ];
        api.apply(&typed(ECR_TYPE, &world.system, "ecr", &login)).await;
        api.apply(&docker_secret(&world.system, "hub", &[("hub.io", &world.marker())])).await;
        let controller = world.start(CHART, json!({"extraEnv": ecr.env()})).await;
        let counts = |pairs: &[(&str, usize)]| pairs.iter().map(|&(what, n)| (what.to_owned(), n)).collect::<Vec<_>>();
        let status = ("patch imagepullsecrets/status", 1);

        let rollout = cost(world, async {
            api.apply(&rule(
                world,
                "all",
                &["ecr", "hub"],
                json!({"namespaces": {"labels": [{"matchLabels": {"pull": "yes"}}]}}),
            ))
            .await;
            api.wait_ready(RULE, "", "all").await;
            assert_eq!(holders(api, "pull").await.len(), COUNT, "Ready must mean that every copy is in place");
            api.wait_event("default", "all", "Reconciled").await;
        });
        let expected = [("create events", 1), ("create secrets", COUNT), ("patch imagepullsecrets", 1), status];
        assert_eq!(rollout.await, counts(&expected));

        let newcomer = cost(world, async {
            create(COUNT).await;
            wait_count(api, COUNT + 1).await;
        });
        assert_eq!(newcomer.await, counts(&[("create secrets", 1), status]));

        let rotated = world.marker();
        let rotation = cost(world, async {
            api.apply(&docker_secret(&world.system, "hub", &[("hub.io", &rotated)])).await;
            quintet_tests::until("every copy to be rotated", async || {
                let secrets = api.list("Secret", "").await;
                secrets.iter().filter(|it| it.name() == "pull").all(|copy| passwords(copy)["hub.io"] == rotated)
            })
            .await;
        });
        let mut rotation = rotation.await;
        rotation.retain(|(what, count)| (&**what, *count) != status);
        assert_eq!(rotation, counts(&[("patch secrets", COUNT + 1)]));

        controller.restart().await;
        api.delete("Secret", "team-007", "pull").await;
        let copy = api.wait("Secret", "team-007", "pull", |_| true).await;
        let registry = format!("{}.dkr.ecr.us-east-1.amazonaws.com", moto.account);
        assert_eq!(passwords(&copy)[&registry], format!("{}-auth-token", moto.account));
        assert_eq!(ecr.calls().len(), 1);

        report_an_outage(world, &ecr, &copy).await;
    });
}

/// A forced refresh meets an outage: the token stays, and the status says until when.
async fn report_an_outage(world: &World, ecr: &quintet_tests::doubles::ecr::Ecr, copy: &Value) {
    let api = &world.api;
    let before = wait_count(api, COUNT + 1).await;
    let time = |field: &str| before["status"][field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(before["status"]["validitySeconds"], time("expiresAt") - time("lastSuccessfulReconciliation"));
    assert!((6 * 3600 - 600..=6 * 3600 + 1).contains(&(time("expiresAt") - time("nextRefreshAt"))));

    assert_eq!(before["status"]["sources"][0]["expiresAt"], before["status"]["expiresAt"]);
    // The usual cache of discovery is older than the CRD, and kubectl does not renew it for a category.
    let cache = tempfile::tempdir().unwrap();
    let table =
        world.cluster.kubectl(&["get", "quintet", "--cache-dir", cache.path().to_str().unwrap()]).await.unwrap();
    assert!(table.contains("EXPIRES") && table.contains(before.text("/status/expiresAt")), "{table}");

    ecr.set_outage(Some((503, world.marker())));
    api.patch(RULE, "", "all", &json!({"metadata": {"annotations": {"quintet.dev/refresh": "now"}}})).await;
    let message = api.wait_reason(RULE, "", "all", "Unavailable").await;
    assert!(message.ends_with(&format!("entries stay until {}", before.text("/status/expiresAt"))), "{message}");
    let status = api.get(RULE, "", "all").await.unwrap()["status"].take();
    assert_eq!((status.text("/status"), status.text("/reason")), ("Failed", "some source secrets failed to render"));
    assert_eq!(status["sourceSecretStatus"][format!("{}.hub", world.system)], "Ok");
    assert_eq!(api.get("Secret", "team-007", "pull").await.unwrap().data(), copy.data());
    ecr.set_outage(None);
    api.wait_ready(RULE, "", "all").await;
}

#[test]
fn after_a_restart_only_the_copies_that_are_wrong_or_wanted_twice_get_a_pass() {
    const LISTED: usize = 40;
    e2e_alone(async |world| {
        let api = &world.api;
        let create = async |n| namespace(api, &format!("team-{n:03}"), json!({"pull": "yes"})).await;
        futures::stream::iter(0..LISTED).for_each_concurrent(8, create).await;
        let password = world.marker();
        api.apply(&docker_secret(&world.system, "hub", &[("hub.io", &password)])).await;
        let controller = world.start(CHART, json!({})).await;
        let everywhere = json!({"namespaces": {"labels": [{"matchLabels": {"pull": "yes"}}]}});
        api.apply(&rule(world, "all", &["hub"], everywhere)).await;
        wait_count(api, LISTED).await;

        controller.stop().await;
        api.patch("Secret", "team-003", "pull", &json!({"stringData": {KEY: config(&[])}})).await;
        api.apply(&rule(world, "rival", &["hub"], json!({"namespaces": {"names": ["team-005"]}}))).await;
        controller.start();

        wait_logins(api, "team-003", &[("hub.io", &password)]).await;
        let rival = api.wait(RULE, "", "rival", |rule| !failing(rule).is_empty()).await;
        assert_eq!(failing(&rival), ["team-005 Conflict"]);
        world.settle().await;
        let passes = controller.metric("quintet_reconcile_duration_seconds_count").await.unwrap();
        assert!(passes < LISTED as f64, "{passes} passes");

        api.delete(RULE, "", "rival").await;
        api.wait_gone(RULE, "", "rival").await;
    });
}
