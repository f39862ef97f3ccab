//! Registers once with the Bridge API, and keeps that identity alive in one Secret.
//!
//! Replicas elect no leader. Each write is conditional, and each call is made under an idempotency
//! key that is already in the Secret, so any number of them act as one.

mod archive;
mod args;
mod bridge;
mod identity;
mod plan;
mod reconcile;
mod state;

use std::process::ExitCode;

const NAME: &str = "bridge-installation";

fn main() -> ExitCode {
    let args: args::Args = common::args::parse();
    common::process::run(NAME, &args.shared, async |process| {
        let bridge = bridge::Bridge::new(&process, &args)?;
        match reconcile::Controller::new(process, bridge, &args).run().await {}
    })
}
