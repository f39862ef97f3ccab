use serde_json::{Value, json};

use super::*;

fn account(account: Value) -> ServiceAccount {
    serde_json::from_value(account).unwrap()
}

fn links<'a>(owner: &'a Key, wanted: &[&str]) -> Links<'a> {
    let wanted: BTreeSet<_> = wanted.iter().map(|name| (*name).to_owned()).collect();
    Links { owner, known: wanted.iter().cloned().chain(["old".to_owned()]).collect(), wanted }
}

fn link(links: &Links<'_>, wanted: &Account, observed: Option<&ServiceAccount>) -> Result<ServiceAccount, Problem> {
    links.linked(&Key::new("ci", "app"), wanted, observed)
}

#[test]
fn unlinking_restores_the_account_whatever_it_held_and_whoever_else_linked() {
    let mut rng = fastrand::Rng::with_seed(5);
    let (one, two) = (Key::new("ci", "one"), Key::new("ci", "two"));
    for _ in 0..300 {
        let mut some = |names: [&'static str; 2]| names.into_iter().filter(|_| rng.bool()).collect::<Vec<_>>();
        let list = |names: Vec<&str>| {
            (!names.is_empty()).then(|| json!(names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()))
        };
        let original = account(json!({"secrets": list(some(["a", "x"])), "imagePullSecrets": list(some(["b", "c"]))}));
        let steps = [links(&one, &some(["a", "b"])), links(&two, &some(["c", "d"])), links(&one, &some(["a", "b"]))];
        let mut current = original.clone();
        for step in &steps {
            let wanted = Account { in_secrets: rng.bool(), in_pull_secrets: rng.bool(), ..Account::default() };
            current = link(step, &wanted, Some(&current)).unwrap();
            assert_eq!(link(step, &wanted, Some(&current)).unwrap(), current);
            let listed: BTreeSet<_> = current.secrets.iter().flatten().filter_map(|it| it.name.clone()).collect();
            assert!(!wanted.in_secrets || listed.is_superset(&step.wanted));
        }
        for step in &steps[1..] {
            current = step.unlinked(&current).unwrap();
        }
        assert_eq!(current, original);
    }
}

#[test]
fn remote_secrets_links_are_ours_and_damaged_marks_do_no_harm() {
    let owner = Key::new("ci", "db");
    let annotations = json!({names::LINKED_BY: "no-slash, ci/db", ADDED: "{broken"});
    let observed =
        account(json!({"metadata": {"annotations": annotations}, "secrets": [{"name": "old"}, {"name": "x"}]}));
    let unlinked = links(&owner, &[]).unlinked(&observed).unwrap();
    assert_eq!(json!(unlinked.secrets), json!([{"name": "x"}]));
    assert_eq!(json!(unlinked.metadata.annotations), json!({names::LINKED_BY: "no-slash"}));
    assert_eq!(links(&Key::new("ci", "other"), &[]).unlinked(&observed), Some(observed));
}

#[test]
fn a_managed_account_is_only_ever_our_own() {
    let (owner, other) = (Key::new("ci", "db"), Key::new("ci", "other"));
    let with = |label: &str| Account {
        managed: Some(([(label.into(), "1".into())].into(), Strings::new())),
        ..Account::default()
    };
    let created = link(&links(&owner, &[]), &with("a"), None).unwrap();
    let relabelled = link(&links(&owner, &[]), &with("b"), Some(&created)).unwrap();
    assert_eq!(["a", "b"].map(|name| names::label(&relabelled.metadata, name)), [None, Some("1")]);
    assert_eq!(links(&owner, &[]).unlinked(&created), None);
    assert!(links(&other, &[]).unlinked(&created).is_some());
    let mut clone = created.clone();
    clone.metadata.name = Some("clone".into());
    assert!(links(&owner, &[]).unlinked(&clone).is_some());
    for observed in [&created, &ServiceAccount::default()] {
        assert_eq!(link(&links(&other, &[]), &with("a"), Some(observed)).unwrap_err().reason, "Conflict");
    }
    assert_eq!(link(&links(&owner, &[]), &Account::default(), None).unwrap_err().reason, "AwaitingServiceAccount");
}
