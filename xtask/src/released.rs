//! The last release, out of git history: its source, its programs, and the upgrade from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::CONTROLLERS;
use crate::shell::{self, cargo, command, step};

/// The commit of the last release.
const COMMIT: &str = "db6eb29";

/// Where its `source` and `programs` are kept.
fn folder() -> PathBuf {
    shell::target().join(format!("released-{COMMIT}"))
}

/// Unpacks the release into the folder of this name, in place of what is there.
pub fn export(name: &str) -> Result<PathBuf> {
    let source = shell::empty_folder(&format!("released-{COMMIT}/{name}"))?;
    let archive = command("git", &["archive", COMMIT]).output().context("cannot start git")?;
    ensure!(archive.status.success(), "this clone lacks the release's commit {COMMIT}; run `git fetch --unshallow`");
    tar::Archive::new(&archive.stdout[..]).unpack(&source)?;
    Ok(source)
}

/// A cargo command in an exported tree, which reuses the dependencies that this checkout has built.
pub fn cargo_in(source: &Path, args: &[&str]) -> Result<Command> {
    let metadata = shell::read(&mut cargo(&["metadata", "--no-deps", "--format-version=1"]))?;
    let shared = &serde_json::from_str::<Value>(&metadata)?["build_directory"];
    let mut command = cargo(args);
    command.current_dir(source).arg("--target-dir").arg(source.join("target"));
    command.args(["--config", &format!("build.build-dir={shared}")]);
    // Cargo tells a workspace's own crates apart by relative path and profile. With the same of both,
    // it would take today's for the release's.
    for package in CONTROLLERS.into_iter().chain(["quintet-common"]) {
        command.args(["--config", &format!("profile.dev.package.{package}.codegen-units=17")]);
        command.args(["--config", &format!("profile.dev.package.{package}.incremental=false")]);
    }
    Ok(command)
}

/// Builds the release's programs, unless that has been done.
fn build() -> Result<()> {
    let programs = folder().join("programs");
    if programs.exists() {
        return Ok(());
    }
    let source = export("source")?;
    let mut build = cargo_in(&source, &["build", "--locked", "--workspace"])?;
    shell::run(build.args(CONTROLLERS.iter().flat_map(|name| ["--bin", name])))?;
    Ok(fs::rename(source.join("target/debug"), programs)?)
}

/// Runs the upgrade tests whose name holds `filter`, or with `record` writes the recording instead.
pub fn upgrade(record: bool, filter: Option<&str>) -> Result<()> {
    step("The release's programs", build)?;
    crate::test::build()?;
    let filter = filter.unwrap_or_default().replace('-', "_");
    let mut args = vec!["test", "--workspace", "--test", "upgrade", "--", &filter];
    let others: &[&str] = if record { &["by_helm_upgrade::", "under_the_old_crds_and_roles::"] } else { &["record"] };
    args.extend(others.iter().flat_map(|tests| ["--skip", tests]));
    ensure!(shell::read(cargo(&args).arg("--list"))?.contains(": test"), "no upgrade test matches `{filter}`");
    let mut test = cargo(&args);
    test.env("QUINTET_RELEASED", folder()).env("RUST_TEST_THREADS", crate::test::threads());
    step("Upgrade", || shell::run(test.envs(record.then_some(("QUINTET_RECORD", "true")))))
}
