//! Reads a list, an item at a time.
//!
//! `kubectl apply` copies a Secret's values into an annotation, so even a page of metadata can take
//! many megabytes. Here no more than one item is in memory.

use std::time::Duration;

use futures::AsyncBufReadExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::Resource;
use kube::api::{ListParams, ObjectList};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep, timeout};

use crate::guard::{self, Streamed};
use crate::retry;

/// How often a later page is tried. A broken connection counts thrice: it may be a restore of etcd,
/// after which the pages would not fit together.
const TRIES: u32 = 8;
/// The API server holds a whole page in memory, and Secrets may be large. So a list starts small, and
/// grows fourfold after each page that was `QUICK`. That costs the controller no memory.
pub(crate) const FIRST_PAGE: u32 = 50;
const QUICK: Duration = Duration::from_millis(500);
const LARGE_PAGE: u32 = 2000;
/// The server forgets a list's place after five minutes, so one that has taken this long doubles its
/// pages however slow they are.
const SLOW: Duration = Duration::from_secs(20);
const LARGEST_PAGE: u32 = 5000;
/// How much of a reply is decoded between two pauses.
const PART: usize = 32 * 1024;

/// Hands each object in a namespace, or in all, to `each`. `params` should set a limit for the first page.
/// A page that fails is read again, so `each` may get an object twice. Returns the resourceVersion of
/// the list. After an error the list is incomplete.
pub async fn each<K: Resource<DynamicType = ()> + DeserializeOwned>(
    client: &kube::Client,
    scope: Option<&str>,
    params: ListParams,
    each: impl FnMut(K),
) -> kube::Result<String> {
    // A list of many objects must not keep a pass from its reply.
    paced(client, scope, params, each, tokio::task::yield_now).await
}

/// The same, waiting for `pause` before each part of a reply.
pub(crate) async fn paced<K: Resource<DynamicType = ()> + DeserializeOwned, F: Future<Output = ()>>(
    client: &kube::Client,
    scope: Option<&str>,
    mut params: ListParams,
    mut each: impl FnMut(K),
    pause: impl Fn() -> F,
) -> kube::Result<String> {
    let (requests, started) = (kube::core::Request::new(K::url_path(&(), scope)), Instant::now());
    let (first, mut failures) = (params.limit, 0);
    loop {
        let asked = Instant::now();
        let request = if K::metadata_api() { requests.list_metadata(&params) } else { requests.list(&params) };
        let page = match page(client, request.map_err(kube::Error::BuildRequest)?, &mut each, &pause).await {
            Ok(page) => page,
            Err(error) => {
                failures += match &error {
                    kube::Error::Api(status) if status.code == 429 || status.code >= 500 => 1,
                    kube::Error::Api(_) => TRIES,
                    _ => 3,
                };
                if params.continue_token.is_none() || failures >= TRIES {
                    return Err(error);
                }
                // A page that failed slowly may have been too large.
                if asked.elapsed() > QUICK {
                    params.limit = params.limit.map(|limit| limit / 4).max(first);
                }
                sleep(retry::backoff(failures) / 8).await;
                continue;
            }
        };
        (params.continue_token, failures) = (page.continue_.filter(|token| !token.is_empty()), 0);
        if params.continue_token.is_none() {
            return Ok(page.resource_version.unwrap_or_default());
        }
        params.limit = params.limit.map(|limit| next_limit(limit, asked.elapsed(), started.elapsed()));
    }
}

fn next_limit(limit: u32, page_took: Duration, list_took: Duration) -> u32 {
    match () {
        () if list_took > SLOW => limit.saturating_mul(2).min(LARGEST_PAGE),
        () if page_took < QUICK => limit.saturating_mul(4).min(LARGE_PAGE).max(limit),
        () => limit,
    }
}

