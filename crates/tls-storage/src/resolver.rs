//! The library's face: a rustls resolver that answers from memory while a thread runs the engine.

use std::fmt;
use std::sync::Arc;

use common::Process;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::oneshot;

use crate::config::{Error, Settings};
use crate::engine::{self, Link};

/// Gives rustls the current certificate. [`Config::start`](crate::Config::start) makes one.
///
/// Every client gets the same certificate: the name that it asks for is never read, so it cannot add
/// one. Handshakes fail until there is a first certificate, and from then on there always is one.
pub struct Resolver {
    link: Arc<Link>,
    /// Dropping this ends the thread.
    _running: oneshot::Sender<()>,
}

impl Resolver {
    pub(crate) fn start(settings: Settings) -> Result<Arc<Self>, Error> {
        let failed =
            |error| Error::new(format!("cannot start the certificate's thread: {error}; raise the process's limits"));
        let (link, (running, dropped)) = (Arc::new(Link::new(settings)), oneshot::channel());
        let resolver = Arc::new(Self { link: link.clone(), _running: running });
        let (report, started) = std::sync::mpsc::channel();
        // The runtime is made and dropped on the thread, since the caller may be inside another.
        let work = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Err(error) => drop(report.send(error)),
            Ok(runtime) => {
                drop(report);
                runtime.block_on(keep(&link, dropped));
                runtime.shutdown_background();
            }
        };
        std::thread::Builder::new().name(crate::NAME.to_owned()).spawn(work).map_err(failed)?;
        started.recv().map_or(Ok(resolver), |error| Err(failed(error)))
    }

    /// Waits until there is a certificate to serve. A folder that holds one is enough, with or without
    /// the API server. It works under any async runtime.
    pub async fn ready(&self) {
        // The sender lives as long as `self`, so this cannot fail.
        let _ = self.link.served.subscribe().wait_for(Option::is_some).await;
    }

    /// The certificate and key that a handshake would get now.
    pub fn current(&self) -> Option<Arc<CertifiedKey>> {
        self.link.served.borrow().as_ref().map(|served| served.key.clone())
    }

    /// What clients should trust, as PEM: the content of `ca.crt`, if there is one.
    pub fn ca_pem(&self) -> Option<String> {
        self.link.served.borrow().as_ref().map(|served| served.trust.clone()).filter(|pem| !pem.is_empty())
    }

    /// Has the certificate cover another DNS name or IP address, for as long as this resolver lives.
    /// It returns at once, and the certificate follows. Never pass a name that a client chose.
    ///
    /// # Errors
    ///
    /// If the name is invalid, no CA is configured, or this replica has
    /// [`max_sans`](crate::Config::max_sans) names already.
    pub fn add_san(&self, name: &str) -> Result<(), Error> {
        self.link.add_name(name).map_err(Error::new)
    }

    /// What went wrong in the last attempt to sync, if anything. It is retried, and the last good
    /// certificate is served meanwhile.
    pub fn problem(&self) -> Option<Error> {
        common::lock(&self.link.problem).clone()
    }
}

async fn keep(link: &Link, dropped: oneshot::Receiver<()>) {
    let process = Process::new(crate::NAME, link.settings.namespace.clone()).await;
    tokio::select! {
        _ = dropped => {}
        never = engine::run(&process, link) => match never {},
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current()
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").field("secret", &self.link.settings.secret).finish_non_exhaustive()
    }
}
