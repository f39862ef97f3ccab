//! Memory with many enrolled namespaces, each of which has watches of its own.

use std::time::Instant;

use quintet_tests::doubles::github::GitHub;
use quintet_tests::{World, json, narrow};

use crate::measure::{self, for_each};
use crate::table::Table;
use crate::{tokens, uploads};

const COUNT: usize = 200;
const KINDS: [&str; 2] = ["ManagedToken", "RemoteSecret"];

pub async fn run(world: &World, table: &mut Table) {
    let (api, github, mut running) = (&world.api, GitHub::start(world), Vec::new());
    for chart in ["token-refresher", "upload-ingester"] {
        let release = measure::install(world, chart, json!({"enrollment": true, "allowEndpoints": [github.url]})).await;
        running.push((world.replica(&release).await, release));
    }
    let serve = async |index: usize| {
        let namespace = &format!("n{index:03}");
        api.create(&json!({"kind": "Namespace", "metadata": {"name": namespace}})).await;
        api.create(&github.credentials(namespace)[0]).await;
        api.create(&tokens::token(&github, namespace, "job")).await;
        api.create(&uploads::remote_secret(namespace, "data")).await;
        api.create(&uploads::upload(namespace, "data")).await;
        let enrolled = Instant::now();
        for (_, release) in &running {
            api.create(&narrow::binding(release, namespace)).await;
        }
        for (kind, name) in KINDS.into_iter().zip(["job", "data"]) {
            api.wait_ready(kind, namespace, name).await;
        }
        enrolled.elapsed().as_secs_f64()
    };
    for_each(0..COUNT - 1, serve).await;
    let last = serve(COUNT - 1).await;
    table.check(
        "From enrolling the 200th namespace until both are ready",
        format_args!("{last:.2} s"),
        "5 s",
        last <= 5.0,
    );
    for (controller, release) in &running {
        // A start opens every watch at once.
        let growing = measure::memory(controller, "VmHWM");
        measure::restart(table, ("200 enrolled namespaces", None), release, controller, || github.issued()).await;
        let what = format!("Peak memory of {} with 200 enrolled namespaces", controller.name());
        table.memory(&what, growing.max(measure::memory(controller, "VmHWM")), 32.0);
    }
}
