//! A slow, shared cluster: its services behind detours, and a tenant who never stops editing.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use quintet_tests::{Api, Controller, Release, Value, World, api, json};

use crate::detour::{Conditions, Detour};
use crate::measure::{self, for_each};
use crate::table::{Samples, Table};
use crate::uploads;

pub const SLOW_API: Conditions = Conditions { delay: Duration::from_millis(50), failing: 0.0 };
pub const SLOW_SERVICE: Conditions = Conditions { delay: Duration::from_secs(2), failing: 0.0 };
/// How many resources of a kind the noisy tenant has.
pub const NOISY: usize = 100;
const EDITS_PER_SECOND: u32 = 50;

pub fn noisy_name(kind: &str, index: usize) -> String {
    format!("{}-{index}", kind.to_lowercase())
}

/// Starts one replica of a release, with a detour to the API server.
pub async fn replica(world: &World, release: &Release, to_api: &Detour) -> Controller {
    let controller = world.spawn(release.launch().await.through(&to_api.url));
    controller.ready().await;
    controller
}

/// Installs upload-ingester on a Vault, and returns it with its detour to that.
pub async fn ingester_on_vault(world: &World) -> (Release, Detour) {
    let to_vault = Detour::start(world, &uploads::start_vault(world).await.url);
    (uploads::install_on_vault(world, &to_vault.url).await, to_vault)
}

/// Creates a RemoteSecret and uploads to it, and waits until it is ready.
pub async fn delivered(api: &Api, namespace: &str, name: &str) {
    api.create(&uploads::remote_secret(namespace, name)).await;
    api.create(&uploads::upload(namespace, name)).await;
    api.wait_ready("RemoteSecret", namespace, name).await;
}

/// Sends a request as an admin, and returns its status, or 0 if the API server does not answer.
pub async fn attempt(api: &Api, method: Method, path: &str, body: &Value) -> u16 {
    let format = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = api.raw(method, path).header("content-type", format).timeout(Duration::from_secs(30));
    let request = if body.is_null() { request } else { request.body(body.to_string()) };
    let Ok(reply) = request.send().await else { return 0 };
    let status = reply.status().as_u16();
    reply.bytes().await.map_or(0, |_| status)
}

/// Edits the spec of the world's tenant's resources in turn, and counts the edits that were accepted.
pub async fn make_noise(world: &World, kinds: &[&str], accepted: &Cell<u32>) -> Infallible {
    let mut clock = tokio::time::interval(Duration::from_secs(1) / EDITS_PER_SECOND);
    clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    let ticks = futures::stream::poll_fn(|context| clock.poll_tick(context).map(Some)).enumerate();
    let edits = ticks.for_each_concurrent(EDITS_PER_SECOND as usize, async |(edit, _)| {
        let kind = kinds[edit % kinds.len()];
        let path = api::path(kind, &world.namespace, &noisy_name(kind, edit / kinds.len() % NOISY));
        let patch = json!({"spec": {"secret": {"labels": {"edit": fastrand::u32(..).to_string()}}}});
        let status = attempt(&world.api, Method::PATCH, &path, &patch).await;
        accepted.set(accepted.get() + u32::from(status == 200));
    });
    edits.await;
    unreachable!("the clock does not stop")
}

/// A quiet tenant's upload, alone and beside the noisy one.
pub async fn neighbour(world: &World, table: &mut Table, rounds: u8) {
    let (api, quiet) = (&world.api, &world.new_namespace("quiet").await);
    let ((release, to_vault), to_api) = (ingester_on_vault(world).await, Detour::start(world, &world.cluster.url));
    replica(world, &release, &to_api).await;
    for_each(0..NOISY, async |index| delivered(api, &world.namespace, &noisy_name("RemoteSecret", index)).await).await;
    delivered(api, quiet, "db").await;

    let time_uploads = async || {
        let mut samples = Samples::default();
        for _ in 0..rounds {
            let (mut upload, since) = (uploads::upload(quiet, "db"), jiff::Timestamp::now());
            upload["data"]["password"] = api::encode(since.to_string()).into();
            api.create(&upload).await;
            let delivery = measure::time_until(&release, since, 1, |request| {
                request.is_write()
                    && (&*request.resource, &request.namespace, &*request.name) == ("secrets", quiet, "db")
            });
            samples.push(delivery.await);
            api.wait_gone("Secret", quiet, "db-upload").await;
        }
        samples
    };
    for is_slow in [false, true] {
        measure::rest(&release).await;
        if is_slow {
            to_api.set(SLOW_API);
            to_vault.set(SLOW_SERVICE);
        }
        let (usual, edits, started) = (time_uploads().await, Cell::new(0), std::time::Instant::now());
        let once_noisy = async {
            // Long enough for every one of its resources to be waiting.
            tokio::time::sleep(Duration::from_secs(5)).await;
            time_uploads().await
        };
        let beside = tokio::select! {
            beside = once_noisy => beside,
            never = make_noise(world, &["RemoteSecret"], &edits) => match never {},
        };
        let (ratio, rate) =
            (beside.median() / usual.median(), f64::from(edits.get()) / started.elapsed().as_secs_f64());
        let measured = format_args!("{ratio:.2} times: {beside} s against {usual} s, at {rate:.0} edits a second");
        if is_slow {
            table.check("A quiet tenant's upload beside the noisy one", measured, "2 times", ratio <= 2.0);
        } else {
            // Without delays the edits compete for the control plane's cores, which the controller cannot help.
            table.report("A quiet tenant's upload beside the noisy one, with no delays", measured);
        }
    }
}
