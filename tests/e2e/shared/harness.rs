//! The harness's own instruments, which other tests rely on.

use quintet_tests::{Object, api, e2e_alone};

#[test]
fn a_restore_takes_etcd_back_to_its_earlier_objects_and_revision() {
    e2e_alone(async |world| {
        let (api, ns) = (&world.api, &world.namespace);
        let create = async |name: &str| {
            let created = api.create(&api::secret(ns, name, &[("a", "b")])).await;
            created.text("/metadata/resourceVersion").parse::<u64>().unwrap()
        };
        create("before").await;
        let (snapshot, mut last) = (world.cluster.snapshot(), 0);
        for index in 0..300 {
            last = create(&format!("after-{index}")).await;
        }
        world.cluster.restore(&snapshot).await;
        assert_eq!(Vec::from_iter(api.list("Secret", ns).await.iter().map(Object::name)), ["before"]);
        assert!(create("restored").await < last);
    });
}
