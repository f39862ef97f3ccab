//! `cargo xtask bench`: release binaries against the real control plane.
//!
//! Each part has a control plane of its own. A timing is a ratio to a baseline from the same run, and
//! ends at the API server's own timestamp of the last write, so that waiting for it costs nothing.

mod churn;
mod idle;
mod latency;
mod measure;
mod namespaces;
mod table;
mod tokens;
mod uploads;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use quintet_tests::World;
use quintet_tests::cluster::{Cluster, Setup};
use quintet_tests::world::block_on;

use crate::table::Table;

/// Measures speed and memory, and compares them with their targets
#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Rounds of each timing; the shortest get three times as many
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Memory at rest, alone and beside other people's Secrets
    Idle,
    /// One rule over 1,000 namespaces, and new namespaces
    Namespaces,
    /// The same, and then 10,000 namespaces
    Scale,
    /// 1,000 uploads
    Uploads,
    /// 5,000 tokens
    Tokens,
    /// A standby taking over
    Handover,
    /// Memory over ten minutes of creating and deleting
    Churn,
}

fn main() -> ExitCode {
    let Args { mut parts, rounds } = Args::parse();
    if parts.is_empty() {
        parts = vec![Part::Idle, Part::Scale, Part::Uploads, Part::Tokens, Part::Handover, Part::Churn];
    }
    let mut table = Table::default();
    for part in parts {
        eprintln!("==> {part:?}");
        block_on(async {
            let cluster = Cluster::start_with(Setup { for_measuring: true, ..Setup::default() }).await;
            let world = &World::new(cluster, true).await;
            match part {
                Part::Idle => idle::run(world, &mut table).await,
                Part::Namespaces => namespaces::run(world, &mut table, rounds, false).await,
                Part::Scale => namespaces::run(world, &mut table, rounds, true).await,
                Part::Uploads => uploads::run(world, &mut table, rounds).await,
                Part::Tokens => tokens::many(world, &mut table).await,
                Part::Handover => tokens::handover(world, &mut table, rounds).await,
                Part::Churn => churn::run(world, &mut table).await,
            }
        });
    }
    table.print()
}
