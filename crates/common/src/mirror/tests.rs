use k8s_openapi::api::core::v1::ConfigMap;

use super::*;

fn named(namespace: &str, name: &str, version: u64) -> ConfigMap {
    ConfigMap { metadata: key::tests::metadata(namespace, name, version), ..ConfigMap::default() }
}

fn object(namespace: &str, version: u64) -> ConfigMap {
    named(namespace, "x", version)
}

/// Returns the new values that were reported.
fn feed(mirror: &Mirror<u64>, changes: Vec<Change<'_, ConfigMap>>) -> Vec<Option<u64>> {
    let mut reported = Vec::new();
    for change in changes {
        mirror.take_in(change, |it| Some(key::version(&it.metadata)), |update| reported.push(update.new.copied()));
    }
    reported
}

#[test]
fn only_a_complete_list_removes_objects_and_only_in_its_scope() {
    let mirror = Mirror::default();
    feed(&mirror, vec![Change::Applied(object("a", 1)), Change::Applied(object("b", 2))]);
    assert_eq!(feed(&mirror, vec![Change::ListStarted(Some("a")), Change::ListStarted(Some("b"))]), []);
    assert_eq!(feed(&mirror, vec![Change::ListDone(Some("a"))]), [None]);
    assert_eq!(mirror.keys(), [Key::new("b", "x")]);
    assert!(!mirror.is_synced());
}

#[test]
fn half_a_list_is_never_seen_and_a_whole_one_replaces_only_its_scope() {
    let mirror = Mirror::default();
    let all = || mirror.select(None, |key, _| Some(key.to_string()));
    feed(&mirror, vec![Change::Applied(named("a", "old", 1)), Change::Applied(named("b", "other", 2))]);
    for name in ["from-a-failed-list", "new"] {
        feed(&mirror, vec![Change::ListStarted(Some("a")), Change::Listed(named("a", name, 3))]);
    }
    assert_eq!((all(), mirror.covers("a")), (vec!["a/old".to_owned(), "b/other".to_owned()], false));
    feed(&mirror, vec![Change::ListDone(Some("a"))]);
    assert_eq!(all(), ["a/new", "b/other"]);
    assert!(mirror.covers("a") && !mirror.covers("b"));
}

#[test]
fn our_own_write_hides_its_echo_and_older_events() {
    let mirror = Mirror::default();
    mirror.put(&object("a", 5).metadata, 5);
    let late = vec![Change::Deleted(object("a", 3)), Change::Applied(object("a", 5)), Change::Applied(object("a", 6))];
    assert_eq!(feed(&mirror, late), [Some(6)]);
}

#[test]
fn a_late_reply_does_not_revive_a_deleted_object_until_a_list_turns_versions_back() {
    let mirror = Mirror::default();
    let empty_list = || vec![Change::ListStarted(None), Change::ListDone(None)];
    feed(&mirror, empty_list());
    feed(&mirror, vec![Change::Applied(object("a", 5)), Change::Deleted(object("a", 6))]);
    mirror.put(&object("a", 5).metadata, 5);
    assert_eq!(mirror.keys(), []);
    feed(&mirror, empty_list());
    mirror.put(&object("a", 2).metadata, 2);
    assert_eq!(mirror.version(&Key::new("a", "x")), Some(2));
}
