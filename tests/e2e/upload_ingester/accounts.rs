//! Linked and managed ServiceAccounts.

use quintet_tests::{Object, Value, api, e2e, json};
use reqwest::Method;

use crate::tenant::{CHART, LINKED, LINKED_BY, MANAGED_BY, Tenant, references};

const KIND: &str = "ServiceAccount";

#[test]
fn links_follow_the_secret_and_clean_up_takes_only_what_was_added() {
    e2e(async |world| {
        let tenant = Tenant::of(world);
        world.start(CHART, json!({})).await;
        let secret = |name: &str, managed: &str| {
            let links = [
                json!({"reference": {"name": "app"}}),
                json!({"reference": {"name": "app"}, "as": "imagePullSecret"}),
                json!({"managed": {"name": managed, "generateName": "bot-", "labels": {"role": "bot"}}}),
            ];
            json!({"name": name, "linkedTo": links.map(|link| json!({"serviceAccount": link}))})
        };
        tenant.declare_here("db", secret("one", "")).await;
        tenant.upload("db", &[("a", &world.marker())]).await;
        tenant.reports("db", "AwaitingServiceAccount", "/app does not exist").await;

        let theirs = json!({"secrets": [{"name": "theirs"}], "imagePullSecrets": [{"name": "one"}]});
        tenant.account("app", theirs.clone()).await;
        let resource = tenant.ready("db").await;
        let app = tenant.get(KIND, "app").await;
        assert_eq!(
            (references(&app, "secrets"), references(&app, "imagePullSecrets")),
            (vec!["theirs", "one"], vec!["one"])
        );
        let owner = format!("{}/db", tenant.ns);
        assert!(app["metadata"]["labels"][LINKED] == "true" && app["metadata"]["annotations"][LINKED_BY] == owner);

        let generated = resource.text("/status/targets/0/serviceAccountNames/1");
        tenant.delete(KIND, generated).await;
        let bot = tenant.wait(KIND, generated, |bot| references(bot, "secrets") == ["one"]).await;
        assert!(generated.starts_with("bot-") && bot["metadata"]["labels"]["role"] == "bot");
        assert_eq!(bot["metadata"]["annotations"][MANAGED_BY], owner);

        let stranger = tenant.account("stranger", json!({})).await;
        tenant.declare_here("db", secret("one", "stranger")).await;
        tenant.reports("db", "Conflict", "is someone else's").await;
        tenant.declare_here("db", secret("two", "robot")).await;
        assert_eq!(tenant.ready("db").await["status"]["targets"][0]["serviceAccountNames"], json!(["app", "robot"]));
        let app = tenant.get(KIND, "app").await;
        assert_eq!(
            (references(&app, "secrets"), references(&app, "imagePullSecrets")),
            (vec!["theirs", "two"], vec!["one", "two"])
        );
        tenant.lacks(KIND, generated).await;
        tenant.lacks("Secret", "one").await;

        tenant.remove("db").await;
        let app = tenant.get(KIND, "app").await;
        assert_eq!(json!({"secrets": app["secrets"], "imagePullSecrets": app["imagePullSecrets"]}), theirs);
        assert!(app["metadata"]["labels"].is_null() && app["metadata"]["annotations"].is_null(), "{app}");
        tenant.lacks(KIND, "robot").await;
        assert_eq!(tenant.get(KIND, "stranger").await, stranger);
    });
}

#[test]
fn a_teams_next_apply_succeeds_and_the_reference_comes_back() {
    e2e(async |world| {
        let tenant = Tenant::of(world);
        world.start(CHART, json!({})).await;
        let metadata = json!({"namespace": tenant.ns, "name": "app"});
        let theirs =
            json!({"apiVersion": "v1", "kind": KIND, "metadata": metadata, "imagePullSecrets": [{"name": "theirs"}]});
        let path = api::path(KIND, tenant.ns, "app") + "?fieldManager=helm";
        let apply = async || world.api.try_send(Method::PATCH, &path, "apply-patch+yaml", &theirs).await.unwrap();
        apply().await;
        let link = json!({"serviceAccount": {"reference": {"name": "app"}, "as": "imagePullSecret"}});
        tenant.declare_here("db", json!({"name": "db", "linkedTo": [link]})).await;
        tenant.upload("db", &[("a", "1")]).await;
        // More often than a fight allows.
        for _ in 0..7 {
            tenant
                .wait(KIND, "app", |app| {
                    let owns_list = |it: &&Value| it["fieldsV1"]["f:imagePullSecrets"].is_object();
                    let owners = app.items("/metadata/managedFields").iter().filter(owns_list);
                    references(app, "imagePullSecrets") == ["theirs", "db"]
                        && owners.map(|it| it.text("/manager")).eq(["helm"])
                })
                .await;
            apply().await;
        }
        tenant.wait(KIND, "app", |app| references(app, "imagePullSecrets").len() == 2).await;
        assert!(!world.api.events(tenant.ns, "db").await.iter().any(|event| event["reason"] == "Contested"));
        tenant.remove("db").await;
        apply().await;
    });
}
