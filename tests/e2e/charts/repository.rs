//! The workflows and the dependencies, by the tools that are made to judge them, and the harness's tools.

use std::process::Command;

use quintet_tests::{daemon, root, target, tools};

#[test]
fn pinned_tools_win_over_those_on_the_path() {
    let programs = ["kubectl", "helm"];
    if let Some(planted) = std::env::var_os("PLANTED_TOOLS") {
        for program in programs {
            assert!(tools::on_path(program).unwrap().starts_with(&planted));
            assert!(tools::kubernetes(program).starts_with(target().join("tools")), "{program}");
        }
        return;
    }
    // A process cannot safely change its own PATH, so this test runs itself again.
    let planted = daemon::scratch("planted");
    programs.iter().for_each(|program| std::fs::write(planted.join(program), "").unwrap());
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.env("PATH", format!("{}:{}", planted.display(), std::env::var("PATH").unwrap()));
    let output = again.env("PLANTED_TOOLS", planted).arg("pinned_tools_win").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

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
