//! Many rules that each select a tenth of 1,000 namespaces, and name a ServiceAccount.

use jiff::Timestamp;
use quintet_tests::plugin::Person;
use quintet_tests::{Value, World, json};

use crate::commands;
use crate::measure::{self, for_each};
use crate::namespaces::{self, rotate};
use crate::table::{Samples, Table};

const NAMESPACES: usize = 1000;
const GROUPS: usize = 10;
const RULES: usize = 100;

pub async fn run(world: &World, table: &mut Table, rounds: u8) {
    let api = &world.api;
    let names = Value::from_iter((0..RULES).map(rule_name));
    let release = measure::install(world, "pullsecret-merger", json!({"secretNames": names})).await;
    let controller = world.replica(&release).await;
    rotate(world).await;
    for_each(0..NAMESPACES, async |index| {
        let metadata = json!({"name": format!("team-{index}"), "labels": {"group": (index % GROUPS).to_string()}});
        api.create(&json!({"kind": "Namespace", "metadata": metadata})).await;
    })
    .await;
    for_each(0..NAMESPACES, async |index| {
        api.wait("ServiceAccount", &format!("team-{index}"), "default", |_| true).await;
    })
    .await;
    measure::rest(&release).await;

    // Adds rules, and returns the controller's processor time for each of their copies.
    let add = async |indices: std::ops::Range<usize>| {
        let copies = indices.len() * NAMESPACES / GROUPS;
        let (since, before) = (Timestamp::now(), measure::processor_time(&controller));
        for_each(indices, async |index| api.create(&rule(world, index)).await).await;
        let seconds = measure::time_until(&release, since, copies, |request| {
            request.code == 201 && request.resource == "secrets" && request.namespace != world.system
        });
        eprintln!("    {copies} copies in {:.1} s", seconds.await);
        measure::rest(&release).await;
        (measure::processor_time(&controller) - before) / copies as f64
    };
    let new_plans = [time_plan(world, RULES / 10, rounds).await, time_plan(world, RULES, rounds).await];
    let with_one = add(0..1).await;
    add(1..RULES / 10).await;
    let small_plan = time_plan(world, RULES / 10, rounds).await;
    let with_all = add(RULES / 10..RULES).await;
    let large_plan = time_plan(world, RULES, rounds).await;

    let ratio = with_all / with_one;
    let measured = format_args!("{ratio:.2} times that with one rule: {with_all:.2} ms");
    table.check("Processor time for a copy under 100 rules with `serviceAccounts`", measured, "2 times", ratio <= 2.0);
    for (what, [small, large]) in [("new", new_plans), ("applied", [small_plan, large_plan])] {
        let ratio = large / small;
        let measured = format_args!("{ratio:.1} times that for 10: {large:.2} s");
        table.check(&format!("`plan` for 100 such rules that are {what}"), measured, "15 times", ratio <= 15.0);
    }
}

fn rule_name(index: usize) -> String {
    format!("rule-{index}")
}

fn rule(world: &World, index: usize) -> Value {
    let mut rule = namespaces::rule(world, &rule_name(index));
    rule["apiVersion"] = "images.banzaicloud.io/v1alpha1".into();
    let target = &mut rule["spec"]["target"];
    target["namespaces"] = json!({"labels": [{"matchLabels": {"group": (index % GROUPS).to_string()}}]});
    target["serviceAccounts"] = json!(["default"]);
    rule
}

/// The median of the seconds that `plan` takes for a file with the first `count` rules.
async fn time_plan(world: &World, count: usize, rounds: u8) -> f64 {
    let admin = Person::admin(world);
    let rules: Vec<_> = (0..count).map(|index| serde_yaml::to_string(&rule(world, index)).unwrap()).collect();
    std::fs::write(admin.home.join("rules.yaml"), rules.join("---\n")).unwrap();
    let mut samples = Samples::default();
    for _ in 0..rounds.min(3) {
        measure::collect_garbage(world).await;
        samples.push(commands::time(&admin, "kubectl quintet plan -f rules.yaml --fail-on remove,fail").await);
    }
    samples.median()
}
