//! Memory while 60 values of 900 KiB move at once, and afterwards.

use std::time::Duration;

use jiff::Timestamp;
use quintet_tests::{Controller, Release, Value, World, api, json};

use crate::measure::{self, for_each};
use crate::namespaces::{PULL, rule, selected};
use crate::table::Table;
use crate::uploads;

const COUNT: usize = 60;
const KIB: usize = 900;

fn text(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}

pub async fn uploads(world: &World, table: &mut Table) {
    let (api, ns) = (&world.api, &world.namespace);
    let release = measure::install(world, "upload-ingester", json!({})).await;
    for_each(0..COUNT, async |index| drop(api.create(&uploads::remote_secret(ns, &format!("r{index}"))).await)).await;
    for what in ["first uploads", "uploads over those"] {
        let value = api::encode(text(KIB * 1024));
        for_each(0..COUNT, async |index| {
            let mut upload = uploads::upload(ns, &format!("r{index}"));
            upload["data"]["password"] = value.as_str().into();
            api.create(&upload).await;
        })
        .await;
        // It starts with all of them waiting, which no client could bring about while it runs.
        let (since, controller) = (Timestamp::now(), world.replica(&release).await);
        let is_output = |namespace: &str, name: &str| namespace == ns && !name.ends_with("-upload");
        report(table, what, &release, &controller, since, is_output).await;
        controller.stop().await;
    }
}

pub async fn copies(world: &World, table: &mut Table) {
    let release = measure::install(world, "pullsecret-merger", json!({})).await;
    let controller = world.replica(&release).await;
    for_each(0..COUNT, async |index| drop(world.api.create(&selected(&format!("large-{index}"))).await)).await;
    for what in ["first copies", "rotated copies"] {
        let entry = |index| (format!("r{index:03}.example"), json!({"username": "robot", "password": text(975)}));
        let config = json!({"auths": Value::from_iter((0..KIB).map(entry))});
        let mut source = api::secret(&world.namespace, PULL, &[(".dockerconfigjson", config.to_string())]);
        source["type"] = "kubernetes.io/dockerconfigjson".into();
        let since = Timestamp::now();
        world.api.apply(&source).await;
        world.api.apply(&rule(world, PULL)).await;
        report(table, what, &release, &controller, since, |namespace, _| namespace.starts_with("large-")).await;
    }
}

/// Waits until every output has been written, and reports the peak and what stays.
async fn report(
    table: &mut Table,
    what: &str,
    release: &Release,
    controller: &Controller,
    since: Timestamp,
    is_output: impl Fn(&str, &str) -> bool,
) {
    measure::patiently("every output to be written", async || {
        assert!(controller.is_running(), "{} ended, perhaps at its cap of 128 MiB", controller.name());
        let mut writes = measure::requests_since(release, since);
        writes.retain(|it| it.is_write() && it.code < 300 && it.resource == "secrets");
        (writes.iter().filter(|it| is_output(&it.namespace, &it.name)).count() >= COUNT).then_some(())
    })
    .await;
    measure::rest(release).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let name = controller.name();
    table.memory(
        &format!("Peak of {name} with 60 {what}, of 900 KiB each"),
        measure::memory(controller, "VmHWM"),
        48.0,
    );
    table.memory("What stays of that", measure::memory(controller, "VmRSS"), 24.0);
}
