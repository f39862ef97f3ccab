//! Sharing an outside store with other programs: remote-secret, readers of plain text, and writers.

use quintet_tests::{Value, World, e2e, json};

use crate::docs;
use crate::store::{Entry, Store};
use crate::tenant::Remote;

#[test]
fn vault_is_shared_with_other_programs() {
    e2e(async |world| shared_with_other_programs(world, Store::vault(world).await).await);
}

#[test]
fn secrets_manager_is_shared_with_other_programs() {
    e2e(async |world| shared_with_other_programs(world, Store::aws(world).await).await);
}

async fn shared_with_other_programs(world: &World, store: Store) {
    store.start(world, json!({})).await;
    remote_secrets_data_is_read_and_left_as_it_is(world, &store).await;
    a_write_that_loses_a_race_is_merged_again(world, &store).await;
    an_entry_in_neither_layout_is_kept(world, &store).await;
}

async fn remote_secrets_data_is_read_and_left_as_it_is(world: &World, store: &Store) {
    let (seeded, key) = (Entry::Encoded(json!({"user": "Ym9i", "raw": "/w=="})), format!("{}/old", world.namespace));
    store.put(&key, &seeded).await;
    let remote = Remote::create(world, "old").await;
    remote.delivers(&[("user", b"bob"), ("raw", b"\xff")]).await;
    assert_eq!(store.entry(&key).await, Some(seeded));
    remote.is_at(1).await;
    remote.upload_partial(&[("user", b"eve")]).await.stored().await;
    assert_eq!(store.entry(&key).await, Some(Entry::Encoded(json!({"user": "ZXZl", "raw": "/w=="}))));
    remote.round_trip(&[("user", b"eve")]).await;
    assert_eq!(store.entry(&key).await, Some(Entry::Plain(json!({"user": "eve"}))));

    // An edit in the store is a revision too, and can be undone like any other.
    store.put(&key, &Entry::Plain(json!({"user": "mallory"}))).await;
    remote.refresh().await;
    assert_eq!(remote.is_at(4).await["changed"], json!(["user"]));
    remote.restore(1).await.stored().await;
    remote.delivers(&[("user", b"bob"), ("raw", b"\xff")]).await;

    store.put(&format!("{}/null", world.namespace), &Entry::Encoded(Value::Null)).await;
    let remote = Remote::create(world, "null").await;
    remote.upload_partial(&[("a", b"1")]).await.stored().await;
    remote.delivers(&[("a", b"1")]).await;
}

async fn a_write_that_loses_a_race_is_merged_again(world: &World, store: &Store) {
    let remote = Remote::create(world, "raced").await;
    remote.round_trip(&[("first", b"1")]).await;
    let held = store.relay().hold(store.calls().1);
    let upload = remote.upload_partial(&[("ours", b"2")]).await;
    held.met().await;
    store.put(&remote.key(), &Entry::Plain(json!({"first": "1", "port": 5432}))).await;
    drop(held);
    upload.stored().await;
    remote.delivers(&[("first", b"1"), ("ours", b"2"), ("port", b"5432")]).await;
}

async fn an_entry_in_neither_layout_is_kept(world: &World, store: &Store) {
    let remote = Remote::create(world, "odd").await;
    remote.round_trip(&[("good", b"1")]).await;
    let odd = Entry::Plain(json!({format!("{} !", world.marker()): world.marker()}));
    store.put(&remote.key(), &odd).await;
    let upload = remote.upload_partial(&[("more", b"2")]).await;
    upload.waits_with("has a key that a Secret cannot hold").await;
    remote.delivers(&[("good", b"1")]).await;
    assert_eq!(store.entry(&remote.key()).await, Some(odd));
    store.put(&remote.key(), &Entry::Plain(json!({"mended": "3"}))).await;
    upload.stored().await;
    remote.delivers(&[("mended", b"3"), ("more", b"2")]).await;
}

#[test]
fn vault_can_be_used_as_remote_secret_did_and_purged() {
    e2e(async |world| encoded_and_purged(world, Store::vault(world).await).await);
}

#[test]
fn secrets_manager_can_be_used_as_remote_secret_did_and_purged() {
    e2e(async |world| encoded_and_purged(world, Store::aws(world).await).await);
}

async fn encoded_and_purged(world: &World, store: Store) {
    store.start(world, json!({"storeLayout": "encoded", "purgeOnDelete": true})).await;
    let remote = Remote::create(world, "db").await;
    remote.round_trip(&[("user", b"eve")]).await;
    remote.round_trip(&[("user", b"bob")]).await;
    assert_eq!(store.entry(&remote.key()).await, Some(Entry::Encoded(json!({"user": "Ym9i"}))));

    let copy = format!("{}@deleted", remote.key());
    remote.start_deleting().await;
    if let Store::Vault(vault) = &store {
        // Erasing needs the second rule, and the finalizer waits for it.
        quintet_tests::until("a denied purge", async || !vault.relay.calls("DELETE").is_empty()).await;
        store.put(&copy, &Entry::Plain(json!({"from": "an earlier deletion"}))).await;
        assert!(store.entry(&remote.key()).await.is_some());
        vault.set_policy(&docs::vault_policy(true)).await;
    }
    remote.gone().await;
    assert_eq!(store.versions(world, &remote).await, Value::Null);
    assert_eq!(store.entry(&copy).await, None);
    Remote::create(world, "db").await.round_trip(&[("user", b"new")]).await;
}
