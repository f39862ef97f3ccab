//! pullsecret-merger with `secretNames`.

use quintet_tests::{Object, Value, World, api, e2e_alone, json};

const RULE: &str = "ImagePullSecret";
const KEY: &str = ".dockerconfigjson";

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
