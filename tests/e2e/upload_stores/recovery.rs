//! Recovering deleted data by the commands on the docs page.

use quintet_tests::services::moto::Moto;
use quintet_tests::services::vault::Vault;
use quintet_tests::{Value, e2e, json};

use crate::docs;
use crate::store::{self, REGION, Store};
use crate::tenant::Remote;

/// Runs one block of the Vault steps with the real CLI, and returns what its last command printed.
async fn follow_vault_steps(vault: &Vault, block: usize, remote: &Remote<'_>) -> String {
    let mut printed = String::new();
    for command in docs::commands("Recover deleted data from Vault", block, &remote.key()) {
        printed = vault.cli(&command.split_whitespace().skip(1).collect::<Vec<_>>()).await;
    }
    printed
}

#[test]
fn deleted_data_is_recovered_from_vault() {
    e2e(async |world| {
        let vault = store::vault(world).await;
        store::start_on_vault(world, &vault, json!({})).await;
        let (store, value) = (Store::Vault(vault.clone()), world.marker());
        let data = [("password", value.as_bytes())];

        let remote = Remote::create(world, "db").await;
        remote.round_trip(&data).await;
        remote.delete().await;
        for key in [remote.key(), remote.key() + "@deleted"] {
            assert_eq!(store.entry(&key).await, None, "deleted data must be hidden");
        }
        follow_vault_steps(&vault, 0, &remote).await;
        Remote::create(world, "db").await.delivers(&data).await;

        let remote = Remote::create(world, "reused").await;
        remote.round_trip(&data).await;
        remote.recreate().await;
        remote.round_trip(&[("other", b"1")]).await;
        follow_vault_steps(&vault, 0, &remote).await;
        remote.refresh().await;
        remote.delivers(&data).await;

        for upload in 0..10 {
            remote.round_trip(&[("other", upload.to_string().as_bytes())]).await;
        }
        assert!(store.versions(world, &remote).await["1"].is_null(), "Vault should have dropped the deleted version");
        std::fs::write(vault.folder.join("data.json"), follow_vault_steps(&vault, 1, &remote).await).unwrap();
        vault.post("spi/config", &json!({"cas_required": false})).await;
        follow_vault_steps(&vault, 2, &remote).await;
        remote.refresh().await;
        remote.delivers(&data).await;
    });
}

/// Makes the call that the AWS CLI would make for `aws secretsmanager some-operation --some-field VALUE`.
async fn run_aws(moto: &Moto, command: &str, versions: &Value) {
    let camel = |word: &str| -> String {
        word.split('-').filter(|part| !part.is_empty()).map(|part| part[..1].to_uppercase() + &part[1..]).collect()
    };
    let labelled = |label: &str| {
        let has = |(_, labels): &(&String, &Value)| labels.as_array().unwrap().contains(&label.into());
        versions.as_object().unwrap().iter().find(has).unwrap().0.clone()
    };
    let command =
        command.replace("$DELETED", &labelled("QUINTET_DELETED")).replace("$CURRENT", &labelled("AWSCURRENT"));
    let words: Vec<_> = command.strip_prefix("aws secretsmanager ").unwrap().split_whitespace().collect();
    let input = words[1..].chunks(2).map(|pair| (camel(pair[0]), pair[1])).collect();
    moto.secrets_manager(REGION, &camel(words[0]), &input).await.unwrap();
}

#[test]
fn deleted_data_is_recovered_from_secrets_manager() {
    e2e(async |world| {
        let moto = store::aws(world).await;
        let (store, value) = (Store::Aws(moto.clone()), world.marker());
        store.start(world, json!({})).await;
        let data = [("password", value.as_bytes())];
        let steps =
            |block, remote: &Remote| docs::commands("Recover deleted data from Secrets Manager", block, &remote.key());

        let remote = Remote::create(world, "db").await;
        remote.round_trip(&data).await;
        remote.delete().await;
        assert_eq!(store.entry(&remote.key()).await, None, "deleted data must be hidden");
        let input: Value = serde_json::from_slice(&moto.relay.calls("DeleteSecret")[0].body).unwrap();
        assert_eq!(input["RecoveryWindowInDays"], 30);
        let versions = store.versions(world, &remote).await;
        for command in steps(0, &remote) {
            run_aws(&moto, &command, &versions).await;
        }
        Remote::create(world, "db").await.delivers(&data).await;

        remote.recreate().await;
        remote.round_trip(&[("other", b"1")]).await;
        remote.round_trip(&[("other", b"2")]).await;
        let versions = store.versions(world, &remote).await;
        for command in steps(0, &remote).iter().skip(1).chain(&steps(1, &remote)) {
            run_aws(&moto, command, &versions).await;
        }
        remote.refresh().await;
        remote.delivers(&data).await;
    });
}
