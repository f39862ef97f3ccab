//! The proxy that records a controller's calls and injects one fault. All proxies of a run share one
//! [`Injector`], so a fault can strike a call to the API server, a store or an issuer alike.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::{Method, StatusCode, header};
use serde_json::json;
use tokio::sync::watch;

use super::fault::{Blow, Fault, Point, Weather};
use super::inventory::Names;
use crate::daemon::Signal;
use crate::server::{HangUp, Server};
use crate::{Controller, lock, pki};

const LATE: Duration = Duration::from_millis(400);
const GONE: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}"#,
    "\n"
);

/// The state of one run's proxies.
pub struct Injector {
    pub fault: Option<Fault>,
    pub names: Names,
    /// The replica that blows strike, and the one that waits to be started in its place.
    pub victim: watch::Sender<Option<(Controller, Option<Controller>)>>,
    /// While true, watches deliver nothing; when it turns false, they end with 410 Gone.
    pub blind: watch::Sender<bool>,
    /// Goes into each injected error, and must not come out anywhere.
    marker: String,
    struck: AtomicBool,
    /// Each write or issuing call so far, and whether it succeeded.
    calls: Mutex<Vec<(Point, bool)>>,
    watched: Mutex<HashSet<String>>,
    /// The lists and watches that would bring other people's Secrets into memory.
    greedy: Mutex<Vec<String>>,
}

impl Injector {
    pub fn new(fault: Option<Fault>, names: Names, marker: String) -> Self {
        let struck = AtomicBool::new(matches!(fault, Some(Fault::Throughout(_))));
        let (victim, blind, calls, watched, greedy) = Default::default();
        Self { fault, names, victim, blind, marker, struck, calls, watched, greedy }
    }

    /// Panics if Secrets were listed or watched other than by name, or as metadata in pages.
    pub fn check_reads(&self) {
        let greedy = lock(&self.greedy).clone();
        assert!(greedy.is_empty(), "these ask for too much of other people's Secrets: {greedy:#?}");
    }

    /// Whether the fault has happened.
    pub fn has_struck(&self) -> bool {
        self.struck.load(Ordering::SeqCst)
    }

    /// The calls that succeeded.
    pub fn points(&self) -> Vec<Point> {
        lock(&self.calls).iter().filter(|(_, succeeded)| *succeeded).map(|(point, _)| point.clone()).collect()
    }

    /// Records a call, and returns its place in the record and the blow that it is due.
    fn admit(&self, request: String) -> (usize, Option<Blow>) {
        let mut calls = lock(&self.calls);
        let nth = calls.iter().filter(|(point, _)| point.request == request).count();
        let point = Point { request, nth };
        let blow = match &self.fault {
            Some(Fault::At(target, blow)) if *target == point => Some(*blow),
            _ => None,
        };
        self.struck.fetch_or(blow.is_some(), Ordering::SeqCst);
        calls.push((point, false));
        (calls.len() - 1, blow)
    }

    async fn strike(&self, blow: Blow) {
        let replicas = self.victim.subscribe().wait_for(Option::is_some).await.unwrap().clone();
        let (victim, spare) = replicas.unwrap();
        match blow {
            Blow::Pause => victim.signal(Signal::STOP),
            Blow::RollingRestart => victim.terminate(),
            _ => victim.kill(),
        }
        spare.unwrap_or(victim).start();
    }

    fn refusal(&self, code: u16, is_kubernetes: bool) -> Response {
        // Of an outside service's error, its own short message may be passed on, and nothing else.
        let message = if is_kubernetes { &self.marker } else { "injected fault" };
        let body =
            json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "echo": self.marker});
        (StatusCode::from_u16(code).unwrap(), [(header::RETRY_AFTER, "1")], axum::Json(body)).into_response()
    }
}

struct Upstream {
    injector: Arc<Injector>,
    service: &'static str,
    url: String,
    http: reqwest::Client,
}

/// Starts a plain HTTP proxy in front of `url`, whose certificate `roots` vouch for.
pub fn start(injector: Arc<Injector>, service: &'static str, url: &str, roots: &str) -> Server {
    let upstream = Arc::new(Upstream { injector, service, url: url.to_owned(), http: pki::client(roots) });
    Server::http(Router::new().fallback(move |request| {
        // In a task of its own, so that a client that goes away cannot cut a blow short.
        let handled = tokio::spawn(upstream.clone().handle(request));
        async { handled.await.unwrap_or_else(|_| hang_up()) }
    }))
}

fn hang_up() -> Response {
    axum::Extension(HangUp).into_response()
}

/// How a request that changes or issues something is known across runs. `None` for any other.
fn signature(head: &http::request::Parts) -> Option<String> {
    // AWS sends every operation as a POST to one path.
    let operation = head.headers.get("x-amz-target").and_then(|target| target.to_str().ok()?.rsplit('.').next());
    let reads = head.method == Method::GET || matches!(operation, Some("GetSecretValue" | "DescribeSecret"));
    let is_lease = head.uri.path().starts_with("/apis/coordination.k8s.io/");
    (!reads && !is_lease).then(|| format!("{} {}", head.method, operation.unwrap_or(head.uri.path())))
}

fn is_greedy(head: &http::request::Parts) -> bool {
    let query: HashMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    let accepted = head.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let by_name = query.get("fieldSelector").is_some_and(|selector| selector.starts_with("metadata.name="));
    let is_frugal =
        accepted.contains("as=PartialObjectMetadata") && ["watch", "limit"].iter().any(|key| query.contains_key(*key));
    head.method == Method::GET && head.uri.path().ends_with("/secrets") && !by_name && !is_frugal
}

impl Upstream {
    async fn handle(self: Arc<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return hang_up() };
        let injector = &self.injector;
        lock(&injector.greedy).extend(is_greedy(&head).then(|| head.uri.to_string()));
        let Some(signature) = signature(&head) else { return self.forward(head, body).await };
        let (index, blow) = injector.admit(format!("{} {}", self.service, injector.names.normal(&signature)));
        match blow {
            Some(Blow::Status(code)) => return injector.refusal(code, self.service == "kubernetes"),
            Some(Blow::Hang) => std::future::pending().await,
            Some(blow @ (Blow::KillBefore | Blow::Pause | Blow::RollingRestart)) => injector.strike(blow).await,
            _ => {}
        }
        if blow == Some(Blow::KillBefore) {
            return hang_up();
        }
        let response = self.forward(head, body).await;
        lock(&injector.calls)[index].1 = response.status().is_success();
        match blow {
            Some(Blow::KillAfter) => injector.strike(Blow::KillAfter).await,
            Some(Blow::Drop) => {}
            _ => return response,
        }
        hang_up()
    }

    async fn forward(&self, head: http::request::Parts, body: Bytes) -> Response {
        let request = self.http.request(head.method, format!("{}{}", self.url, head.uri)).headers(head.headers);
        let Ok(reply) = request.body(body).send().await else { return hang_up() };
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        headers.remove(header::TRANSFER_ENCODING);
        if status.is_success() && head.uri.query().is_some_and(|query| query.contains("watch=true")) {
            let selectors = head.uri.query().unwrap_or_default().split('&').filter(|pair| pair.contains("Selector="));
            let watch = selectors.fold(head.uri.path().to_owned(), |watch, selector| watch + selector);
            return (status, headers, self.events(watch, reply)).into_response();
        }
        reply.bytes().await.map_or_else(|_| hang_up(), |body| (status, headers, body).into_response())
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
