//! `plan` and `explain`, held against what the controller then does.

use std::collections::BTreeSet;

use quintet_tests::doubles::ecr::Ecr;
use quintet_tests::{Launch, e2e_alone};

use super::*;
use crate::renewal::ecr_source;

#[test]
fn applying_a_plan_makes_exactly_its_writes_and_a_team_can_see_why_it_has_no_copy() {
    e2e_alone(async |world| {
        let (api, system, ecr) = (&world.api, &world.system, Ecr::start(world, None));
        for (name, tier) in [("blog", "a"), ("shop", "a"), ("taken", "a"), ("wiki", "b"), ("adopted", "a")] {
            namespace(api, name, json!({"tier": tier})).await;
            api.wait("ServiceAccount", name, "default", |_| true).await;
        }
        api.create(&docker_secret("taken", "pull", &[("theirs.io", &world.marker())])).await;
        let mut inviting = docker_secret("adopted", "pull", &[("theirs.io", &world.marker())]);
        inviting["metadata"]["annotations"] = json!({"quintet.dev/adopt": "true"});
        api.create(&inviting).await;
        api.apply(&ecr_source(world, "ecr", &[])).await;
        world.start(CHART, json!({"extraEnv": ecr.env()})).await;
        let user = User::new(world, "admin", &["*"], "").await;
        let by_tier = |name, sources: &[&str], tier: &str| {
            let namespaces = json!({"labels": [{"matchLabels": {"tier": tier}}]});
            rule(world, name, sources, json!({"namespaces": namespaces, "serviceAccounts": ["default"]}))
        };
        let hub = || docker_secret(system, "hub", &[("hub.io", &world.marker())]);
        let new = json!({"kind": "Namespace", "metadata": {"name": "new", "labels": {"tier": "a"}}});

        let first = [hub(), new, by_tier("all", &["hub", "ecr"], "a")];
        let text = user.run(&["plan", "-f", &user.file(&first)]).await.unwrap();
        assert!(text.contains("  create Secret pull in 3 namespaces\n      blog, new, shop\n"), "{text}");
        assert!(
            text.ends_with("3 to create, 5 to update, 0 to remove, 1 failing, 0 unchanged. Nothing was written.\n"),
            "{text}"
        );
        assert!(ecr.calls().is_empty());
        assert_eq!(user.plan_and_apply(&first).await, 8);
        assert_eq!(user.plan_and_apply(&first[2..]).await, 0);
        // The copies that the rule made itself came in a list.
        let requests = world.cluster.audit.requests("system:serviceaccount:default:admin");
        let read = requests.iter().filter(|it| it.verb == "get" && it.name == "pull").map(|it| &*it.namespace);
        assert_eq!(BTreeSet::from_iter(read), BTreeSet::from(["adopted", "taken"]));
        explain(world, &user).await;
        assert_eq!(user.plan_and_apply(&[hub(), first[2].clone()]).await, 4);

        preview_a_changed_source(world, &user).await;

        // An edit takes four copies away, and a rule that was waiting gets two of those names.
        let names = json!({"namespaces": {"names": ["blog", "adopted"]}});
        assert_eq!(user.plan_and_apply(&[rule(world, "waiting", &["hub"], names)]).await, 0);
        assert_eq!(user.plan_and_apply(&[by_tier("all", &["hub", "ecr"], "b")]).await, 12);
        let warning = api.wait_event("default", "all", "CopiesRemoved").await;
        assert!(warning["type"] == "Warning" && warning.text("/message").contains("4 copies"), "{warning}");

        let mut typo = by_tier("all", &["hub"], "b");
        typo["spec"]["target"]["namespaces"] = json!({"labels": [{"matchLabel": {"tier": "b"}}]});
        assert!(user.run(&["plan", "-f", &user.file(&[typo])]).await.unwrap_err().contains("no field \"matchLabel\""));
        assert!(user.run(&["explain", "shpo"]).await.unwrap_err().contains("there is no namespace shpo"));
        assert_eq!(ecr.calls().len(), 1);
    });
}

