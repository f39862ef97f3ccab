//! Delivery within the RemoteSecret's own namespace.

use quintet_tests::{Object, api, e2e, json, until};

use crate::tenant::{CHART, KIND, LINKED, LINKED_BY, MANAGED_BY, Tenant, entry, store};

#[test]
fn targets_follow_their_overrides_renames_and_removal() {
    e2e(async |world| {
        let (tenant, secret) = (Tenant::of(world), world.marker());
        let (ns, data) = (tenant.ns, [("password", secret.as_str())]);
        world.start(CHART, json!({})).await;
        let shared = json!({"labels": {"team": "a"}, "annotations": {"note": "shared"}});
        let named =
            |name: &str| json!({"namespace": ns, "secret": {"name": name, "labels": {"own": "1"}, "annotations": {}}});
        let prefixed = json!({"namespace": ns, "secret": {"generateName": "pre-"}});
        tenant.declare("db", json!({"secret": shared, "targets": [named("first"), prefixed, {"namespace": ns}]})).await;
        tenant.upload("db", &data).await;

        let resource = tenant.ready("db").await;
        let names: Vec<_> = resource.items("/status/targets").iter().map(|it| it.text("/secretName")).collect();
        assert!(names[0] == "first" && names[1].starts_with("pre-") && names[2].starts_with("db-secret-"), "{names:?}");
        assert_eq!(
            resource["status"]["targets"][0]["deployedSecret"],
            json!({"name": "first", "labels": {"own": "1"}})
        );
        let (first, sibling) = (tenant.holds("first", &data).await, tenant.holds(names[1], &data).await);
        let parts =
            |it: &serde_json::Value| json!([it["labels"]["own"], it["labels"]["team"], it["annotations"]["note"]]);
        assert_eq!(
            (parts(&first["metadata"]), parts(&sibling["metadata"])),
            (json!(["1", null, null]), json!([null, "a", "shared"]))
        );
        let metadata = &first["metadata"];
        assert_eq!((&metadata["labels"][LINKED], &metadata["ownerReferences"]), (&json!("true"), &json!(null)));
        assert!([LINKED_BY, MANAGED_BY].iter().all(|name| metadata["annotations"][name] == format!("{ns}/db")));

        // The new name is taken, so the old Secret has to stay.
        world.api.create(&api::secret(ns, "second", &[("theirs", "1")])).await;
        tenant
            .declare("db", json!({"secret": shared, "targets": [named("second"), prefixed, {"namespace": ns}]}))
            .await;
        let blocked = tenant.reports("db", "Conflict", "holds someone else's data").await;
        assert_eq!(blocked.condition("Deployed")["reason"], "PartiallyInjected");
        assert_eq!(blocked["status"]["targets"][0]["expectedSecret"]["name"], "second");
        assert_eq!(tenant.get("Secret", "first").await, first);
        tenant.holds("second", &[("theirs", "1")]).await;
        tenant.delete("Secret", "second").await;
        tenant.holds("second", &data).await;
        tenant.gone("Secret", "first").await;

        tenant.declare("db", json!({"secret": shared, "targets": [prefixed]})).await;
        assert_eq!(tenant.ready("db").await.items("/status/targets").len(), 1);
        assert_eq!(world.api.list("Secret", ns).await.iter().map(Object::name).collect::<Vec<_>>(), [names[1]]);
        assert_eq!(tenant.get("Secret", names[1]).await, sibling, "removing a target touched its sibling");
    });
}

