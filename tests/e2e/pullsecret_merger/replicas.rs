//! Two replicas, a leader that wakes up late, and changes that no watch saw.

use quintet_tests::doubles::ecr::Ecr;
use quintet_tests::{e2e_alone, until};
use rustix::process::Signal;

use super::*;
use crate::renewal::ecr_source;

#[test]
fn a_standby_takes_over_with_no_new_token_and_the_old_leader_overwrites_nothing() {
    e2e_alone(async |world| {
        let (api, ecr) = (&world.api, Ecr::start(world, None));
        let set_hub = async |password| api.apply(&docker_secret(&world.system, "hub", &[("hub.io", password)])).await;
        let wait_hub = async |namespace, password: &str| {
            api.wait("Secret", namespace, "pull", |copy| passwords(copy).get("hub.io").is_some_and(|it| it == password))
                .await
        };
        set_hub("1").await;
        api.apply(&ecr_source(world, "ecr", &[])).await;
        for name in ["one", "two"] {
            namespace(api, name, json!({"pull": "yes"})).await;
        }
        let release = world.install(CHART, json!({"leaseDuration": "5s", "extraEnv": ecr.env()})).await;
        let first = world.replica(&release).await;
        first.leading().await;
        let selector = json!({"namespaces": {"labels": [{"matchLabels": {"pull": "yes"}}]}});
        api.apply(&rule(world, "all", &["ecr", "hub"], selector)).await;
        wait_managed(api, "all", &["one", "two"]).await;
        let second = world.replica(&release).await;

        first.signal(Signal::STOP);
        set_hub("2").await;
        namespace(api, "three", json!({"pull": "yes"})).await;
        let copy = wait_hub("one", "2").await;
        wait_managed(api, "all", &["one", "three", "two"]).await;
        first.signal(Signal::CONT);
        until("the old leader to stand down", async || first.log().contains("lost the Lease")).await;
        world.settle().await;
        assert_eq!(api.get("Secret", "one", "pull").await, Some(copy));
        second.stop().await;
        first.leading().await;

        // A restarted API server cannot replay what came before it, so every watch has to list again.
        first.signal(Signal::STOP);
        world.cluster.stop_api_server();
        world.cluster.start_api_server().await;
        api.delete("Secret", "one", "pull").await;
        api.create(&docker_secret("one", "pull", &[("theirs.io", "theirs")])).await;
        api.delete("Secret", "two", "pull").await;
        namespace(api, "three", json!({})).await;
        set_hub("3").await;
        world.cluster.stop_api_server();
        world.cluster.start_api_server().await;
        first.signal(Signal::CONT);
        wait_hub("two", "3").await;
        api.wait_gone("Secret", "three", "pull").await;
        assert!(api.wait_reason(RULE, "", "all", "Conflict").await.contains("one/pull"));
        wait_logins(api, "one", &[("theirs.io", "theirs")]).await;
        api.delete("Secret", "one", "pull").await;
        api.wait_ready(RULE, "", "all").await;
        assert_eq!(ecr.calls().len(), 1);
    });
}

#[test]
fn releases_share_the_rules_by_label_and_one_moves_without_a_write_to_its_copies() {
    e2e_alone(async |world| {
        let (api, ecr) = (&world.api, Ecr::start(world, None));
        let set_hub = async |password| api.apply(&docker_secret(&world.system, "hub", &[("hub.io", password)])).await;
        set_hub("1").await;
        api.apply(&ecr_source(world, "ecr", &[])).await;
        namespace(api, "shop", json!({})).await;
        let mut releases = Vec::new();
        for (name, selector) in [("rest", "!shard"), ("second", "shard=b")] {
            let values = json!({"ruleSelector": selector, "extraEnv": ecr.env()});
            let release = world.try_install(CHART, name, values, &[]).await.unwrap();
            world.replica(&release).await;
            releases.push(release);
        }
        let copy_writes = || -> Vec<usize> {
            releases.iter().map(|it| it.writes().iter().filter(|write| write.namespace == "shop").count()).collect()
        };
        let target = json!({"namespaces": {"names": ["shop"]}, "serviceAccounts": ["default"]});
        api.apply(&rule(world, "all", &["ecr", "hub"], target)).await;
        api.wait_ready(RULE, "", "all").await;
        wait_references(api, "default", &["pull"]).await;
        world.settle().await;
        let before = copy_writes();

        // The first label is a slip, and no release's.
        for shard in ["c", "b"] {
            api.patch(RULE, "", "all", &json!({"metadata": {"labels": {"shard": shard}}})).await;
            world.settle().await;
        }
        assert_eq!(copy_writes(), before);
        set_hub("2").await;
        api.wait("Secret", "shop", "pull", |copy| passwords(copy)["hub.io"] == "2").await;
        world.settle().await;
        assert_eq!((copy_writes(), ecr.calls().len()), (vec![before[0], before[1] + 1], 1));

        api.delete(RULE, "", "all").await;
        api.wait_gone(RULE, "", "all").await;
        wait_references(api, "default", &[]).await;
        assert_eq!((holders(api, "pull").await.len(), states(world).await.len()), (0, 0));
    });
}