/// Sends `request`, and hands each item to `each` as it arrives. After an error the page is incomplete.
async fn page<K: DeserializeOwned, F: Future<Output = ()>>(
    client: &kube::Client,
    mut request: http::Request<Vec<u8>>,
    mut each: impl FnMut(K),
    pause: impl Fn() -> F,
) -> kube::Result<ListMeta> {
    request.extensions_mut().insert(Streamed::List);
    let mut body = std::pin::pin!(client.request_stream(request).await?);
    let mut splitter = Splitter::default();
    let mut decode = |item: &[u8]| serde_json::from_slice(item).map(&mut each);
    loop {
        pause().await;
        let chunk = timeout(guard::DEADLINE, body.fill_buf()).await;
        let chunk = chunk.map_err(|_| kube::Error::Service(guard::too_late()))?.map_err(kube::Error::ReadEvents)?;
        if chunk.is_empty() {
            return splitter.finish().map_err(kube::Error::SerdeError);
        }
        let length = chunk.len().min(PART);
        splitter.feed(&chunk[..length], &mut decode).map_err(kube::Error::SerdeError)?;
        body.consume_unpin(length);
    }
}

/// Cuts the objects out of a list's one top-level array. It only counts brackets: serde_json checks
/// each item, and what is left around them.
#[derive(Default)]
struct Splitter {
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
    item: Vec<u8>,
    rest: Vec<u8>,
}

impl Splitter {
    fn feed(&mut self, chunk: &[u8], each: &mut dyn FnMut(&[u8]) -> serde_json::Result<()>) -> serde_json::Result<()> {
        for &byte in chunk {
            let before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            match (before, self.depth) {
                (1, 2) => self.in_array = byte == b'[',
                (2, 2) if self.in_array && byte == b',' => continue,
                (3.., _) | (_, 3..) if self.in_array => {
                    self.item.push(byte);
                    if self.depth == 2 {
                        each(&self.item)?;
                        self.item.clear();
                    }
                    continue;
                }
                _ => {}
            }
            self.rest.push(byte);
        }
        Ok(())
    }

    /// Fails unless a whole list has arrived.
    fn finish(&self) -> serde_json::Result<ListMeta> {
        serde_json::from_slice::<ObjectList<IgnoredAny>>(&self.rest).map(|list| list.metadata)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn split(text: &[u8], chunk: usize) -> serde_json::Result<(Vec<Value>, ListMeta)> {
        let (mut splitter, mut items) = (Splitter::default(), Vec::new());
        for chunk in text.chunks(chunk) {
            splitter.feed(chunk, &mut |item| serde_json::from_slice(item).map(|item| items.push(item)))?;
        }
        Ok((items, splitter.finish()?))
    }

    fn text(random: &mut fastrand::Rng) -> String {
        (0..random.usize(..6))
            .map(|_| random.choice(['"', '\\', '{', '}', '[', ']', ',', 'é', '\n']).unwrap())
            .collect()
    }

    fn object(random: &mut fastrand::Rng, depth: u32) -> Value {
        let field = |random: &mut fastrand::Rng| match random.u32(..depth.min(3) + 1) {
            0 => json!(text(random)),
            1 => json!([object(random, depth - 1), 1, []]),
            _ => object(random, depth - 1),
        };
        (0..random.usize(..3)).map(|_| (text(random), field(random))).collect()
    }

    #[test]
    fn any_list_in_any_chunks_gives_its_items_and_no_part_of_one_passes_for_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let items: Vec<_> = (0..random.usize(..4)).map(|_| object(&mut random, 3)).collect();
            let token = text(&mut random);
            let list = json!({"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"continue": token}});
            let list = if random.bool() { format!("{list}") } else { format!("{list:#}") };
            let (found, metadata) = split(list.as_bytes(), random.usize(1..40)).unwrap();
            assert_eq!((found, metadata.continue_), (items, Some(token)), "{list}");
            assert!(split(&list.as_bytes()[..random.usize(..list.len())], 7).is_err(), "{list}");
        }
    }

    #[test]
    fn pages_grow_while_they_are_quick_or_once_the_list_is_slow() {
        let cases = [(50, 0, 0), (800, 0, 1), (200, 1, 2), (200, 1, 21), (4000, 1, 21)];
        let next =
            cases.map(|(limit, page, list)| next_limit(limit, Duration::from_secs(page), Duration::from_secs(list)));
        assert_eq!(next, [200, 2000, 200, 400, 5000]);
    }

    #[test]
    fn a_reply_that_is_no_list_is_an_error_and_never_an_empty_list() {
        for reply in ["", "{}", "[]", "<html>]}</html>", r#"{"kind":"Status","metadata":{}}"#] {
            assert!(split(reply.as_bytes(), 3).is_err(), "{reply}");
        }
        assert_eq!(split(br#"{"metadata":{},"items":null}"#, 3).unwrap().0, [Value::Null; 0]);
    }
}
