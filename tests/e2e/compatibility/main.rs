//! Today's programs and charts against a recording of the last release, which needs no git history.
//!
//! `cargo xtask upgrade --record` writes `recorded/`. Every key, token and password in it is a throwaway
//! value of that run, and opens nothing.

mod cases;
// `tests/upgrade` uses the rest.
#[allow(dead_code)]
mod story;

use std::fs;

use quintet_tests::cluster::Cluster;
use quintet_tests::{Value, controller, json, root};

use story::holdings::Holdings;
use story::surface::{self, Facts};
use story::{Case, Recording, Stage};

for_each_case!(what_the_release_made_is_taken_over);

/// The controllers run on the clock of the recording, so nothing in it ever expires.
async fn what_the_release_made_is_taken_over<C: Case>() {
    let recording = Recording::read(C::CONTROLLER);
    let stage = &Stage::new(Cluster::shared().await, C::CONTROLLER, Some(recording.time.parse().unwrap())).await;
    let case = &C::surround(stage).await;
    stage.install_todays(&case.installations(stage), &[]).await;
    recording.holdings.load(case, stage).await;
    story::take_over(case, stage, &Holdings::take(case, stage).await).await;
    assert_unbroken(&recording.metrics, &story::end(case, stage).await);
}

fn assert_unbroken(released: &Facts, today: &Facts) {
    assert!(!released.is_empty(), "nothing is recorded");
    let breaks = surface::breaks(released, today);
    assert!(breaks.is_empty(), "this breaks what was written against the release:\n  {}", breaks.join("\n  "));
}

#[test]
fn the_released_flags_values_alerts_and_fields_are_all_there() {
    let released = fs::read_to_string(story::recorded("surface.txt")).unwrap().lines().map(str::to_owned).collect();
    let today = surface::of(controller::binary("tls-storage").parent().unwrap(), &root().join("deploy/charts"));
    assert_unbroken(&released, &today);
}

#[test]
fn removing_retyping_or_demanding_is_a_break_and_adding_is_none() {
    const HELP: &str = "Usage: x\n      --store <STORE>\n          - aws: AWS\n          [env: X_STORE]\n";
    const SCHEMA: &str = r#"{"required": ["a"], "properties": {"a": {"type": "string"}, "b": {"enum": [1, 2]}}}"#;
    const METRICS: &str = "# TYPE up gauge\nup{a=\"1\",b=\"2\"} 1\n";
    let facts = |from: &str, to: &str| {
        let [help, schema, metrics] = [HELP, SCHEMA, METRICS].map(|text| text.replace(from, to));
        let mut facts = surface::metrics("x", &metrics);
        surface::flags("x", &help, &mut facts);
        surface::schema("spec", &serde_json::from_str(&schema).unwrap(), &mut facts);
        facts
    };
    for (from, to, expected) in [
        (" <STORE>", "", "gone: x --store takes a value"),
        ("aws:", "gcp:", "gone: x --store takes aws"),
        ("X_STORE", "STORE", "gone: x --store reads X_STORE"),
        ("Usage: x", "Usage: x --store <STORE>", "added: x requires --store"),
        ("string", "integer", "gone: spec.a takes string"),
        (r#""a": {"#, r#""c": {"#, "gone: spec.a, gone: spec.a takes string"),
        ("1, 2", "1", "gone: spec.b takes 2"),
        (r#"["a"]"#, r#"["a", "b"]"#, "added: spec requires b"),
        ("gauge", "counter", "gone: x up is a gauge"),
        (",b=", ",c=", "gone: x up has the label b"),
        ("Usage: x\n", "Usage: x\n      --more\n", ""),
        ("1, 2", "1, 2, 3", ""),
        (r#"["a"]"#, "[]", ""),
        (r#""b": {"#, r#""c": {"required": ["d"]}, "b": {"#, ""),
    ] {
        assert_eq!(surface::breaks(&facts("", ""), &facts(from, to)).join(", "), expected, "{from} as {to}");
    }
}

#[test]
fn a_changed_value_is_noticed_and_an_addition_to_the_mark_is_not() {
    const NAME: &str = "Secret tls-storage-system/own-tls";
    let before = Recording::read("tls-storage").holdings;
    let with = |pointer: &str, field: &str, value: Value| {
        let mut after = before.clone();
        after.objects.get_mut(NAME).unwrap().pointer_mut(pointer).unwrap()[field] = value;
        before.changes(&after).concat().replace(NAME, "it")
    };
    assert_eq!(with("/data", "tls.key", json!("")), "it data differs");
    assert_eq!(with("/data", "more", json!("")), "it data differs");
    let annotated = |name, value| with("/metadata/annotations", name, value);
    assert_eq!(annotated("quintet.dev/origin", json!("adopted")), "it annotations quintet.dev/origin differs");
    assert_eq!(annotated("quintet.dev/more", json!("x")), "");

    let mut after = before.clone();
    after.objects.remove(NAME);
    after.files.get_mut("own/tls.crt").unwrap().text = None;
    assert_eq!(before.changes(&after), [format!("{NAME} is gone"), "file own/tls.crt differs".to_owned()]);
}
