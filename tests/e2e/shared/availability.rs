//! Whatever is absent is logged with its fix, and waited for without a restart.

use futures::future::join_all;
use quintet_tests::doubles::bridge::Bridge;
use quintet_tests::{Controller, Release, World, e2e_alone, json, until};

use crate::{ALL, ELECTING, wait_problem};

async fn install_all(world: &World, bridge: &Bridge, rbac: bool, crds: bool) -> Vec<Release> {
    let install = async |name| {
        let mut values = json!({"rbac": {"create": rbac}});
        if ELECTING.contains(&name) {
            values["crds"] = json!({"install": crds});
        } else if name == "bridge-installation" {
            values["apiUrl"] = bridge.url().into();
        }
        world.install(name, values).await
    };
    join_all(ALL.map(install)).await
}

async fn wait_unready(controller: &Controller, reason: &str, fix: &str) {
    wait_problem(controller, reason, fix).await;
    assert_eq!(controller.fetch("/healthz").await.map(|page| page.0), Some(200), "{}", controller.name());
    assert!(!controller.is_ready().await, "{} is ready despite {reason}", controller.name());
}

#[test]
fn all_five_outlast_an_absent_api_server_permission_and_crd() {
    e2e_alone(async |world| {
        let bridge = Bridge::start(world);
        world.expect_forbidden("/");
        let releases = install_all(world, &bridge, false, false).await;
        let launches = join_all(releases.iter().map(Release::launch)).await;
        world.cluster.stop_api_server();
        let controllers: Vec<_> = launches.into_iter().map(|launch| world.spawn(launch)).collect();
        for controller in &controllers {
            wait_unready(controller, "ApiUnavailable", "check its address").await;
        }

        world.cluster.start_api_server().await;
        for controller in &controllers {
            wait_unready(controller, "Forbidden", "grant that permission").await;
        }

        install_all(world, &bridge, true, false).await;
        let electing = || controllers.iter().filter(|controller| ELECTING.contains(&controller.name()));
        for controller in electing() {
            wait_unready(controller, "NotFound", "CRD").await;
        }

        install_all(world, &bridge, true, true).await;
        join_all(controllers.iter().map(Controller::ready)).await;
        join_all(electing().map(Controller::leading)).await;
        until("the registration", async || bridge.installations() == 1).await;
        for release in &releases {
            let (requests, agent) = (release.requests(), format!("{}/", release.chart));
            assert!(!requests.is_empty() && requests.iter().all(|request| request.user_agent.starts_with(&agent)));
        }
    });
}
