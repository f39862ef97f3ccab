//! Either end of a TLS connection, with a folder's certificate.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

#[derive(Debug)]
pub struct FromFolder(pub PathBuf);

impl FromFolder {
    fn read(&self) -> Option<Arc<CertifiedKey>> {
        // Both files come from one version.
        let version = self.0.join(".current").canonicalize().ok()?;
        let chain = CertificateDer::pem_file_iter(version.join("tls.crt")).ok()?.map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_file(version.join("tls.key")).ok()?;
        CertifiedKey::from_der(chain, key, &default_provider()).ok().map(Arc::new)
    }
}

impl ResolvesServerCert for FromFolder {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.read()
    }
}

impl ResolvesClientCert for FromFolder {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.read()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

pub struct Reply {
    /// What the server showed: its leaf, and then the chain.
    pub certs: Vec<CertificateDer<'static>>,
    pub text: String,
}

/// One request to loopback, after a full handshake that trusts `roots` and shows the pair in `identity`.
pub async fn call(port: u16, name: &str, roots: &str, identity: Option<&Path>) -> io::Result<Reply> {
    let mut trusted = rustls::RootCertStore::empty();
    CertificateDer::pem_slice_iter(roots.as_bytes()).for_each(|root| trusted.add(root.unwrap()).unwrap());
    let builder = rustls::ClientConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(trusted);
    let config = match identity {
        Some(folder) => builder.with_client_cert_resolver(Arc::new(FromFolder(folder.to_owned()))),
        None => builder.with_no_client_auth(),
    };
    let socket = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
    let mut stream = TlsConnector::from(Arc::new(config)).connect(name.to_owned().try_into().unwrap(), socket).await?;
    let certs = stream.get_ref().1.peer_certificates().unwrap().to_vec();
    stream.write_all(b"GET / HTTP/1.1\r\nhost: web\r\nconnection: close\r\n\r\n").await?;
    let mut bytes = Vec::new();
    let end = stream.read_to_end(&mut bytes).await;
    // Not every server announces that it closes.
    match String::from_utf8_lossy(&bytes).into_owned() {
        text if text.starts_with("HTTP/1.1 200") => Ok(Reply { certs, text }),
        text => Err(io::Error::other(format!("{end:?} after {text:?}"))),
    }
}
