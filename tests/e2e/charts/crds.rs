//! Installing where the CRD exists already. These are the cases and commands of docs/install.md.

use quintet_tests::{Object, api, e2e_alone, example, json, root};

const CHART: &str = "token-refresher";
const KIND: &str = "CustomResourceDefinition";
const CRD: &str = "managedtokens.quintet.dev";

#[test]
fn an_existing_crd_is_left_alone_or_taken_over_and_its_resources_stay() {
    e2e_alone(async |world| {
        let (api, ns) = (&world.api, &world.namespace);
        let file = std::fs::read_to_string(root().join("deploy/charts/token-refresher/files/crd.yaml")).unwrap();
        let mut outdated = api::documents(&file).remove(0);
        outdated["spec"]["versions"][0]["additionalPrinterColumns"] = json!([]);
        api.apply(&outdated).await;
        quintet_tests::until("the CRD to be served", async || api.get("ManagedToken", "", "").await.is_some()).await;
        api.apply_yaml(ns, &example("token-refresher/runner.yaml")).await;
        let resource = api.get("ManagedToken", ns, "runners").await.unwrap();
        let crd = async || {
            let crd = api.get(KIND, "", CRD).await.unwrap();
            let is_current = !crd.items("/spec/versions/0/additionalPrinterColumns").is_empty();
            (crd.text("/metadata/annotations/meta.helm.sh~1release-name").to_owned(), is_current)
        };

        let refusal = world.try_install(CHART, "first", json!({}), &[]).await.err().unwrap();
        assert!(refusal.contains(CRD) && refusal.contains("ownership"), "{refusal}");
        world.try_install(CHART, "first", json!({"crds": {"install": false}}), &[]).await.unwrap();
        assert_eq!(crd().await, (String::new(), false));

        // Helm 3 has no conflicts to force.
        let is_helm_3 = world.cluster.helm(&["version", "--short"]).await.unwrap().starts_with("v3");
        let flags: &[&str] = if is_helm_3 { &["--take-ownership"] } else { &["--take-ownership", "--force-conflicts"] };
        let first = world.try_install(CHART, "first", json!({}), flags).await.unwrap();
        assert_eq!(crd().await, ("first".to_owned(), true));

        let second = world.try_install(CHART, "second", json!({}), &[]).await.unwrap();
        assert_eq!(second.objects(KIND).count(), 0);
        first.uninstall().await;
        assert_eq!(crd().await, ("first".to_owned(), true));

        let holder = json!({"meta.helm.sh/release-name": "second", "meta.helm.sh/release-namespace": world.system});
        api.patch(KIND, "", CRD, &json!({"metadata": {"annotations": holder}})).await;
        let second = world.try_install(CHART, "second", json!({}), &[]).await.unwrap();
        assert_eq!(second.objects(KIND).count(), 1);
        world.try_install(CHART, "second", json!({"crds": {"install": false}}), &[]).await.unwrap();
        assert_eq!(api.get("ManagedToken", ns, "runners").await, Some(resource));
    });
}
