//! Namespaces that are enrolled and taken out while the controllers run.

use quintet_tests::{Object, World, e2e_alone, json, narrow, until};

use crate::{KINDS, Pair, REMOTE, TOKEN};

/// Runs the command that a message ends with.
async fn run_advice(world: &World, message: &str) {
    let (_, command) = message.split_once("run: kubectl ").unwrap_or_else(|| panic!("no command in {message}"));
    world.cluster.kubectl(&command.split(' ').collect::<Vec<_>>()).await.unwrap();
}

#[test]
fn a_namespace_is_served_while_it_has_its_binding_and_else_told_how_to_get_one() {
    e2e_alone(async |world| {
        let (api, ns) = (&world.api, &world.namespace);
        let pair = Pair::start(world, json!({"enrollment": true})).await;
        pair.ask(&world.system).await;
        pair.ready(&world.system).await;

        pair.ask(ns).await;
        for (kind, replica) in KINDS.into_iter().zip(&pair.replicas) {
            let message = api.wait_reason(kind, ns, "job", "NotEnrolled").await;
            assert_eq!(api.get(kind, ns, "job").await.unwrap().items("/metadata/finalizers").len(), 0);
            let series = format!(r#"quintet_ready{{object_namespace="{ns}",object_name="job",reason="NotEnrolled"}}"#);
            assert_eq!(replica.metric(&series).await, Some(0.0));
            run_advice(world, &message).await;
        }
        api.wait_event(ns, "job", "NotEnrolled").await;
        pair.ready(ns).await;

        world.settle().await;
        let outputs = pair.outputs(ns).await;
        for (kind, release) in KINDS.into_iter().zip(&pair.releases) {
            api.delete("RoleBinding", ns, release.fullname()).await;
            api.wait_reason(kind, ns, "job", "NotEnrolled").await;
        }
        pair.leaves_alone(ns).await;
        for (kind, release) in KINDS.into_iter().zip(&pair.releases) {
            let mut typo = narrow::binding(release, ns);
            typo["subjects"][0]["name"] = "token-refersher".into();
            api.apply(&typo).await;
            let names_it =
                |it: &quintet_tests::Value| it.condition("Ready").text("/message").contains("another role or account");
            api.wait(kind, ns, "job", names_it).await;
            api.apply(&narrow::binding(release, ns)).await;
        }
        pair.ready(ns).await;
        assert_eq!(pair.outputs(ns).await, outputs);

        let other = world.new_namespace("other").await;
        deliver_by_grant(&pair, &other).await;

        // What is deleted out of reach does not hang, and its Secret stays.
        api.delete("RoleBinding", ns, pair.releases[0].fullname()).await;
        api.wait_reason(TOKEN, ns, "job", "NotEnrolled").await;
        api.delete(TOKEN, ns, "job").await;
        api.wait_gone(TOKEN, ns, "job").await;
        assert_eq!(pair.outputs(ns).await[0], outputs[0]);
        for replica in &pair.replicas {
            replica.ready().await;
        }
    });
}

/// A target has to be enrolled too, whatever it grants.
async fn deliver_by_grant(pair: &Pair<'_>, other: &str) {
    let (world, api, ns) = (pair.world, &pair.world.api, &pair.world.namespace);
    let labels = json!({"appstudio.redhat.com/remotesecret-auth-sa": "true"});
    api.apply(&json!({"kind": "ServiceAccount", "metadata": {"namespace": ns, "name": "deployer", "labels": labels}}))
        .await;
    let account = format!("--serviceaccount={ns}:deployer");
    let grant = ["create", "rolebinding", "grant", "--namespace", other, "--clusterrole=edit", &account];
    world.cluster.kubectl(&grant).await.unwrap();
    let attributes = json!({"namespace": other, "resource": "secrets", "verb": "create"});
    api.wait_access(&format!("system:serviceaccount:{ns}:deployer"), &attributes, true).await;

    api.patch(REMOTE, ns, "job", &json!({"spec": {"targets": [{"namespace": ns}, {"namespace": other}]}})).await;
    let message = api.wait_reason(REMOTE, ns, "job", "NotEnrolled").await;
    assert!(api.get("Secret", other, "data").await.is_none());
    run_advice(world, &message).await;
    api.wait_ready(REMOTE, ns, "job").await;
    api.delete("Secret", other, "data").await;
    until("the repair", async || api.get("Secret", other, "data").await.is_some()).await;
}

#[test]
fn namespace_admins_get_the_resources_only_if_that_is_asked_for() {
    e2e_alone(async |world| {
        let (api, ns) = (&world.api, &world.namespace);
        let admin = ["create", "rolebinding", "admin", "--namespace", ns, "--clusterrole=admin", "--user=ada"];
        world.cluster.kubectl(&admin).await.unwrap();
        api.wait_access("ada", &json!({"namespace": ns, "resource": "secrets", "verb": "get"}), true).await;
        for (chart, group, resource) in [
            ("token-refresher", "quintet.dev", "managedtokens"),
            ("upload-ingester", "appstudio.redhat.com", "remotesecrets"),
        ] {
            for is_on in [true, false] {
                world.install(chart, json!({"enrollment": true, "rbac": {"aggregateToAdmin": is_on}})).await;
                let create = json!({"namespace": ns, "group": group, "resource": resource, "verb": "create"});
                api.wait_access("ada", &create, is_on).await;
                api.wait_access(
                    "ada",
                    &json!({"group": "quintet.dev", "resource": "tokenissuers", "verb": "create"}),
                    false,
                )
                .await;
            }
        }
    });
}
