//! How long a new namespace waits for its pull Secret, beside its wait for `kube-root-ca.crt`.

use std::time::{Duration, Instant};

use http::Method;
use quintet_tests::{Api, Object, Release, Value, World, api};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::measure;
use crate::namespaces::{PULL, rotate, selected};
use crate::table::{Samples, Table};

const AT_REST: usize = 200;
const DURING_ROLLOUT: usize = 10;

/// The moments at which objects of one name appear, with their namespaces.
struct Arrivals(UnboundedReceiver<(String, Instant)>, tokio::task::JoinHandle<()>);

impl Arrivals {
    async fn watch(api: &Api, kind: &str, name: &str) -> Self {
        let path = format!("{}?fieldSelector=metadata.name={name}", api::path(kind, "", ""));
        let list = api.try_send(Method::GET, &path, "", &Value::Null).await.unwrap();
        let path = format!("{path}&watch=true&resourceVersion={}", list.text("/metadata/resourceVersion"));
        let mut reply = api.raw(Method::GET, &path).send().await.unwrap();
        let (sender, receiver) = unbounded_channel();
        let reader = tokio::spawn(async move {
            let mut buffer = Vec::new();
            while let Ok(Some(chunk)) = reply.chunk().await {
                let now = Instant::now();
                buffer.extend_from_slice(&chunk);
                while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
                    if buffer.starts_with(br#"{"type":"ADDED""#) {
                        let event: Value = serde_json::from_slice(&buffer[..end]).unwrap();
                        let _ = sender.send((event["object"].namespace().to_owned(), now));
                    }
                    buffer.drain(..=end);
                }
            }
        });
        Self(receiver, reader)
    }

    /// The milliseconds from `since` to the arrival in `namespace`.
    async fn delay(&mut self, namespace: &str, since: Instant) -> f64 {
        loop {
            let (place, at) = self.0.recv().await.expect("the watch to stay open");
            if place == namespace {
                return (at - since).as_secs_f64() * 1000.0;
            }
        }
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        self.1.abort();
    }
}

/// Returns how many namespaces it added.
pub async fn run(world: &World, table: &mut Table, release: &Release) -> usize {
    let mut copies = Arrivals::watch(&world.api, "Secret", PULL).await;
    let mut roots = Arrivals::watch(&world.api, "ConfigMap", "kube-root-ca.crt").await;
    let mut sample = async |prefix: &str, count: usize| {
        let (mut ours, mut theirs) = (Samples::default(), Samples::default());
        for index in 0..count {
            // Each namespace is to meet an API server that has finished with the one before.
            tokio::time::sleep(Duration::from_millis(30)).await;
            let (name, since) = (format!("{prefix}-{index}"), Instant::now());
            world.api.create(&selected(&name)).await;
            ours.push(copies.delay(&name, since).await);
            theirs.push(roots.delay(&name, since).await);
        }
        (ours, theirs)
    };
    let compare = |(ours, theirs): &(Samples, Samples), share| {
        let (ours, theirs) = (ours.quantile(share), theirs.quantile(share));
        format!("{:.2} times `kube-root-ca.crt`: {ours:.1} ms against {theirs:.1} ms", ours / theirs)
    };

    let calm = sample("calm", AT_REST).await;
    let holds = calm.0.median() <= calm.1.median() * 1.2;
    table.check("A new namespace gets its pull Secret, median", compare(&calm, 0.5), "1.2 times", holds);
    table.report("The same, 99th percentile", compare(&calm, 0.99));
    rotate(world).await;
    table.report("The same during a rotation, median", compare(&sample("busy", DURING_ROLLOUT).await, 0.5));
    measure::rest(release).await;
    AT_REST + DURING_ROLLOUT
}