async fn preview_a_changed_source(world: &World, user: &User<'_>) {
    let rotated = docker_secret(&world.system, "hub", &[("hub.io", &world.marker()), ("new.io", &world.marker())]);
    let text = user.run(&["plan", "-f", &user.file(&[rotated]), "--fail-on=remove"]).await.unwrap();
    assert!(text.contains("in 4 namespaces: it gains new.io; it gets a new login for hub.io\n"), "{text}");
    assert!(text.contains("the rule would not be ready: Conflict"), "{text}");

    let misspelt = user.file(&[docker_secret(&world.system, "hub", &[("hbu.io", &world.marker())])]);
    let error = user.run(&["plan", "-f", &misspelt, "--fail-on=remove"]).await.unwrap_err();
    assert!(error.contains("it loses hub.io") && error.contains("--fail-on has remove"), "{error}");

    let misplaced = user.file(&[docker_secret("default", "hub", &[("hub.io", &world.marker())])]);
    assert!(user.run(&["plan", "-f", &misplaced]).await.unwrap_err().contains("no source of one"));
}

#[test]
fn a_plan_judges_each_rule_by_the_release_that_follows_it() {
    e2e_alone(async |world| {
        world.api.apply(&docker_secret(&world.system, "hub", &[("hub.io", &world.marker())])).await;
        let first = json!({"secretNames": ["pull"], "ruleSelector": "shard=a"});
        world.try_install(CHART, "first", first, &[]).await.unwrap();
        let second = json!({"secretNames": ["other"], "ruleSelector": "shard=b", "crds": {"install": false}});
        world.try_install(CHART, "second", second, &[]).await.unwrap();
        let user = User::new(world, "admin", &["*"], "").await;
        for (shard, secret, reason) in [
            ("a", "pull", "Reconciled"),
            ("b", "other", "Reconciled"),
            ("a", "other", "NotAllowed"),
            ("c", "pull", "NotFollowed"),
        ] {
            let target = json!({"secret": {"name": secret}, "namespaces": {"names": ["default"]}});
            let mut rule = rule(world, "all", &["hub"], target);
            rule["metadata"]["labels"] = json!({"shard": shard});
            let file = user.file(&[rule]);
            let plan: Value = user.run(&["plan", "-f", &file, "-o", "json"]).await.unwrap().parse().unwrap();
            assert_eq!(plan.text("/rules/0/reason"), reason, "{plan}");
            let is_served = reason == "Reconciled";
            assert_eq!(plan["totals"][if is_served { "create" } else { "fail" }], 1, "{plan}");
            assert_eq!(user.run(&["plan", "-f", &file, "--fail-on=remove,fail"]).await.is_ok(), is_served);
        }
    });
}

async fn explain(world: &World, admin: &User<'_>) {
    let shop = "ImagePullSecret all selects shop\n  by spec.target.namespaces.labels[0]\n  its copy, Secret pull, is current\n";
    assert_eq!(admin.run(&["explain", "shop"]).await.unwrap(), shop);
    let wiki = admin.run(&["explain", "wiki"]).await.unwrap();
    assert!(wiki.contains("does not select wiki\n  because spec.target.namespaces.labels[0] needs the label tier to be \"a\", and it is \"b\""), "{wiki}");
    skip(&world.api, "Namespace", "", "wiki", "true").await;
    assert!(admin.run(&["explain", "wiki"]).await.unwrap().contains("because the namespace opts out"));
    skip(&world.api, "Namespace", "", "wiki", "false").await;

    let team = User::new(world, "team", &["namespaces", "secrets", "serviceaccounts"], "taken").await;
    let told: Value = team.run(&["explain", "taken", "--output=json"]).await.unwrap().parse().unwrap();
    assert_eq!((&told["rules"][0]["selected"], told.text("/rules/0/copy")), (&json!(true), "Failing"), "{told}");
    assert!(told["rules"][0]["notes"].to_string().contains("holds someone else's data"), "{told}");
}

