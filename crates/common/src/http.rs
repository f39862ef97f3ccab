//! Calls to outside services. Each has a deadline and a limit on its reply, follows a redirect only
//! when asked to, and is never sent by a standby. Proxy variables are honoured.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use k8s_openapi::jiff::Timestamp;
use reqwest::{Certificate, Request, RequestBuilder};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use url::{Origin, Url};

use crate::args::OutboundArgs;
use crate::endpoint::{self, Endpoint};
use crate::{Problem, Process, Remedy, lock, retry, text};

/// The time allowed for one call, from connecting to the last byte of the reply.
pub const DEADLINE: Duration = Duration::from_secs(15);
/// The largest reply that is read.
pub const MAX_REPLY: usize = 2 * 1024 * 1024;
const MAX_PER_ORIGIN: usize = 16;
const MAX_REDIRECTS: usize = 3;

/// The outbound client. Clones share its connections.
#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    process: Process,
    slots: Arc<Mutex<HashMap<Origin, Weak<Semaphore>>>>,
}

/// A complete reply, of any status. It has no `Debug`, since its body may hold a secret.
pub struct Reply {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The body. Never quote it: see [`text::short_message`].
    pub body: Vec<u8>,
}

impl Reply {
    /// Decodes the body. The error gives a position and nothing else.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_json::from_slice(&self.body).map_err(|error| match self.body.trim_ascii_start().first() {
            None => "an empty body".to_owned(),
            Some(b'<') => "an HTML page instead of JSON".to_owned(),
            Some(_) => text::json_error(&error),
        })
    }

    /// The sender's clock.
    pub fn date(&self) -> Option<Timestamp> {
        retry::date(&self.headers).and_then(|date| date.try_into().ok())
    }

    /// Backing off, for at least as long as the reply asks.
    pub fn remedy(&self) -> Remedy {
        retry::retry_after(&self.headers).map_or(Remedy::Retry, Remedy::RetryAfter)
    }
}

/// A header value that holds a secret, or `None` if `value` has characters that no header can carry.
pub fn secret_header(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok().filter(|_| value.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}

/// The text of `--ca-bundle`, checked to hold certificates, if the flag was given.
pub fn ca_bundle(args: &OutboundArgs) -> anyhow::Result<Option<String>> {
    let Some(path) = &args.ca_bundle else { return Ok(None) };
    let file = format!("--ca-bundle {}", path.display());
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {file}"))?;
    let pem = text::decode(&bytes).map_err(|cause| anyhow!("{file} {cause}"))?;
    let pem = pem.lines().map(str::trim).collect::<Vec<_>>().join("\n") + "\n";
    let usable = Certificate::from_pem_bundle(pem.as_bytes()).is_ok_and(|roots| !roots.is_empty());
    ensure!(usable, "{file} holds no PEM certificate; give it the CA's BEGIN CERTIFICATE blocks");
    Ok(Some(pem))
}

impl Http {
    /// A client that trusts the system's roots and those of `--ca-bundle`.
    pub fn new(process: &Process, args: &OutboundArgs) -> anyhow::Result<Self> {
        let roots = Certificate::from_pem_bundle(ca_bundle(args)?.unwrap_or_default().as_bytes())?;
        let client = reqwest::Client::builder()
            .user_agent(process.user_agent())
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_merge(roots)
            .build()
            .context("cannot set up TLS; check --ca-bundle and the system's root certificates")?;
        Ok(Self { client, process: process.clone(), slots: Arc::default() })
    }

    /// Starts a request. Pass a tenant's URL to [`Http::send_within`], and an admin's to either.
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// Sends one request and reads its reply. `service` labels the metric and appears in messages.
    pub async fn send(&self, service: &'static str, request: RequestBuilder) -> Result<Reply, Problem> {
        self.execute(service, build(service, request)?).await
    }

    /// Like [`Http::send`], but only to places that `allowed` covers. It follows redirects there with
    /// the same method and body, as long as they stay on the origin that the credentials are meant for.
    pub async fn send_within(
        &self,
        service: &'static str,
        request: RequestBuilder,
        allowed: &[Endpoint],
    ) -> Result<Reply, Problem> {
        let mut request = build(service, request)?;
        let first = request.url().clone();
        endpoint::check(allowed, &first)?;
        let refuse = |what: &str| {
            let message = format!("{service} at {} redirects {what}; use the final URL", endpoint::shown(&first));
            Problem::retry("RedirectRefused", message)
        };
        for _ in 0..=MAX_REDIRECTS {
            let again = request.try_clone();
            let reply = self.execute(service, request).await?;
            let location = reply.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
            let (301 | 307 | 308, Some(location), Some(again)) = (reply.status.as_u16(), location, again) else {
                return Ok(reply);
            };
            request = again;
            *request.url_mut() = match request.url().join(location) {
                Ok(next) if next.origin() == first.origin() && endpoint::check(allowed, &next).is_ok() => next,
                _ => return Err(refuse("to another host or outside --allow-endpoint")),
            };
        }
        Err(refuse("in a loop"))
    }

    fn slots_of(&self, origin: Origin) -> Arc<Semaphore> {
        let mut slots = lock(&self.slots);
        slots.retain(|_, slots| slots.strong_count() > 0);
        slots.get(&origin).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(Semaphore::new(MAX_PER_ORIGIN));
            slots.insert(origin, Arc::downgrade(&new));
            new
        })
    }

    async fn execute(&self, service: &'static str, request: Request) -> Result<Reply, Problem> {
        let place = format!("{service} at {}", request.url().origin().ascii_serialization());
        let slots = self.slots_of(request.url().origin());
        let unreachable = |cause: &str| {
            let fix = if cause.contains("certificate") {
                "add its CA to --ca-bundle (chart value caBundle), or correct the host name"
            } else {
                "check the URL, the service, and any proxy or NetworkPolicy"
            };
            Problem::retry("Unreachable", format!("cannot reach {place} ({cause}); {fix}"))
        };
        let failed = |error: reqwest::Error| unreachable(&text::root_cause(&error.without_url()));
        let exchange = async {
            let _slot = slots.acquire().await;
            self.process.fence.check()?;
            let mut response = self.client.execute(request).await.map_err(failed)?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                if body.len() + chunk.len() > MAX_REPLY {
                    return Err(Problem::retry("BadReply", format!("{place} sent more than 2 MiB; check the URL")));
                }
                body.extend_from_slice(&chunk);
            }
            Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
        };
        let result = tokio::time::timeout(DEADLINE, Box::pin(exchange))
            .await
            .unwrap_or_else(|_| Err(unreachable(&format!("no complete reply within {} s", DEADLINE.as_secs()))));
        self.process.metrics.upstream(service, result.as_ref().ok().map(|reply| reply.status.as_u16()));
        result
    }
}

fn build(service: &str, request: RequestBuilder) -> Result<Request, Problem> {
    request.build().map_err(|_| {
        let message = format!("a value meant for {service} cannot be sent in a header; remove its line breaks");
        Problem::await_edit("InvalidRequest", message)
    })
}
