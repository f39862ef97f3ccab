//! What pullsecret-merger's admission policy costs the API server for each Pod.

use quintet_tests::{Api, Object, Value, World, api, json, until};

use crate::measure;
use crate::namespaces::{rotate, rule};
use crate::table::Table;

const PODS: usize = 1000;
const MOST_RULES: usize = 100;
const SHOP: &str = "shop";
const PROCESSOR_SECONDS: &str = "process_cpu_seconds_total";

pub async fn run(world: &World, table: &mut Table) {
    let names = Value::from_iter((0..MOST_RULES).map(rule_name));
    world.replica(&measure::install(world, "pullsecret-merger", json!({"secretNames": names})).await).await;
    rotate(world).await;
    let labels = json!({"team": SHOP, "tier": "web", "region": "eu"});
    world.api.create(&json!({"kind": "Namespace", "metadata": {"name": SHOP, "labels": labels}})).await;
    world.api.wait("ServiceAccount", SHOP, "default", |_| true).await;

    // The first Pods warm the API server up.
    cost_with(world, 0, 0).await;
    let none = cost_with(world, 0, 0).await;
    table.report("The API server's processor time for a Pod, with no rule", format_args!("{none:.1} ms"));
    for (selecting, others, limit) in [(1, 0, None), (20, 0, Some(3.0)), (0, 100, Some(5.0)), (1, 99, None)] {
        let cost = cost_with(world, selecting, others).await;
        let what = format!("With {selecting} rules that select it, and {others} that do not");
        let measured = format_args!("{:.1} times that: {cost:.1} ms", cost / none);
        match limit {
            Some(limit) => table.check(&what, measured, &format!("{limit} times"), cost <= limit * none),
            None => table.report(&what, measured),
        }
    }
}

fn rule_name(index: usize) -> String {
    format!("rule-{index}")
}

/// The milliseconds of processor time for each Pod, under rules that are `selecting` it and `others` that are not.
async fn cost_with(world: &World, selecting: usize, others: usize) -> f64 {
    let api = &world.api;
    for index in 0..selecting + others {
        let name = rule_name(index);
        let team = if index < selecting { SHOP } else { &name };
        let mut rule = rule(world, &name);
        let target = &mut rule["spec"]["target"];
        target["namespaces"] = json!({"labels": [{"matchLabels": {"team": team}}]});
        target["attach"] = "Pod".into();
        target["serviceAccounts"] = json!(["default"]);
        api.apply(&rule).await;
    }
    for index in 0..selecting + others {
        api.wait_ready("ImagePullSecret", "", &rule_name(index)).await;
    }
    until("the policy to apply", async || pull_secrets_of_a_new_pod(api).await == selecting).await;
    world.settle().await;
    let before = api.metric(PROCESSOR_SECONDS).await;
    for _ in 0..PODS {
        assert_eq!(pull_secrets_of_a_new_pod(api).await, selecting);
    }
    (api.metric(PROCESSOR_SECONDS).await - before) * 1000.0 / PODS as f64
}

/// Creates a Pod as a dry run, and counts the pull Secrets that it is admitted with.
async fn pull_secrets_of_a_new_pod(api: &Api) -> usize {
    let metadata = json!({"generateName": "pod-", "labels": {"app": SHOP, "pod-template-hash": "5d8f7c"}});
    let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app"}]}});
    let path = api::path("Pod", SHOP, "") + "?dryRun=All";
    api.try_send(http::Method::POST, &path, "json", &pod).await.unwrap().items("/spec/imagePullSecrets").len()
}
