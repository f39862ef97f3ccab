//! token-refresher keeps a short-lived token fresh in a Secret, one for each `ManagedToken`.
//!
//! [`watches`] wakes a pass of [`reconcile`], which turns the spec and its credentials into an
//! [`order`], asks [`plan`] whether the token in the [`output`] will do, and else calls the [`issuer`].
//! All that a restart needs is on the output Secret.

mod api;
mod args;
mod credentials;
mod issuer;
mod memory;
mod order;
mod output;
mod plan;
mod reconcile;
mod report;
mod schedule;
mod watches;

use std::io::Write;
use std::process::ExitCode;

use common::http::Http;
use common::{Process, leader};
use kube::CustomResourceExt;

use crate::args::{Args, Command};
use crate::issuer::Issuers;
use crate::reconcile::Controller;

fn main() -> ExitCode {
    let args: Args = common::args::parse();
    match args.command {
        Some(Command::Crd) => print_crd().map_or_else(
            |error| {
                eprintln!("cannot print the CRD: {error:#}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        ),
        None => common::process::run("token-refresher", &args.shared, async |process| run(process, &args).await),
    }
}

fn print_crd() -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(common::yaml::to_string(&api::ManagedToken::crd())?.as_bytes())?)
}

async fn run(process: Process, args: &Args) -> anyhow::Result<()> {
    let http = Http::new(&process, &args.outbound)?;
    let issuers = Issuers::new(http, args.allow_endpoint.clone(), args.github_api_version.clone());
    let controller = Controller::new(process.clone(), issuers);
    let watches = &controller.watches;
    let work = async || {
        watches.wake_all(None);
        watches.queue.run(&process.metrics, |key| controller.reconcile(key)).await
    };
    tokio::select! {
        never = watches.run(&process, &args.scope.watch_namespace) => match never {},
        never = leader::lead(&process, &args.lease, work) => match never {},
    }
}
