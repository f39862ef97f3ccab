//! The workflows and the dependencies, by the tools that are made to judge them.

use std::process::Command;

use quintet_tests::{root, tools};

#[test]
fn the_workflows_and_the_ci_script_pass_their_linters() {
    let shellcheck = tools::conda("shellcheck", "shellcheck", "0.11.0");
    let workflows = std::fs::read_dir(root().join(".github/workflows")).unwrap().map(|entry| entry.unwrap().path());
    let mut actionlint = Command::new(tools::conda("actionlint", "actionlint", "1.7.12"));
    tools::run(actionlint.arg("-shellcheck").arg(&shellcheck).args(workflows).current_dir(root()));
    tools::run(Command::new(shellcheck).arg(root().join(".ci/run")));
}

#[test]
fn dependencies_have_allowed_licences_and_one_crypto_provider() {
    let mut deny = Command::new(tools::conda("cargo-deny", "cargo-deny", "0.19.0"));
    tools::run(deny.args(["--locked", "--workspace", "check", "licenses", "bans", "sources"]).current_dir(root()));
}
