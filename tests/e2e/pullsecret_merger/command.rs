//! The command line, with no cluster.

use quintet_tests::world::block_on;
use quintet_tests::{Launch, json, root};

use super::*;

/// The exit code, standard output and standard error of `merge` over files with these contents.
fn merge(files: &[&[u8]]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Launch::new(CHART, &["merge"]).command();
    for (index, contents) in files.iter().enumerate() {
        std::fs::write(folder.path().join(format!("file{index}")), contents).unwrap();
        command.arg(format!("file{index}"));
    }
    let output = command.current_dir(folder.path()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn merge_prints_the_merge_and_warns_of_what_it_left_out() {
    let first = format!("\u{feff}{}\r\n", config(&[("b.io", "first-password")]));
    let manifest = docker_secret("ops", "hub", &[("a.io", "a"), ("b.io", "second-password")]);
    let (code, output, warnings) = merge(&[first.as_bytes(), serde_yaml::to_string(&manifest).unwrap().as_bytes()]);
    assert_eq!((code, output), (0, config(&[("a.io", "a"), ("b.io", "first-password")]) + "\n"));
    assert!(
        warnings.starts_with(r#"warning: hub in "file1": the entry for "b.io" is left out: "file0" comes earlier"#)
    );
    assert!(!warnings.contains("-password"), "{warnings}");
}

#[test]
fn merge_reads_the_example_and_names_what_it_skips() {
    let example = std::fs::read(root().join("deploy/examples/pullsecret-merger.yaml")).unwrap();
    let (code, output, warnings) = merge(&[&example]);
    let registries: Vec<_> = output.parse::<Value>().unwrap()["auths"].as_object().unwrap().keys().cloned().collect();
    assert_eq!((code, registries), (0, vec!["ghcr.io".to_owned(), "quay.io".to_owned()]));
    assert_eq!(warnings.matches("is not a Secret, and is skipped").count(), 2, "{warnings}");
}

#[test]
fn merge_prints_nothing_if_a_file_is_unusable_and_names_each_one() {
    let good = config(&[("a.io", "a")]);
    let ecr = json!({"kind": "Secret", "type": ECR_TYPE, "stringData": {"public": "true"}}).to_string();
    let (code, output, errors) =
        merge(&[good.as_bytes(), br#"{"auths": hunter2}"#, ecr.as_bytes(), &vec![b' '; 5 << 20]]);
    assert_eq!((code, output.as_str()), (1, ""));
    let expected = [
        r#"error: "file1" holds invalid JSON at line 1, column 11; correct it"#,
        r#"error: "file2" is an ECR login, which only the controller can exchange; leave it out"#,
        r#"error: "file3" is over 4 MiB; split it"#,
    ];
    assert_eq!(errors.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn merge_gets_through_the_costliest_input_within_a_memory_cap() {
    let folder = tempfile::tempdir().unwrap();
    let size = (4 << 20) - 64;
    for (text, cause) in [
        (format!("[{}0]", r#"{"":0},"#.repeat(size / 7)), "has more than"),
        (format!("a: [{}0]", "{a},".repeat(size / 4)), "has more than"),
        ("- a:\n".repeat(size / 5), "has more than"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(size / 2), "*a,".repeat(1000)), "aliases"),
        (format!("a: {}", "[".repeat(size)), "has more than"),
        (format!("a: {}", "[".repeat(1000)), "nests"),
    ] {
        let file = folder.path().join("input");
        std::fs::write(&file, text).unwrap();
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", r#"ulimit -d 131072 && exec "$0" merge "$1""#])
            .arg(Launch::new(CHART, &[]).program)
            .arg(file);
        let output = shell.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && errors.contains(cause), "{cause}: {errors}");
    }
}

#[test]
fn a_bad_flag_ends_the_process_with_its_fix() {
    let launch = Launch::new(CHART, &["--source-secret=ops.pull", "--target-secret=ops/pull"]);
    let error = block_on(launch.output()).unwrap_err();
    assert!(error.contains("Secret ops/pull is both a source and the target; choose another"), "{error}");
}
