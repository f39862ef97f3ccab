//! The test commands.

use anyhow::{Result, ensure};

use crate::shell::{self, cargo, step};
use crate::{CONTROLLERS, generate, verbs};

/// End-to-end tests mostly wait, so more of them run at once than there are cores.
const E2E_THREADS: &str = "4";

/// Everything that CI runs.
pub fn all() -> Result<()> {
    step("Formatting", || shell::run(&mut cargo(&["fmt", "--all", "--check"])))?;
    step("Lints", || {
        shell::run(&mut cargo(&["clippy", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"]))
    })?;
    build()?;
    step("Generated files", || generate::run(&CONTROLLERS, true))?;
    step("Unit tests", || shell::run(&mut cargo(&["test", "--workspace", "--lib", "--bins"])))?;
    step("Examples in rustdoc", || shell::run(&mut cargo(&["test", "--workspace", "--doc"])))?;
    e2e(None)
}

fn build() -> Result<()> {
    step("Build", || shell::run(&mut cargo(&["build", "--locked", "--workspace", "--bins", "--examples"])))
}

/// Runs one suite of `tests/e2e`, or the tests whose name holds `filter`, or all of them.
pub fn e2e(filter: Option<&str>) -> Result<()> {
    build()?;
    verbs::reset()?;
    let suite = filter.map(|filter| filter.replace('-', "_"));
    let suite = suite.filter(|suite| shell::root().join("tests/e2e").join(suite).join("main.rs").exists());
    let mut args = vec!["test", "--workspace", "--no-fail-fast", "--test", suite.as_deref().unwrap_or("*")];
    if let (Some(filter), None) = (filter, &suite) {
        args.push(filter);
        let listed = shell::read(cargo(&args).args(["--quiet", "--", "--list"]))?;
        ensure!(listed.contains(": test"), "no end-to-end suite or test matches `{filter}`");
    }
    let threads = std::env::var("RUST_TEST_THREADS").unwrap_or_else(|_| E2E_THREADS.to_owned());
    step("End-to-end tests", || shell::run(cargo(&args).env("RUST_TEST_THREADS", threads)))?;
    match filter {
        None => step("Permissions that no test used", verbs::check),
        Some(_) => Ok(()),
    }
}

/// Builds the controllers and runs one of the harness's own programs.
pub fn harness_program(name: &str, args: &[&str]) -> Result<()> {
    build()?;
    shell::run(std::process::Command::new(shell::target().join("debug").join(name)).args(args))
}
