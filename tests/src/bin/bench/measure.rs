//! The instruments that the parts share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use quintet_tests::audit::Request;
use quintet_tests::{Api, Controller, Release, Value, World, json, narrow, wait};

use crate::namespaces::PULL;
use crate::table::Table;

/// Installs a chart at the log level that users run it with, and in its narrow mode unless `values` say otherwise.
pub async fn install(world: &World, chart: &str, mut values: Value) -> Release {
    values["logLevel"] = json!("info");
    if chart == "pullsecret-merger" {
        let sources = [&world.namespace, &world.system];
        let reach = json!({"secretNames": [PULL], "sourceNamespaces": sources, "podSelectors": false});
        values = narrow::or_defaults(values, reach);
    }
    world.install(chart, values).await
}

/// A client with the controller's own identity, so that the API server does the same work for it.
pub async fn bare_client(world: &World, release: &Release) -> Api {
    let token = world.api.token(&release.namespace, release.fullname(), None).await;
    Api::new(&world.cluster.url, &world.cluster.ca.pem(), &token)
}

/// A delivered Secret with the same size of mark, under names that no controller takes for its own.
pub async fn look_alike(world: &World, namespace: &str, name: &str) -> Value {
    let secret = world.api.get("Secret", namespace, name).await.unwrap().to_string();
    serde_json::from_str(&secret.replace("quintet.dev", "example.com").replace("redhat.com", "example.com")).unwrap()
}

/// Has the API server collect its garbage, which would otherwise double some short timings and spare others.
pub async fn collect_garbage(world: &World) {
    let reply = world.api.raw(http::Method::GET, "/debug/pprof/heap?gc=1").send().await.unwrap();
    reply.error_for_status().unwrap().bytes().await.unwrap();
}

/// Does `work` for each index, 16 at a time, and returns the results in order.
pub async fn for_each<T, F: Future<Output = T>>(indices: std::ops::Range<usize>, work: impl Fn(usize) -> F) -> Vec<T> {
    let work = |index| {
        let work = work(index);
        async move { (index, work.await) }
    };
    let mut results: Vec<_> = futures::stream::iter(indices).map(work).buffer_unordered(16).collect().await;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A field of the process's status in `/proc`, in MiB: `VmHWM` is its peak, `RssAnon` its heap and stacks.
pub fn memory(controller: &Controller, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", controller.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// The processor time that the controller has used, in milliseconds. It works on one thread.
pub fn processor_time(controller: &Controller) -> f64 {
    let schedule = std::fs::read_to_string(format!("/proc/{}/schedstat", controller.pid())).unwrap();
    schedule.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6
}

/// The controller's own requests since a moment, without its Lease calls.
pub fn requests_since(release: &Release, since: Timestamp) -> Vec<Arc<Request>> {
    let mut requests = release.requests();
    requests.retain(|it| it.at >= since && it.user_agent.starts_with(&release.chart) && it.resource != "leases");
    requests
}

/// Prints how many requests there were of each verb and resource, which shows where a cost comes from.
pub fn print_kinds(requests: &[Arc<Request>]) {
    let mut counts = BTreeMap::<_, usize>::new();
    for request in requests {
        *counts.entry(format!("{} {} {}", request.verb, request.resource, request.code)).or_default() += 1;
    }
    eprintln!("    {counts:?}");
}

/// Polls seldom, so as to take no time from what is being measured.
pub async fn patiently<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let probe = async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        probe().await.ok_or_else(String::new)
    };
    wait::poll(what, Duration::from_secs(900), probe).await
}

/// The seconds from `since` until `count` of the controller's requests that `counts` have succeeded.
pub async fn time_until(release: &Release, since: Timestamp, count: usize, counts: impl Fn(&Request) -> bool) -> f64 {
    let last = patiently("the controller's writes", async || {
        let requests = requests_since(release, since);
        requests.iter().filter(|request| request.code < 300 && counts(request)).nth(count - 1).map(|last| last.at)
    });
    last.await.duration_since(since).as_secs_f64()
}

/// Waits until the controller has made no request for two seconds.
pub async fn rest(release: &Release) {
    let mut counts = Vec::new();
    patiently("the controller to rest", async || {
        counts.push(requests_since(release, Timestamp::UNIX_EPOCH).iter().filter(|it| it.verb != "watch").count());
        matches!(counts[..], [.., before, _, now] if before == now).then_some(())
    })
    .await;
}

/// Restarts a settled controller, and reports what that costs. `calls` counts its issuing calls, and
/// `limit` is the target for its requests.
pub async fn restart(
    table: &mut Table,
    (size, limit): (&str, Option<usize>),
    release: &Release,
    controller: &Controller,
    calls: impl Fn() -> usize,
) {
    rest(release).await;
    controller.stop().await;
    let (since, started, calls_before) = (Timestamp::now(), Instant::now(), calls());
    controller.start();
    controller.ready().await;
    let ready = started.elapsed().as_secs_f64();
    rest(release).await;
    let requests = requests_since(release, since);
    print_kinds(&requests);
    let (writes, issued) = (requests.iter().filter(|request| request.is_write()).count(), calls() - calls_before);
    let measured = format!(
        "{writes} writes, {issued} issuing calls, {} reads; ready in {ready:.1} s; peak {:.1} MiB",
        requests.len() - writes,
        memory(controller, "VmHWM")
    );
    table.check(&format!("Restart with {size}"), measured, "no write, no call", writes + issued == 0);
    let until = requests.last().unwrap().at;
    let is_lease = |it: &&Arc<Request>| it.resource == "leases" && (since..=until).contains(&it.at);
    let count = requests.len() + release.requests().iter().filter(is_lease).count();
    let measured =
        format_args!("{count} in {:.1} s, with watches and the Lease", until.duration_since(since).as_secs_f64());
    match limit {
        Some(limit) => table.check("Its requests", measured, &limit.to_string(), count <= limit),
        None => table.report("Its requests", measured),
    }
}