/// Someone who may list the rules, and read some resources in one namespace or in all. They can write nothing.
struct User<'a> {
    world: &'a World,
    folder: tempfile::TempDir,
}

impl<'a> User<'a> {
    async fn new(world: &'a World, name: &str, resources: &[&str], namespace: &str) -> Self {
        let api = &world.api;
        api.create(&json!({"kind": "ServiceAccount", "metadata": {"namespace": "default", "name": name}})).await;
        for (suffix, resources, namespace) in [("rules", &["imagepullsecrets"][..], ""), ("own", resources, namespace)]
        {
            let (role, kind) =
                (format!("reader-{name}-{suffix}"), if namespace.is_empty() { "ClusterRole" } else { "Role" });
            let metadata = json!({"namespace": namespace, "name": role});
            let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]);
            api.create(&json!({"kind": kind, "metadata": metadata, "rules": rules})).await;
            let subjects = json!([{"kind": "ServiceAccount", "namespace": "default", "name": name}]);
            let role = json!({"kind": kind, "name": role});
            api.create(
                &json!({"kind": format!("{kind}Binding"), "metadata": metadata, "roleRef": role, "subjects": subjects}),
            )
            .await;
            let access = json!({"namespace": namespace, "verb": "list", "resource": resources[0]});
            api.wait_access(&format!("system:serviceaccount:default:{name}"), &access, true).await;
        }
        let (folder, token) = (tempfile::tempdir().unwrap(), api.token("default", name, None).await);
        std::fs::write(
            folder.path().join("kubeconfig"),
            world.cluster.kubeconfig_for(&world.cluster.url, &token, "default"),
        )
        .unwrap();
        Self { world, folder }
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    fn file(&self, objects: &[Value]) -> String {
        let documents: Vec<_> = objects.iter().map(|object| serde_yaml::to_string(object).unwrap()).collect();
        std::fs::write(self.path("rules.yaml"), documents.join("---\n")).unwrap();
        self.path("rules.yaml")
    }

    async fn run(&self, args: &[&str]) -> Result<String, String> {
        let printed = Launch::new(CHART, args).env("KUBECONFIG", self.path("kubeconfig")).output().await;
        assert_eq!(self.world.planted.find(&format!("{printed:?}")), None);
        printed
    }

    /// Checks that applying `objects`, of which the last is a rule, does what `plan` says. Returns the count of writes.
    async fn plan_and_apply(&self, objects: &[Value]) -> usize {
        let (world, name) = (self.world, objects.last().unwrap().name());
        let plan: Value = self.run(&["plan", "-f", &self.file(objects), "-o", "json"]).await.unwrap().parse().unwrap();
        let (failures, writes): (Vec<_>, Vec<_>) = plan.items("/changes").iter().partition(|it| it["action"] == "fail");
        let planned = writes.iter().map(|it| {
            let resource = it.text("/kind").to_lowercase() + "s";
            let verb = match it.text("/action") {
                "create" => "create",
                "remove" if it["detail"].is_null() => "delete",
                _ => "patch",
            };
            format!("{verb} {resource} {}/{}", it.text("/namespace"), it.text("/name"))
        });
        let planned: BTreeSet<_> = planned.collect();
        let before = world.writes().len();
        for object in objects {
            world.api.apply(object).await;
        }
        let made = || {
            let mut writes = world.writes().split_off(before);
            writes.retain(|it| {
                it.code < 300 && it.namespace != world.system && ["secrets", "serviceaccounts"].contains(&&*it.resource)
            });
            writes
                .iter()
                .map(|it| format!("{} {} {}/{}", it.effect(), it.resource, it.namespace, it.name))
                .collect::<BTreeSet<_>>()
        };
        quintet_tests::until("as many writes as were planned", async || made().len() >= planned.len()).await;
        let failures: Vec<_> = failures.iter().map(|it| format!("{} Conflict", it.text("/namespace"))).collect();
        world.api.wait(RULE, "", name, |rule| !rule.condition("Ready").is_null() && failing(rule) == failures).await;
        world.settle().await;
        assert_eq!(made(), planned);
        writes.len()
    }
}
