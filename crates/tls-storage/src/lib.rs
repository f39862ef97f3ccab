//! One serving certificate for any number of replicas, kept in a folder and in a Kubernetes Secret.
//!
//! Describe the certificate with a [`Config`], and give the [`Resolver`] that it starts to rustls.
//! Handshakes are answered from memory, so they never wait for the API server or the disk.
//!
//! ```no_run
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let resolver = tls_storage::Config::new("web-tls", "/var/run/tls")
//!     .ca_secret("web-ca")
//!     .san("web.shop.svc")
//!     .start()?;
//! resolver.ready().await;
//! let provider = rustls::crypto::aws_lc_rs::default_provider();
//! let tls = rustls::ServerConfig::builder_with_provider(provider.into())
//!     .with_safe_default_protocol_versions()?
//!     .with_no_client_auth()
//!     .with_cert_resolver(resolver);
//! # Ok(())
//! # }
//! ```
//!
//! With a CA, the certificate is issued and renewed. Without one, the folder and the Secret mirror each
//! other. The cluster comes from `KUBECONFIG` or the Pod, and the program needs `get`, `list`, `watch`
//! and `patch` on its Secrets by name, and `create` on Events. Problems go to [`tracing`] and to
//! [`Resolver::problem`]. The library installs no log subscriber and no signal handler, and opens no port.

#![warn(missing_docs)]

mod args;
mod ca;
mod ca_source;
mod cert;
mod config;
mod dynamiclistener;
mod engine;
#[cfg(test)]
mod fixtures;
mod folder;
mod local;
mod name;
mod pair;
mod plan;
mod reconcile;
mod reload;
mod resolver;
mod stored;
mod webhook;

use std::process::ExitCode;

pub use config::{Config, Error};
pub use resolver::Resolver;

const NAME: &str = "tls-storage";

/// Runs the `tls-storage` program on this process's arguments. Unlike the rest of the library, it
/// takes over logging, SIGTERM and SIGINT, and exits on a bad flag.
pub fn run_program() -> ExitCode {
    let (args, settings) = args::parse();
    if args.once {
        common::process::run_once(NAME, &args.shared, async |process| {
            Ok(engine::once(&process, &engine::Link::new(settings)).await?)
        })
    } else {
        common::process::run(NAME, &args.shared, async |process| {
            match engine::run(&process, &engine::Link::new(settings)).await {}
        })
    }
}
