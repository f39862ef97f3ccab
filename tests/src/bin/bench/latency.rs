//! How long a new namespace waits for its pull Secret, beside its wait for `kube-root-ca.crt`.

use std::time::{Duration, Instant};

use http::Method;
use jiff::Timestamp;
use quintet_tests::{Api, Controller, Object, Release, Value, World, api};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::measure;
use crate::namespaces::{PULL, namespace, rotate, selected};
use crate::table::{Samples, Table};

/// With 200, the ratio of the medians varies by 0.03 between runs.
const AT_REST: usize = 600;
const DURING_ROTATION: usize = 25;

/// The moments at which objects of one name appear, with their namespaces.
struct Arrivals(UnboundedReceiver<(String, Instant)>, tokio::task::JoinHandle<()>);

impl Arrivals {
    async fn watch(api: &Api, kind: &str, name: &str) -> Self {
        let path = format!("{}?fieldSelector=metadata.name={name}", api::path(kind, "", ""));
        let list = api.try_send(Method::GET, &format!("{path}&limit=1"), "", &Value::Null).await.unwrap();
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

/// Both kinds of arrival.
struct Stopwatch<'a> {
    api: &'a Api,
    copies: Arrivals,
    roots: Arrivals,
    ours: Samples,
    theirs: Samples,
}

impl<'a> Stopwatch<'a> {
    async fn new(api: &'a Api) -> Self {
        let copies = Arrivals::watch(api, "Secret", PULL).await;
        let roots = Arrivals::watch(api, "ConfigMap", "kube-root-ca.crt").await;
        Self { api, copies, roots, ours: Samples::default(), theirs: Samples::default() }
    }

    /// Creates and times namespaces, five a second.
    async fn sample(&mut self, names: impl IntoIterator<Item = String>) {
        let mut clock = tokio::time::interval(Duration::from_millis(200));
        for name in names {
            clock.tick().await;
            let since = Instant::now();
            self.api.create(&selected(&name)).await;
            self.ours.push(self.copies.delay(&name, since).await);
            self.theirs.push(self.roots.delay(&name, since).await);
        }
    }

    fn compare(&self, share: f64) -> String {
        let (ours, theirs) = (self.ours.quantile(share), self.theirs.quantile(share));
        format!("{:.2} times `kube-root-ca.crt`: {ours:.1} ms against {theirs:.1} ms", ours / theirs)
    }

    fn check(&self, table: &mut Table, what: &str, limit: f64) {
        let holds = self.ours.median() <= self.theirs.median() * limit;
        table.check(what, self.compare(0.5), &format!("{limit} times"), holds);
    }
}

/// Returns how many namespaces it added. A copy in a rollout took `per_copy` ms of processor time.
pub async fn at_rest(
    world: &World,
    table: &mut Table,
    (release, controller): (&Release, &Controller),
    per_copy: f64,
) -> usize {
    let mut watch = Stopwatch::new(&world.api).await;
    let (since, before) = (Timestamp::now(), measure::processor_time(controller));
    watch.sample((1000..1000 + AT_REST).map(namespace)).await;
    let rule =
        world.api.wait("ImagePullSecret", "", PULL, |rule| rule["status"]["managedNamespaceCount"] == 1000 + AT_REST);
    rule.await;
    let busy = (measure::processor_time(controller) - before) / AT_REST as f64;
    watch.check(table, "A new namespace gets its pull Secret, median", 1.2);
    table.report("The same, 99th percentile", watch.compare(0.99));
    measure::rest(release).await;
    let writes =
        measure::requests_since(release, since).iter().filter(|it| it.is_write()).count() as f64 / AT_REST as f64;
    table.check("Writes for a new namespace", format_args!("{writes:.2}"), "1.3", writes <= 1.3);
    let measured = format_args!("{:.1} times a copy in a rollout: {busy:.2} ms", busy / per_copy);
    table.report("Processor time for it", measured);
    AT_REST
}

/// The same during rotations of many copies, and as soon as the controller is ready after a restart.
pub async fn under_load(world: &World, table: &mut Table, (release, controller): (&Release, &Controller), rounds: u8) {
    let mut watch = Stopwatch::new(&world.api).await;
    for round in 0..rounds {
        rotate(world).await;
        watch.sample((0..DURING_ROTATION).map(|index| format!("busy{round}-{index}"))).await;
        let ended = Timestamp::now();
        measure::rest(release).await;
        assert!(
            measure::requests_since(release, ended).iter().any(|it| it.verb == "patch" && it.resource == "secrets")
        );
    }
    watch.check(table, "A new namespace during a rotation of those, median", 2.0);

    let mut watch = Stopwatch::new(&world.api).await;
    for round in 0..rounds {
        controller.stop().await;
        controller.start();
        controller.ready().await;
        watch.sample([format!("early{round}")]).await;
        measure::rest(release).await;
    }
    let measured = format_args!("{} ms", watch.ours);
    table.check(
        "One that is created as a restart gets ready",
        measured,
        "1,000 ms",
        watch.ours.quantile(1.0) <= 1000.0,
    );
}
