//! upload-ingester moves uploaded Secrets into a secret store, and delivers the data to the targets
//! of a `RemoteSecret`.
//!
//! All work for one RemoteSecret, its uploads included, happens in one pass at a time: see [`reconcile`].

mod api;
mod args;
mod audit;
mod context;
mod delivery;
mod finalize;
mod index;
mod inputs;
mod names;
mod reconcile;
mod status;
mod store;
mod upload;
mod watches;

use std::process::ExitCode;

use common::Process;

use args::{Args, Command};
use context::Context;

fn main() -> anyhow::Result<ExitCode> {
    let args: Args = common::args::parse();
    if let Some(Command::Crd) = args.command {
        print!("{}", common::yaml::to_string(&api::crd()?)?);
        return Ok(ExitCode::SUCCESS);
    }
    Ok(common::process::run("upload-ingester", &args.shared, async |process| run(process, &args).await))
}

async fn run(process: Process, args: &Args) -> anyhow::Result<()> {
    let context = &Context::new(process, args).await?;
    let work = async || {
        context.reports.forget_all();
        tokio::select! {
            never = context.queue.run(&context.process.metrics, |key| reconcile::reconcile(context, key)) => never,
            never = context.reports.survey(&args.scope.watch_namespace) => never,
            never = context.store.maintain() => never,
        }
    };
    tokio::select! {
        never = watches::follow(context) => match never {},
        never = common::leader::lead(&context.process, &args.lease, work) => match never {},
    }
}
