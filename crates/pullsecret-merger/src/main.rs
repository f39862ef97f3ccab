//! pullsecret-merger merges registry credentials and keeps a copy wherever a rule wants one.
//!
//! A pass over a rule reads its sources and starts a rollout. Each copy and ServiceAccount then has a
//! pass of its own, which works from rollouts and mirrors, so that its cost does not grow with the cluster.

mod account;
mod api;
mod apply;
mod args;
mod cluster;
mod content;
mod context;
mod docker;
mod files;
mod issuer;
mod job;
mod ledger;
mod limits;
mod lull;
mod memory;
mod merge;
mod narrowed;
mod observe;
mod patience;
mod plan;
mod preview;
mod reconcile;
mod report;
mod rule;
mod selector;
mod source;
mod state;
mod status;
mod watches;

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
use clap::error::ErrorKind;
use kube::CustomResourceExt;

use crate::args::{Args, Command};
use crate::context::Context;
use crate::ledger::Ledger;

const NAME: &str = "pullsecret-merger";

fn main() -> ExitCode {
    let mut args: Args = common::args::parse();
    let result = match args.command.take() {
        Some(Command::Merge { files }) => files::run(&files),
        Some(Command::Plan { files, all, output }) => preview::plan(&files, all, output),
        Some(Command::Explain { namespace, output }) => preview::explain(&namespace, output),
        Some(Command::Crd) => print_crd(),
        None => return control(args),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn print_crd() -> anyhow::Result<()> {
    Ok(write!(std::io::stdout(), "{}", common::yaml::to_string(&api::ImagePullSecret::crd())?)?)
}

fn control(mut args: Args) -> ExitCode {
    args.rule = args.resolve().unwrap_or_else(|cause| Args::command().error(ErrorKind::ValueValidation, cause).exit());
    common::process::run(NAME, &args.shared.clone(), async |process| {
        if args.declines_election() {
            tracing::warn!("a leader is elected even with --enable-leader-election=false; remove the flag");
        }
        let ledger = Ledger::by_name(&args.limits.secret_name);
        let context = &Context::new(process, args, ledger)?;
        let (shared, lease) = ((context.reads(), context.reporter()), Some(&context.args().lease));
        let (term, pass) =
            (async || watches::wake_all(context).await, async |job| reconcile::reconcile(context, job).await);
        match common::operate(shared, lease, watches::follow(context), term, pass).await {}
    })
}
