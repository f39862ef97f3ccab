//! Peak memory at rest: alone, and beside Secrets that are none of a controller's business.

use std::time::Duration;

use quintet_tests::doubles::bridge::Bridge;
use quintet_tests::{Controller, World, api, json};

use crate::measure::{self, for_each};
use crate::table::Table;

const SMALL: usize = 10_000;
const LARGE: usize = 300;

pub async fn run(world: &World, table: &mut Table) {
    let bridge = Bridge::start(world);
    let mut controllers = Vec::new();
    for chart in ["token-refresher", "upload-ingester", "pullsecret-merger", "bridge-installation", "tls-storage"] {
        let values = if chart == "bridge-installation" { json!({"apiUrl": bridge.url()}) } else { json!({}) };
        controllers.push(world.replica(&measure::install(world, chart, values).await).await);
    }
    let alone = peaks(&controllers).await;
    for (controller, &peak) in controllers.iter().zip(&alone) {
        table.memory(&format!("Peak memory of {}, idle", controller.name()), peak, 12.0);
    }

    fill(world, &controllers, 900, false).await;
    for ((controller, alone), beside) in controllers.iter().zip(&alone).zip(peaks(&controllers).await) {
        let what = format!("{} beside 10,000 Secrets of 1 KiB and 300 of 900 KiB", controller.name());
        table.check(
            &what,
            format_args!("{:.2} times idle: {beside:.1} MiB", beside / alone),
            "1.2 times",
            beside <= alone * 1.2,
        );
    }

    // Annotations may hold 256 KiB in all, so `kubectl apply` cannot make a much larger Secret than this.
    fill(world, &controllers, 180, true).await;
    for (controller, peak) in controllers.iter().zip(peaks(&controllers).await) {
        let what = format!("{} beside 10,000 of 1 KiB and 300 of 180 KiB from `kubectl apply`", controller.name());
        table.report(&what, format_args!("{peak:.1} MiB"));
    }
}

async fn peaks(controllers: &[Controller]) -> Vec<f64> {
    futures::future::join_all(controllers.iter().map(|controller| controller.idle(Duration::from_secs(3)))).await;
    controllers.iter().map(|controller| measure::memory(controller, "VmHWM")).collect()
}

/// Puts the Secrets into the controllers' own namespace, and starts the controllers afresh beside them.
async fn fill(world: &World, controllers: &[Controller], large_kib: usize, as_kubectl: bool) {
    for controller in controllers {
        controller.stop().await;
    }
    for_each(0..SMALL + LARGE, async |index| {
        let size = 1024 * if index < SMALL { 1 } else { large_kib };
        let mut secret = api::secret(&world.system, &format!("unrelated-{index:05}"), &[("value", vec![b'x'; size])]);
        if !as_kubectl {
            return drop(world.api.create(&secret).await);
        }
        secret["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": secret.to_string()});
        let path = api::path("Secret", &world.system, &format!("unrelated-{index:05}"));
        world.api.try_send(http::Method::PUT, &path, "json", &secret).await.unwrap();
    })
    .await;
    for controller in controllers {
        controller.start();
        controller.ready().await;
    }
}