#[test]
fn a_delivered_secret_is_repaired_and_what_others_put_there_survives() {
    e2e(async |world| {
        let (tenant, secret) = (Tenant::of(world), world.marker());
        let data = [("password", secret.as_str())];
        let mut junk = api::secret(tenant.ns, "junk", &data);
        junk["metadata"]["annotations"] =
            json!({LINKED_BY: "no-slash", MANAGED_BY: "no-slash", "quintet.dev/owner": "/"});
        world.api.create(&junk).await;
        world.start(CHART, json!({})).await;
        tenant.declare_here("db", json!({"name": "db", "labels": {"old": "1"}})).await;
        tenant.upload("db", &data).await;
        tenant.ready("db").await;

        tenant.delete("Secret", "db").await;
        tenant.holds("db", &data).await;
        let edit =
            json!({"metadata": {"labels": {"theirs": "1"}}, "stringData": {"password": "edited", "theirs": "1"}});
        tenant.patch("Secret", "db", edit).await;
        let shared = [data[0], ("theirs", "1")];
        tenant.holds("db", &shared).await;
        tenant.declare_here("db", json!({"name": "db", "type": "kubernetes.io/basic-auth"})).await;
        tenant.ready("db").await;
        let retyped = tenant.holds("db", &shared).await;
        assert_eq!(retyped["type"], "kubernetes.io/basic-auth");
        assert_eq!(["theirs", "old"].map(|name| retyped["metadata"]["labels"][name].as_str()), [Some("1"), None]);

        tenant.declare_here("rival", json!({"name": "db"})).await;
        tenant.upload("rival", &[("rival", "1")]).await;
        assert_eq!(tenant.reports("rival", "Conflict", "belongs to").await.condition("Deployed")["reason"], "Error");
        tenant.declare_here("rival", json!({"name": "junk"})).await;
        tenant.reports("rival", "Conflict", "no-slash").await;

        world.api.create(&api::secret(tenant.ns, "lent", &[("theirs", "1")])).await;
        tenant.declare_here("rival", json!({"name": "lent"})).await;
        tenant.reports("rival", "Conflict", "quintet.dev/adopt").await;
        tenant.annotate("Secret", "lent", "quintet.dev/adopt", "true").await;
        tenant.holds("lent", &[("theirs", "1"), ("rival", "1")]).await;
        tenant.remove("rival").await;
        assert_eq!(tenant.holds("lent", &[("theirs", "1")]).await["metadata"]["labels"], json!(null));
        assert_eq!(tenant.get("Secret", "db").await, retyped);
        tenant.holds("junk", &data).await;
    });
}

#[test]
fn a_change_in_the_store_arrives_by_itself_and_lost_data_removes_nothing() {
    e2e(async |world| {
        let (tenant, secret) = (Tenant::of(world), world.marker());
        let controller = world.start(CHART, json!({"resync": "1s"})).await;
        tenant.declare_here("db", json!({"name": "db"})).await;
        tenant.upload("db", &[("a", "1")]).await;
        store(world).patch("Secret", &entry(world, "db"), json!({"stringData": {"a": secret}})).await;
        let delivered = tenant.holds("db", &[("a", &secret)]).await;

        tenant.declare_here("db", json!({"name": "db", "keys": [{"name": "b"}]})).await;
        tenant.reports("db", "AwaitingData", "required keys: b").await;
        store(world).delete("Secret", &entry(world, "db")).await;
        tenant.declare("db", json!({"secret": {"name": "db"}})).await;
        tenant.reports("db", "DataLost", "has no data").await;
        assert_eq!(tenant.get("Secret", "db").await, delivered);

        let series = format!(r#"quintet_consecutive_failures{{object_namespace="{}",object_name="db"}}"#, tenant.ns);
        assert!(controller.metric(&series).await > Some(0.0));
        tenant.remove("db").await;
        until("the series to go", async || controller.metric(&series).await.is_none()).await;
    });
}

#[test]
fn a_fight_over_a_secret_or_a_link_backs_off_and_is_reported() {
    e2e(async |world| {
        let tenant = Tenant::of(world);
        world.start(CHART, json!({})).await;
        tenant.account("app", json!({})).await;
        let link = json!({"serviceAccount": {"reference": {"name": "app"}}});
        tenant.declare_here("db", json!({"name": "db", "linkedTo": [link]})).await;
        tenant.upload("db", &[("a", "1")]).await;
        for (kind, name, revert) in [
            ("Secret", "db", json!({"stringData": {"a": "reverted"}})),
            ("ServiceAccount", "app", json!({"secrets": null})),
        ] {
            tenant.ready("db").await;
            until("the fight to be reported", async || {
                tenant.patch(kind, name, revert.clone()).await;
                tenant.get(KIND, "db").await.condition("Ready")["reason"] == "Contested"
            })
            .await;
            let event = format!("keeps changing or deleting {kind}");
            let events = async || world.api.events(tenant.ns, "db").await;
            until("its Event", async || events().await.iter().any(|it| it.text("/message").contains(&event))).await;
        }
        tenant.holds("db", &[("a", "1")]).await;
        tenant.wait("ServiceAccount", "app", |account| account["secrets"] == json!([{"name": "db"}])).await;
        tenant.ready("db").await;
    });
}
