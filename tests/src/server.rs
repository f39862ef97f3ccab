//! An HTTP server on loopback, for doubles. It can be stopped and started again on the same port.

use std::sync::{Arc, Mutex};

use axum::Router;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::{daemon, lock};

/// A running server. Dropping it stops it.
pub struct Server {
    /// Such as `http://127.0.0.1:12345`, without a final slash.
    pub url: String,
    pub port: u16,
    router: Router,
    tls: Option<Arc<rustls::ServerConfig>>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Server {
    /// Serves plain HTTP.
    pub fn http(router: Router) -> Self {
        Self::new(router, None)
    }

    /// Serves HTTPS: see [`crate::pki::Pair::server_config`].
    pub fn https(router: Router, tls: Arc<rustls::ServerConfig>) -> Self {
        Self::new(router, Some(tls))
    }

    fn new(router: Router, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let port = daemon::free_port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let server = Self { url, port, router, tls, task: Mutex::default() };
        server.start();
        server
    }

    /// Listens again after [`Server::stop`].
    pub fn start(&self) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], self.port).into()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let (router, tls) = (self.router.clone(), self.tls.clone());
        *lock(&self.task) = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(accept(stream, router.clone(), tls.clone()));
            }
        }));
    }

    /// Closes the port and every open connection.
    pub async fn stop(&self) {
        let Some(task) = lock(&self.task).take() else { return };
        task.abort();
        let _ = task.await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        lock(&self.task).iter().for_each(JoinHandle::abort);
    }
}

/// A handler puts this in its response's extensions to have the connection closed with no reply.
#[derive(Clone, Copy)]
pub struct HangUp;

async fn accept(stream: TcpStream, router: Router, tls: Option<Arc<rustls::ServerConfig>>) {
    let _ = stream.set_nodelay(true);
    match tls {
        None => serve(stream, router).await,
        Some(tls) => {
            if let Ok(stream) = tokio_rustls::TlsAcceptor::from(tls).accept(stream).await {
                serve(stream, router).await;
            }
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    use hyper::service::Service;
    let router = TowerToHyperService::new(router);
    let service = hyper::service::service_fn(|request| {
        let reply = router.call(request);
        async {
            let Ok(response) = reply.await;
            if response.extensions().get::<HangUp>().is_some() { Err("hung up") } else { Ok(response) }
        }
    });
    // Clients that vanish mid-request are part of the tests.
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}
