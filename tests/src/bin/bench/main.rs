//! `cargo xtask bench`: release binaries against the real control plane.
//!
//! Each part has a control plane of its own. A timing is a ratio to a baseline from the same run, and
//! ends at the API server's own timestamp of the last write, so that waiting for it costs nothing.

mod accounts;
mod bad_day;
mod certificates;
mod churn;
mod commands;
mod crowd;
mod detour;
mod enrolled;
mod fan_out;
mod generated;
mod health;
mod idle;
mod issuers;
mod large;
mod latency;
mod measure;
mod namespaces;
mod pods;
mod sources;
mod table;
mod tokens;
mod uploads;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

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
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of the bad day. Its credentials live half as long, so a short one is harder
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(2..=30))]
    minutes: u8,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Memory at rest, alone and beside other people's Secrets
    Idle,
    /// A start beside 100,000 Secrets
    Start,
    /// One rule over 1,000 namespaces, and new namespaces
    Namespaces,
    /// The same, and then 10,000 namespaces
    Scale,
    /// 50 rules over 1,000 namespaces
    Rules,
    /// 100 rules that name a ServiceAccount, and `plan` for them
    Accounts,
    /// A rule with as many sources and entries as it may have
    Sources,
    /// Changed logins, which are tried at their registries
    Logins,
    /// A rollout to 1,000 namespaces in the narrow mode and in the wide one
    Names,
    /// What the admission policy costs the API server for each Pod
    Pods,
    /// Memory with 200 enrolled namespaces
    Enrolled,
    /// 1,000 uploads
    Uploads,
    /// 500 uploads into Vault
    Vault,
    /// One value for 500 namespaces
    FanOut,
    /// 500 generated passwords
    Generated,
    /// 5,000 tokens
    Tokens,
    /// 400 tokens from one TokenIssuer
    Issuer,
    /// The same, with the App's key in Vault
    Signer,
    /// A new certificate and a new CA for 20 replicas
    Certificates,
    /// Each command of the plugin, beside kubectl's nearest
    Commands,
    /// A standby taking over
    Handover,
    /// Memory over ten minutes of creating and deleting
    Churn,
    /// 600 tokens from an issuer that takes two seconds
    SlowIssuer,
    /// A quiet tenant's upload beside a noisy tenant
    Neighbour,
    /// Memory with 60 uploads of 900 KiB at once
    LargeUploads,
    /// Memory with 60 copies of 900 KiB at once
    LargeCopies,
    /// All five through delays, failures, a noisy tenant, a restart of the API server and a restore of etcd
    BadDay,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let mut parts = args.parts.clone();
    if parts.is_empty() {
        parts = Part::value_variants().iter().copied().filter(|part| !matches!(part, Part::Namespaces)).collect();
    }
    let mut table = Table::default();
    for part in parts {
        eprintln!("==> {part:?}");
        let run = async {
            let setup = if matches!(part, Part::Pods) { Setup::WITH_MUTATING_POLICIES } else { Setup::default() };
            let cluster = Cluster::start_with(Setup { for_measuring: true, ..setup }).await;
            let world = &World::new(cluster, true).await;
            let slowest = Cell::default();
            tokio::select! {
                () = Box::pin(run_part(part, world, &mut table, &args)) => {}
                never = health::keep_asking(world, &slowest) => match never {},
            }
            let what = format!("The slowest answer of `/healthz` in {part:?}");
            table.check(&what, format_args!("{:.0?}", slowest.get()), "1 s", slowest.get() <= health::LIMIT);
        };
        // The other parts' figures are worth having all the same.
        if catch_unwind(AssertUnwindSafe(|| block_on(run))).is_err() {
            table.check(&format!("The part {part:?}"), "broke off; see above", "runs to its end", false);
        }
    }
    table.print()
}

async fn run_part(part: Part, world: &World, table: &mut Table, args: &Args) {
    let Args { rounds, minutes, .. } = *args;
    match part {
        Part::Idle => idle::run(world, table).await,
        Part::Namespaces => namespaces::run(world, table, rounds, false).await,
        Part::Scale => namespaces::run(world, table, rounds, true).await,
        Part::Start => idle::start_beside_many(world, table, rounds).await,
        Part::Rules => namespaces::many_rules(world, table).await,
        Part::Names => namespaces::by_name(world, table, rounds).await,
        Part::Pods => pods::run(world, table).await,
        Part::Enrolled => enrolled::run(world, table).await,
        Part::Accounts => accounts::run(world, table, rounds).await,
        Part::Sources => sources::at_their_limits(world, table).await,
        Part::Logins => sources::changed_logins(world, table, rounds).await,
        Part::Uploads => uploads::into_kubernetes(world, table, rounds).await,
        Part::Vault => uploads::into_vault(world, table, rounds).await,
        Part::FanOut => fan_out::run(world, table, rounds).await,
        Part::Generated => generated::run(world, table, rounds).await,
        Part::Issuer => issuers::run(world, table, false).await,
        Part::Signer => issuers::run(world, table, true).await,
        Part::Certificates => certificates::run(world, table, rounds).await,
        Part::Commands => commands::run(world, table, rounds).await,
        Part::Tokens => tokens::many(world, table).await,
        Part::Handover => tokens::handover(world, table, rounds).await,
        Part::Churn => churn::run(world, table).await,
        Part::SlowIssuer => tokens::slow_issuer(world, table).await,
        Part::Neighbour => crowd::neighbour(world, table, rounds).await,
        Part::LargeUploads => large::uploads(world, table).await,
        Part::LargeCopies => large::copies(world, table).await,
        Part::BadDay => bad_day::run(world, table, Duration::from_secs(60) * minutes.into()).await,
    }
}
