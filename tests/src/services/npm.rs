//! Node.js, and packages from npm.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::tools;

const NODE: &str = "22";

/// The `node` program.
pub fn node() -> PathBuf {
    tools::conda("node", "nodejs", NODE)
}

/// Installs one version of a package under `folder/node_modules`, running none of its scripts.
pub fn install(folder: &Path, package: &str, version: &str) {
    std::fs::create_dir_all(folder).unwrap();
    // npm is a script that looks for node on the PATH.
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let path = node().parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&inherited));
    let mut npm = Command::new(tools::conda("npm", "nodejs", NODE));
    npm.env("PATH", std::env::join_paths(path).unwrap());
    npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]).arg(folder);
    tools::run(npm.arg(format!("{package}@{version}")));
}
