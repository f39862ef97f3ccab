//! Start-up and shutdown.
//!
//! A signal drops the controller's future wherever it stands. That is safe because every controller
//! has to survive being killed at any request.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::SharedArgs;
use crate::health::{self, Health};
use crate::leader::{self, Fence};
use crate::metrics::Metrics;
use crate::{client, log};

/// What a running controller has at hand. Clones share it.
#[derive(Clone)]
pub struct Process {
    /// The controller's name.
    pub name: &'static str,
    /// This replica's name: `POD_NAME`, else a random one.
    pub instance: Arc<str>,
    /// The controller's own namespace.
    pub namespace: Arc<str>,
    /// The local cluster. It connects on first use, and refuses writes from a standby.
    pub client: kube::Client,
    /// The conditions of readiness.
    pub health: Health,
    /// The metrics.
    pub metrics: Metrics,
    /// Whether this replica may act.
    pub fence: Fence,
}

impl Process {
    /// Prepares the handles without touching the network, the logs or any signal.
    pub async fn new(name: &'static str, namespace: Option<String>) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value: &String| !value.is_empty());
        let instance = variable("POD_NAME").unwrap_or_else(|| format!("{name}-{:012x}", fastrand::u64(..1 << 48)));
        let (metrics, fence) = (Metrics::default(), Fence::default());
        let client = client::local(name, namespace.or_else(|| variable("POD_NAMESPACE")), &metrics, &fence).await;
        let namespace = client.default_namespace().into();
        Self { name, instance: instance.into(), namespace, client, health: Health::default(), metrics, fence }
    }

    /// The `User-Agent` of every call.
    pub fn user_agent(&self) -> String {
        client::user_agent(self.name)
    }
}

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
