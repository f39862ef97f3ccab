//! A slow and unreliable way to a service.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::{StatusCode, header};
use quintet_tests::server::{HangUp, Server};
use quintet_tests::{World, json, lock, pki};
use tokio::time::{Instant, sleep, sleep_until};

#[derive(Clone, Copy, Default)]
pub struct Conditions {
    /// What a round trip takes, half each way.
    pub delay: Duration,
    /// The share of requests that fail: a third each with 429, with 500, and by losing their reply.
    pub failing: f64,
}

pub struct Detour {
    pub url: String,
    conditions: Arc<Mutex<Conditions>>,
}

impl Detour {
    /// A proxy in front of `url` that lasts as long as `world`. At first it is fast and reliable.
    pub fn start(world: &World, url: &str) -> Self {
        let conditions = Arc::<Mutex<Conditions>>::default();
        let (http, url, shared) = (pki::client(&world.cluster.ca.pem()), url.to_owned(), conditions.clone());
        let handler = async move |request| {
            let conditions = *lock(&shared);
            pass(&http, &url, conditions, request).await.unwrap_or_else(|| axum::Extension(HangUp).into_response())
        };
        Self { url: world.keep(Server::http(Router::new().fallback(handler))).url.clone(), conditions }
    }

    pub fn set(&self, conditions: Conditions) {
        *lock(&self.conditions) = conditions;
    }
}

async fn pass(http: &reqwest::Client, url: &str, conditions: Conditions, request: Request) -> Option<Response> {
    let (head, body) = request.into_parts();
    let (body, one_way) = (axum::body::to_bytes(body, usize::MAX).await.ok()?, conditions.delay / 2);
    let failure = (fastrand::f64() < conditions.failing).then(|| [Some(429), Some(500), None][fastrand::usize(..3)]);
    sleep(one_way).await;
    if let Some(Some(code)) = failure {
        let body = axum::Json(json!({"kind": "Status", "status": "Failure", "code": code, "message": "a bad day"}));
        return Some((StatusCode::from_u16(code).unwrap(), [(header::RETRY_AFTER, "1")], body).into_response());
    }
    let request = http.request(head.method, format!("{url}{}", head.uri)).headers(head.headers).body(body);
    let mut reply = request.send().await.ok().filter(|_| failure.is_none())?;
    let (status, mut headers) = (reply.status(), reply.headers().clone());
    headers.remove(header::TRANSFER_ENCODING);
    // Each piece is stamped as it comes, so that a watch is late and no slower.
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(piece) = reply.chunk().await.transpose() {
            let is_broken = piece.is_err();
            if sender.send((Instant::now() + one_way, piece)).is_err() || is_broken {
                return;
            }
        }
    });
    sleep(one_way).await;
    let pieces = futures::stream::poll_fn(move |context| receiver.poll_recv(context)).then(async |(due, piece)| {
        sleep_until(due).await;
        piece
    });
    Some((status, headers, Body::from_stream(pieces)).into_response())
}
