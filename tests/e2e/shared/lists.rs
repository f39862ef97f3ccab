//! A long list from an API server that keeps failing.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::IntoResponse;
use http::StatusCode;
use quintet_tests::server::Server;
use quintet_tests::{World, api, e2e, json, lock, pki};

/// A way to the API server on which pages of Secrets stay short, and every third fails. Also gives each page's query.
fn failing_pages(world: &World) -> (Server, Arc<Mutex<Vec<String>>>) {
    let (upstream, http) = (world.cluster.url.clone(), pki::client(&world.cluster.ca.pem()));
    let (pages, count) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicUsize::new(0)));
    let log = pages.clone();
    let relay = async move |request: Request| {
        let (head, body) = request.into_parts();
        let query = head.uri.query().unwrap_or_default();
        if head.uri.path().ends_with("/secrets") && query.contains("limit=") {
            lock(&log).push(query.to_owned());
            match count.fetch_add(1, Ordering::SeqCst) % 6 {
                2 => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
                5 => return StatusCode::TOO_MANY_REQUESTS.into_response(),
                _ => {}
            }
        }
        let short = query.split('&').map(|pair| if pair.starts_with("limit=") { "limit=50" } else { pair });
        let url = format!("{upstream}{}?{}", head.uri.path(), short.collect::<Vec<_>>().join("&"));
        let request = http.request(head.method, url).headers(head.headers);
        let reply = request.body(axum::body::to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
        (reply.status(), Body::from_stream(reply.bytes_stream())).into_response()
    };
    (Server::http(Router::new().fallback(relay)), pages)
}

#[test]
fn a_list_resumes_at_the_page_that_failed() {
    e2e(async |world| {
        for index in 0..260 {
            world.api.create(&api::secret(&world.namespace, &format!("other-{index}"), &[("key", "value")])).await;
        }
        let (server, pages) = failing_pages(world);
        let release = world.install("token-refresher", json!({})).await;
        world.spawn(release.launch().await.through(&world.keep(server).url)).ready().await;
        let pages = lock(&pages).clone();
        assert!(pages.len() >= 8, "{pages:?}");
        let place = |page: usize| pages[page].split('&').find(|pair| pair.starts_with("continue=")).unwrap();
        assert_eq!((place(2), place(5)), (place(3), place(6)));
        assert_eq!(pages[..8].iter().filter(|query| !query.contains("continue=")).count(), 1, "{pages:?}");
    });
}
