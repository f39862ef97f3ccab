//! Python, and packages from PyPI.

use std::path::PathBuf;
use std::process::Command;

use crate::tools;

/// A `python` that has this version of a package, which may name extras as in `moto[server]`.
pub fn with(package: &str, version: &str) -> PathBuf {
    let name = package.split('[').next().unwrap();
    let environment = tools::installed(&format!("{name}-{version}"), |folder| {
        let python = tools::on_path("python3").unwrap_or_else(|| panic!("put python3 on PATH, to install {name} with"));
        tools::run(Command::new(python).args(["-m", "venv"]).arg(folder));
        let mut pip = Command::new(folder.join("bin/python"));
        tools::run(pip.args(["-m", "pip", "install", "--quiet", "--no-compile", &format!("{package}=={version}")]));
    });
    environment.join("bin/python")
}
