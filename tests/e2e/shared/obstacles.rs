//! Whatever keeps a Secret from being written is named, as seen through a ManagedToken.

use quintet_tests::doubles::github::GitHub;
use quintet_tests::{Object, Value, World, api, daemon, e2e, json, until};

/// Puts `objects` in the way of Secrets, waits for the controller to say `cause`, and takes them away again.
/// The API server's own refusal holds `sign`.
async fn is_named(world: &World, objects: &[Value], sign: &str, cause: &str) {
    let (api, ns) = (&world.api, &world.namespace);
    for object in objects {
        api.create(object).await;
    }
    let is_refused = async || {
        let (path, probe) = (api::path("Secret", ns, "") + "?dryRun=All", api::secret(ns, "probe", &[("a", "b")]));
        api.try_send(http::Method::POST, &path, "json", &probe).await.is_err_and(|it| it.message.contains(sign))
    };
    until("the obstacle to take effect", is_refused).await;
    api.delete("Secret", ns, "runner-token").await;
    let token =
        api.wait("ManagedToken", ns, "runners", |it| it.text("/status/conditions/0/message").contains(cause)).await;
    assert_eq!(token.text("/status/conditions/0/status"), "False");
    for object in objects {
        api.delete(object.text("/kind"), object.namespace(), object.name()).await;
    }
    api.wait_ready("ManagedToken", ns, "runners").await;
}

#[test]
fn a_dead_webhook_a_policy_and_a_quota_are_named_and_not_quoted() {
    e2e(async |world| {
        let (api, ns, github) = (&world.api, &world.namespace, GitHub::start(world));
        world.expect_forbidden("/secrets");
        world.start("token-refresher", json!({"allowEndpoints": [github.url]})).await;
        api.apply(&github.credentials(ns)[0]).await;
        api.apply(&github.example(ns, "runner.yaml")).await;
        api.wait_ready("ManagedToken", ns, "runners").await;

        let (metadata, here) = (json!({"name": ns}), json!({"matchLabels": {"kubernetes.io/metadata.name": ns}}));
        let rules =
            json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}]);
        let webhook = json!({"kind": "ValidatingWebhookConfiguration", "metadata": metadata, "webhooks": [{
            "name": "dead.guard.example", "rules": rules, "namespaceSelector": here, "sideEffects": "None",
            "admissionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://127.0.0.1:{}", daemon::free_port())},
        }]});
        is_named(world, &[webhook], "webhook", "admission webhook dead.guard.example cannot be called").await;

        let policy = json!({"kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": {
            "matchConstraints": {"resourceRules": rules, "namespaceSelector": here},
            "validations": [{"expression": "false", "message": world.marker()}],
        }});
        let spec = json!({"policyName": ns, "validationActions": ["Deny"]});
        let binding = json!({"kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": spec});
        is_named(world, &[policy, binding], "Policy", &format!("ValidatingAdmissionPolicy {ns} refuses it")).await;

        let metadata = json!({"namespace": ns, "name": "tight"});
        let quota = json!({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"secrets": "1"}}});
        is_named(world, &[quota], "exceeded quota", "ResourceQuota tight is used up").await;
    });
}
