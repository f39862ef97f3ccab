//! `cargo xtask e2e --faults`.

use std::process::ExitCode;

use clap::Parser;
use quintet_tests::faults::sweep;

fn main() -> ExitCode {
    if sweep::run(sweep::Options::parse()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
