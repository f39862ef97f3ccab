//! Reading a list one object at a time.
//!
//! `kubectl apply` copies a Secret's values into an annotation, so even a page of metadata can take many megabytes.
//! Here no more than one object is in memory.

use std::time::Duration;

use futures::AsyncBufReadExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::Resource;
use kube::api::{ListParams, ObjectList, VersionMatch};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep, timeout};

use super::client::{self, Streamed};
use crate::error::retry;

/// The API server holds a whole page in memory, and Secrets may be large, so a list starts with a small page.
pub const FIRST_PAGE: u32 = 50;
/// After a page that took less than this, the next is four times as large, up to `MAX_QUICK_PAGE`.
const QUICK_PAGE: Duration = Duration::from_millis(500);
const MAX_QUICK_PAGE: u32 = 2000;
/// The server forgets a list's place after five minutes. So a list that has taken this long doubles its pages however
/// slow they are, up to `MAX_PAGE`.
const SLOW_LIST: Duration = Duration::from_secs(20);
const MAX_PAGE: u32 = 5000;
/// A page after the first is retried until its failures weigh this much.
const MAX_FAILURE_WEIGHT: u32 = 8;
/// How many bytes of a reply are decoded before other tasks get a turn.
const BYTES_PER_TURN: usize = 32 * 1024;

/// Lets the API server answer from its watch cache, which may be a moment behind. A list that it takes from etcd
/// reads every object of the kind, however few the selectors match.
pub fn from_watch_cache(params: ListParams) -> ListParams {
    // Any version will do. The usual way to say so is "0", but that turns pages off.
    params.at("1").matching(VersionMatch::NotOlderThan)
}

/// Hands each object in a namespace, or in all, to `each`, and returns the list's resourceVersion. `params` should
/// set a limit for the first page. A page that fails is read again, so `each` may get an object twice. After an
/// error the list is incomplete.
pub async fn each<K: Resource<DynamicType = ()> + DeserializeOwned>(
    client: &kube::Client,
    scope: Option<&str>,
    mut params: ListParams,
    mut each: impl FnMut(K),
) -> kube::Result<String> {
    let requests = kube::core::Request::new(K::url_path(&(), scope));
    let list_started = Instant::now();
    let first_limit = params.limit;
    let mut failures = 0;
    loop {
        let page_started = Instant::now();
        let request = if K::metadata_api() { requests.list_metadata(&params) } else { requests.list(&params) };
        match read_page(client, request.map_err(kube::Error::BuildRequest)?, &mut each).await {
            Ok(page) => {
                params.continue_token = page.continue_.filter(|token| !token.is_empty());
                if params.continue_token.is_none() {
                    return Ok(page.resource_version.unwrap_or_default());
                }
                params.limit =
                    params.limit.map(|limit| next_limit(limit, page_started.elapsed(), list_started.elapsed()));
                failures = 0;
            }
            Err(error) => {
                failures += failure_weight(&error);
                if params.continue_token.is_none() || failures >= MAX_FAILURE_WEIGHT {
                    return Err(error);
                }
                // A page that failed slowly may have been too large.
                if page_started.elapsed() > QUICK_PAGE {
                    params.limit = params.limit.map(|limit| limit / 4).max(first_limit);
                }
                sleep(retry::backoff(failures) / 8).await;
            }
        }
    }
}

fn failure_weight(error: &kube::Error) -> u32 {
    match error {
        kube::Error::Api(status) if status.code == 429 || status.code >= 500 => 1,
        kube::Error::Api(_) => MAX_FAILURE_WEIGHT,
        // A broken connection may be a restore of etcd, after which the pages would not fit together.
        _ => 3,
    }
}

fn next_limit(limit: u32, page_took: Duration, list_took: Duration) -> u32 {
    if list_took > SLOW_LIST {
        limit.saturating_mul(2).min(MAX_PAGE)
    } else if page_took < QUICK_PAGE {
        limit.saturating_mul(4).min(MAX_QUICK_PAGE).max(limit)
    } else {
        limit
    }
}

/// Sends `request`, and hands each object to `each` as it arrives. After an error the page is incomplete.
async fn read_page<K: DeserializeOwned>(
    client: &kube::Client,
    mut request: http::Request<Vec<u8>>,
    mut each: impl FnMut(K),
) -> kube::Result<ListMeta> {
    request.extensions_mut().insert(Streamed::List);
    let mut body = std::pin::pin!(client.request_stream(request).await?);
    let mut splitter = Splitter::default();
    let mut decode = |item: &[u8]| serde_json::from_slice(item).map(&mut each);
    loop {
        // A long list must not keep a pass from its reply.
        tokio::task::yield_now().await;
        let chunk = timeout(client::DEADLINE, body.fill_buf()).await;
        let chunk = chunk.map_err(|_| kube::Error::Service(client::too_late()))?.map_err(kube::Error::ReadEvents)?;
        if chunk.is_empty() {
            return splitter.finish().map_err(kube::Error::SerdeError);
        }
        let length = chunk.len().min(BYTES_PER_TURN);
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
    /// Whether the last byte was a backslash within a string.
    escaped: bool,
    /// The part of an item that has arrived so far.
    item: Vec<u8>,
    /// Everything outside the items.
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
            // Depth 1 is the list, 2 is its array or its metadata, and 3 or more is within an item.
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
        let mut splitter = Splitter::default();
        let mut items = Vec::new();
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
