//! pullsecret-merger merges registry credentials and keeps a copy wherever a rule wants one.
//!
//! ```text
//! flags or ImagePullSecret -> rule -> sources -> state -> merge -> rollout -> copies, ServiceAccounts
//!                                                                         \-> status, Events, metrics
//! ```

mod account;
mod api;
mod args;
mod controller;
mod docker;
mod ecr;
mod files;
mod ledger;
mod merge;
mod narrowed;
mod plan;
mod reconcile;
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
use crate::controller::Controller;

const NAME: &str = "pullsecret-merger";

fn main() -> ExitCode {
    let mut args: Args = common::args::parse();
    let result = match args.command.take() {
        Some(Command::Merge { files }) => files::run(&files),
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
    let rule = args.resolve().unwrap_or_else(|cause| Args::command().error(ErrorKind::ValueValidation, cause).exit());
    common::process::run(NAME, &args.shared.clone(), async |process| {
        if args.declines_election() {
            tracing::warn!("a leader is elected even with --enable-leader-election=false; remove the flag");
        }
        match Controller::new(process, args, rule)?.run().await {}
    })
}
