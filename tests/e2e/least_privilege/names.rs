//! pullsecret-merger with `secretNames`.

use quintet_tests::{Object, Value, World, api, e2e_alone, json, until};

const RULE: &str = "ImagePullSecret";
const KEY: &str = ".dockerconfigjson";
/// Counts the Secrets that the API server has read from etcd for lists.
const LISTED_FROM_ETCD: &str = r#"apiserver_storage_list_fetched_objects_total{group="",resource="secrets"}"#;

/// Gives the source a new password, and returns that.
async fn rotate(world: &World, namespace: &str) -> String {
    let password = world.marker();
    let config = json!({"auths": {"hub.example": {"username": "robot", "password": password}}});
    let mut source = api::secret(namespace, "hub", &[(KEY, config.to_string())]);
    source["type"] = "kubernetes.io/dockerconfigjson".into();
    world.api.apply(&source).await;
    password
}

#[test]
fn rules_work_within_the_names_and_others_are_told_what_is_allowed() {
    e2e_alone(async |world| {
        let (api, ns) = (&world.api, &world.namespace);
        let (sources, spare) = (world.new_namespace("sources").await, world.new_namespace("spare").await);
        let values =
            json!({"secretNames": ["pull", "ci"], "sourceNamespaces": [sources, spare], "podSelectors": false});
        let controller = world.start("pullsecret-merger", values).await;
        let rule = |name: &str, secret: &str| {
            let target =
                json!({"secret": {"name": secret}, "namespaces": {"names": [ns]}, "serviceAccounts": ["default"]});
            let spec = json!({"registry": {"credentials": [{"namespace": sources, "name": "hub"}]}, "target": target});
            json!({"kind": RULE, "metadata": {"name": name}, "spec": spec})
        };
        let holds = async |name, password: &str| {
            api.wait("Secret", ns, name, |copy| copy.value(KEY).is_some_and(|config| config.contains(password))).await
        };
        let first = rotate(world, &sources).await;
        for name in ["pull", "ci"] {
            api.apply(&rule(name, name)).await;
            holds(name, &first).await;
        }
        api.wait("ServiceAccount", ns, "default", |account| account.items("/imagePullSecrets").len() == 2).await;
        let second = rotate(world, &sources).await;
        holds("pull", &second).await;
        api.delete("Secret", ns, "ci").await;
        holds("ci", &second).await;

        // A slip in a rule that has copies takes none away.
        api.apply(&rule("ci", "c1")).await;
        let message = api.wait_reason(RULE, "", "ci", "NotAllowed").await;
        assert!(message.contains("named c1; add that to secretNames, or use one of: pull, ci"), "{message}");
        holds("ci", &second).await;
        let mut by_pods = rule("pods", "pull");
        by_pods["spec"]["target"]["namespacesWithPods"] = json!({"labels": [{"matchLabels": {"a": "b"}}]});
        api.apply(&by_pods).await;
        assert!(api.wait_reason(RULE, "", "pods", "NotAllowed").await.contains("podSelectors"));
        for name in ["ci", "pods"] {
            api.delete(RULE, "", name).await;
            api.wait_gone(RULE, "", name).await;
        }
        assert_eq!(api.get("Secret", ns, "ci").await, None::<Value>);

        world.expect_forbidden(&spare);
        api.delete("Namespace", "", &spare).await;
        api.wait_gone("Namespace", "", &spare).await;
        controller.restart().await;
        controller.ready().await;
        holds("pull", &rotate(world, &sources).await).await;
    });
}

#[test]
fn a_restart_does_not_have_every_secret_read_from_etcd_for_each_name() {
    /// More than the first page of a list holds.
    const NAMESPACES: usize = 60;
    const NAMES: [&str; 2] = ["pull", "ci"];
    e2e_alone(async |world| {
        let api = &world.api;
        let teams: Vec<_> = (0..NAMESPACES).map(|index| format!("team-{index}")).collect();
        for team in &teams {
            api.create(&json!({"kind": "Namespace", "metadata": {"name": team}})).await;
        }
        let values = json!({"secretNames": NAMES, "sourceNamespaces": [world.system], "podSelectors": false});
        let controller = world.start("pullsecret-merger", values).await;
        rotate(world, &world.system).await;
        for name in NAMES {
            let registry = json!({"credentials": [{"namespace": world.system, "name": "hub"}]});
            let target = json!({"secret": {"name": name}, "namespaces": {"names": teams}});
            api.apply(
                &json!({"kind": RULE, "metadata": {"name": name}, "spec": {"registry": registry, "target": target}}),
            )
            .await;
            api.wait(RULE, "", name, |rule| rule["status"]["managedNamespaceCount"] == NAMESPACES).await;
        }
        world.settle().await;

        let _paused = world.judge.pause().await;
        let (listed_before, requests_before) = (api.metric(LISTED_FROM_ETCD).await, world.requests().len());
        controller.restart().await;
        let has_listed_values_of = |name: &str| {
            let requests = world.requests().split_off(requests_before);
            requests.iter().any(|it| it.name == name && it.uri.contains("labelSelector") && it.uri.contains("continue"))
        };
        until("the copies to be listed", async || NAMES.into_iter().all(has_listed_values_of)).await;
        world.settle().await;
        let listed = api.metric(LISTED_FROM_ETCD).await - listed_before;
        assert!(listed < NAMESPACES as f64, "{listed} Secrets were read from etcd");
        let requests = world.requests().split_off(requests_before);
        assert_eq!(requests.iter().filter(|it| it.verb == "get" && teams.contains(&it.namespace)).count(), 0);
    });
}
