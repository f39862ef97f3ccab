//! Start-up and shutdown.
//!
//! A signal drops the controller's future wherever it stands. That is safe because every controller
//! has to survive being killed at any request.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::SharedArgs;
pub use crate::handles::Process;
use crate::{health, leader, log};

/// Runs a controller until it returns or SIGTERM or SIGINT arrives, serving health and metrics meanwhile.
pub fn run(name: &'static str, args: &SharedArgs, main: impl AsyncFnOnce(Process) -> anyhow::Result<()>) -> ExitCode {
    run_once(name, args, async |process| {
        let listener = listen(args.listen)
            .await
            .with_context(|| format!("cannot listen on {}; pass a free address as --listen", args.listen))?;
        let (address, version) = (listener.local_addr()?, env!("CARGO_PKG_VERSION"));
        tracing::info!(%address, version, namespace = &*process.namespace, "{name} is listening");
        tokio::spawn(health::serve(listener, process.health.clone(), process.metrics.clone()));
        main(process).await
    })
}

/// `0.0.0.0` means every interface, so it takes IPv6 too wherever the host has that.
async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let both_families = (address.ip() == Ipv4Addr::UNSPECIFIED).then(|| (Ipv6Addr::UNSPECIFIED, address.port()).into());
    TcpListener::bind(Vec::from_iter(both_families.into_iter().chain([address])).as_slice()).await
}

/// Like [`run`] but without the server, for a job that ends by itself.
pub fn run_once(
    name: &'static str,
    args: &SharedArgs,
    main: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> ExitCode {
    log::start(name, args);
    let supervised = async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let process = Process::new(name, args.namespace.clone()).await;
        let result = tokio::select! {
            biased;
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            result = Box::pin(main(process.clone())) => result,
        };
        leader::release(&process).await;
        result
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.context("cannot start the runtime").and_then(|runtime| {
        let result = runtime.block_on(supervised);
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_timeout(std::time::Duration::from_secs(1));
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
