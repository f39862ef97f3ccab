//! Runs the commands of the docs pages, so that tests follow what readers copy.

use std::process::Command;

use quintet_tests::{World, daemon, root, tools};

/// Runs the `index`-th shell block under a heading, after `replacements`, and returns what it printed.
pub async fn follow(
    world: &World,
    (page, heading, index): (&str, &str, usize),
    replacements: &[(&str, &str)],
) -> String {
    let page = std::fs::read_to_string(root().join("docs").join(page)).unwrap();
    let section = page.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("no heading {heading}")).1;
    let mut blocks = section.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    let script = blocks.nth(index).unwrap().replace("--namespace quintet", &format!("--namespace {}", world.system));
    let script = replacements.iter().fold(script, |script, (from, to)| script.replace(from, to));

    let folders = ["kubectl", "helm"].map(|program| tools::kubernetes(program).parent().unwrap().to_owned());
    let mut shell = Command::new(tools::on_path("sh").expect("a shell"));
    shell.args(["-ec", &script]).current_dir(root()).env_clear().env("PATH", std::env::join_paths(folders).unwrap());
    shell.env("KUBECONFIG", &world.cluster.kubeconfig).env("HOME", daemon::scratch("home"));
    daemon::output(shell).await.unwrap_or_else(|printed| panic!("{script}\nfailed: {printed}"))
}
