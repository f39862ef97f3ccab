//! The policies and commands of the docs page, so that tests run what readers copy.

use quintet_tests::{Object, Value};

const PAGE: &str = include_str!("../../../docs/upload-ingester-stores.md");

/// The code blocks in one language, from a heading on.
fn blocks(heading: &str, language: &str) -> Vec<&'static str> {
    let section = PAGE.split_once(&format!("# {heading}\n")).unwrap_or_else(|| panic!("no heading {heading}")).1;
    section.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).collect()
}

/// The least policy, with the rule for `--purge-on-delete` if asked.
pub fn vault_policy(purge: bool) -> String {
    blocks("Vault", "hcl")[..=usize::from(purge)].concat()
}

pub fn iam_actions() -> Vec<String> {
    let policy: Value = serde_json::from_str(blocks("AWS Secrets Manager", "json")[0]).unwrap();
    policy.items("/Statement/0/Action").iter().map(|action| action.text("").to_owned()).collect()
}

/// The commands of the `index`-th shell block under a heading, with the example's `ci/db` replaced.
pub fn commands(heading: &str, index: usize, key: &str) -> Vec<String> {
    let block = blocks(heading, "sh")[index].replace("\\\n", "").replace("ci/db", key);
    block.trim().lines().map(str::to_owned).collect()
}
