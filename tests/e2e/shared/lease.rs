//! One replica leads, and the other stands ready.

use quintet_tests::daemon::Signal;
use quintet_tests::{Controller, Object, Release, World, e2e, json, until};

use crate::ELECTING;

async fn pair(world: &World, name: &str, lease_duration: &str) -> (Release, Controller, Controller) {
    let release = world.install(name, json!({"leaseDuration": lease_duration})).await;
    let leader = world.replica(&release).await;
    leader.leading().await;
    let standby = world.replica(&release).await;
    (release, leader, standby)
}

async fn holder(world: &World, release: &Release) -> String {
    let lease = world.api.get("Lease", &world.system, release.fullname()).await.unwrap();
    lease.text("/spec/holderIdentity").to_owned()
}

#[test]
fn a_ready_standby_takes_over_when_sigterm_releases_the_lease() {
    e2e(async |world| {
        let hand_over = async |name| {
            let (release, leader, standby) = pair(world, name, "40s").await;
            assert_eq!(holder(world, &release).await, leader.launch().env["POD_NAME"], "{name}");
            assert_eq!(standby.metric("quintet_leader ").await, Some(0.0), "{name}");

            leader.stop().await;
            assert_ne!(holder(world, &release).await, leader.launch().env["POD_NAME"], "{name}");
            standby.leading().await;
            assert_eq!(holder(world, &release).await, standby.launch().env["POD_NAME"], "{name}");
        };
        futures::future::join_all(ELECTING.map(hand_over)).await;
    });
}

#[test]
fn a_leader_that_was_paused_past_its_lease_steps_down_and_can_lead_again() {
    e2e(async |world| {
        let pause = async |name| {
            let (release, leader, standby) = pair(world, name, "5s").await;
            leader.signal(Signal::STOP);
            until("the standby to take over", async || {
                holder(world, &release).await == standby.launch().env["POD_NAME"]
            })
            .await;
            leader.signal(Signal::CONT);
            leader.wait_log("lost the Lease").await;
            leader.ready().await;

            standby.kill();
            until("the first to lead again", async || holder(world, &release).await == leader.launch().env["POD_NAME"])
                .await;
            leader.leading().await;
        };
        futures::future::join_all(ELECTING.map(pause)).await;
    });
}
