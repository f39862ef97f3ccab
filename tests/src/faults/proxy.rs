//! The proxy that records a controller's calls and injects one fault. All proxies of a run share one
//! [`Injector`], so a fault can strike a call to the API server, a store or an issuer alike.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::{StatusCode, header};
use reqwest::RequestBuilder;
use serde_json::json;

use super::call::{self, Kind};
use super::fault::{Blow, Fault, Weather};
use super::injector::Injector;
use crate::server::HangUp;
use crate::{lock, pki};

/// The name of the controller's own API server as a service.
pub const KUBERNETES: &str = "kubernetes";
const LATE: Duration = Duration::from_millis(400);
const GONE: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}"#,
    "\n"
);

struct Upstream {
    injector: Arc<Injector>,
    service: &'static str,
    url: String,
    http: reqwest::Client,
}

/// A proxy in front of `url`, whose certificate `roots` vouch for.
pub fn router(injector: Arc<Injector>, service: &'static str, url: &str, roots: &str) -> Router {
    let upstream = Arc::new(Upstream { injector, service, url: url.to_owned(), http: pki::client(roots) });
    Router::new().fallback(move |request| {
        // In a task of its own, so that a client that goes away cannot cut a blow short.
        let handled = tokio::spawn(upstream.clone().handle(request));
        async { handled.await.unwrap_or_else(|_| hang_up()) }
    })
}

fn hang_up() -> Response {
    axum::Extension(HangUp).into_response()
}

/// Half of a reply, and then a broken connection.
async fn cut(response: Response) -> Response {
    let (head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let end = async {
        // The first half has to be on its way before the connection goes.
        tokio::time::sleep(Duration::from_millis(20)).await;
        Err(std::io::Error::other("cut"))
    };
    let chunks = futures::stream::iter([Ok(body.slice(..body.len() / 2))]).chain(futures::stream::once(end));
    Response::from_parts(head, Body::from_stream(chunks))
}

impl Upstream {
    async fn handle(self: Arc<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return hang_up() };
        let (injector, (kind, description)) = (&self.injector, call::describe(&head));
        lock(&injector.greedy).extend(call::is_greedy(&head).then(|| head.uri.to_string()));
        let uri = if kind == Kind::List { call::with_short_page(&head) } else { head.uri.to_string() };
        let request = self.http.request(head.method, format!("{}{uri}", self.url));
        let request = request.headers(head.headers).body(body.clone());
        let (index, blow) = injector.admit(self.service, kind, &description);
        match blow {
            Some(Blow::Status(code)) => return self.refusal(code),
            Some(Blow::Thrice) => return self.refusal(500),
            Some(Blow::Outage) => return self.refusal(503),
            Some(Blow::Hang) => std::future::pending().await,
            Some(blow @ (Blow::KillBefore | Blow::Overtaken)) => {
                *lock(&injector.overtaken) = Some(request).filter(|_| blow == Blow::Overtaken);
                injector.strike(blow).await;
                return hang_up();
            }
            Some(blow @ (Blow::Pause | Blow::RollingRestart)) => injector.strike(blow).await,
            _ => {}
        }
        // The description of an AWS secret holds no value.
        let reads_a_value = kind == Kind::Read && self.service != KUBERNETES && !description.contains("DescribeSecret");
        let again = reads_a_value.then(|| request.try_clone().unwrap());
        let Some(response) = self.forward(request, kind, description.clone()).await else { return hang_up() };
        injector.answered(index, response.status().as_u16());
        if let Some(again) = again.filter(|_| !matches!(response.status().as_u16(), 401 | 403)) {
            let name = format!("{} {description} {uri} {}", self.service, String::from_utf8_lossy(&body));
            lock(&injector.outside_reads).insert(name, again);
        }
        match blow {
            Some(Blow::KillAfter) => injector.strike(Blow::KillAfter).await,
            Some(Blow::Drop) => {}
            Some(Blow::Cut) => return cut(response).await,
            _ => return response,
        }
        hang_up()
    }

    fn refusal(&self, code: u16) -> Response {
        // Of an outside service's error, its own short message may be passed on, and nothing else.
        let marker = &self.injector.marker;
        let message = if self.service == KUBERNETES { marker } else { "injected fault" };
        let body = json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "echo": marker});
        (StatusCode::from_u16(code).unwrap(), [(header::RETRY_AFTER, "1")], axum::Json(body)).into_response()
    }

    async fn forward(&self, request: RequestBuilder, kind: Kind, description: String) -> Option<Response> {
        let reply = request.send().await.ok()?;
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        headers.remove(header::TRANSFER_ENCODING);
        if status.is_success() && kind == Kind::Watch {
            return Some((status, headers, self.events(description, reply)).into_response());
        }
        Some((status, headers, reply.bytes().await.ok()?).into_response())
    }

    /// The body of a watch, as this run's weather lets it through.
    fn events(&self, watch: String, reply: reqwest::Response) -> Body {
        let weather = match self.injector.fault {
            Some(Fault::Throughout(weather)) => Some(weather),
            _ => None,
        };
        if weather == Some(Weather::SilentStream) && lock(&self.injector.watched).insert(watch) {
            return Body::from_stream(futures::stream::pending::<std::io::Result<Bytes>>());
        }
        let state = (Some(reply.bytes_stream()), self.injector.blind.subscribe());
        Body::from_stream(futures::stream::unfold(state, move |(chunks, mut blind)| async move {
            let mut chunks = chunks?;
            let chunk = chunks.next().await?;
            if weather == Some(Weather::LateEvents) {
                tokio::time::sleep(LATE).await;
            }
            if weather == Some(Weather::Gone) || *blind.borrow() {
                blind.wait_for(|blind| !blind).await.ok()?;
                return Some((Ok(Bytes::from_static(GONE.as_bytes())), (None, blind)));
            }
            Some((chunk, (Some(chunks), blind)))
        }))
    }
}
