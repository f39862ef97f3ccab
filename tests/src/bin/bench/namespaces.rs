//! One rule over many namespaces.

use std::cell::Cell;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use quintet_tests::audit::Request;
use quintet_tests::{Api, Controller, Object, Release, Value, World, api, json, narrow};

use crate::latency;
use crate::measure::{self, for_each};
use crate::table::{Race, Samples, Table};

/// The name of the rule, of its source and of each copy.
pub const PULL: &str = "pull";
/// The name of the bare client's Secrets.
const BARE: &str = "bare";
const RULES: usize = 50;

/// Gives the source a new password.
pub async fn rotate(world: &World) {
    world.api.apply(&source(world)).await;
}

/// The source, with a new password.
pub fn source(world: &World) -> Value {
    let config = json!({"auths": {"registry.example": {"username": "robot", "password": format!("{:032x}", fastrand::u128(..))}}});
    let mut source = api::secret(&world.namespace, PULL, &[(".dockerconfigjson", config.to_string())]);
    source["type"] = "kubernetes.io/dockerconfigjson".into();
    source
}

/// A rule for the namespaces that [`selected`] makes.
pub fn rule(world: &World, name: &str) -> Value {
    json!({"kind": "ImagePullSecret", "metadata": {"name": name}, "spec": {
        "registry": {"credentials": [{"namespace": world.namespace, "name": PULL}]},
        "target": {"secret": {"name": name}, "namespaces": {"labels": [{"matchLabels": {"bench": "yes"}}]}},
    }})
}

pub fn selected(name: &str) -> Value {
    json!({"kind": "Namespace", "metadata": {"name": name, "labels": {"bench": "yes"}}})
}

fn like(model: &Value, namespace: &str, name: &str) -> Value {
    let (labels, annotations) = (&model["metadata"]["labels"], &model["metadata"]["annotations"]);
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels, "annotations": annotations});
    json!({"kind": "Secret", "metadata": metadata, "type": model["type"], "data": model["data"]})
}

pub fn namespace(index: usize) -> String {
    format!("n{index:05}")
}

struct Bench<'a> {
    world: &'a World,
    release: Release,
    controller: Controller,
    bare: Api,
    count: usize,
    /// The controller's processor time for each copy in the last timing, in milliseconds.
    busy: Cell<f64>,
}

pub async fn run(world: &World, table: &mut Table, rounds: u8, at_scale: bool) {
    let mut bench = Bench::start(world, json!({})).await;

    let (mut rollouts, mut rotations, mut busy) = (Race::default(), Race::default(), Samples::default());
    // These take about a second, so their rounds vary most.
    for _ in 0..3 * u32::from(rounds) {
        let rollout = bench.roll_out().await;
        busy.push(bench.busy.get());
        let ours = [rollout, bench.rotation().await];
        let bare = bench.baseline().await;
        rollouts.push(ours[0], bare[0]);
        rotations.push(ours[1], bare[1]);
    }
    table.report("One rule to 1,000 namespaces", &rollouts);
    table.report("The controller's processor time per copy in that", format_args!("{busy} ms"));
    table.report("A rotation of it", &rotations);
    measure::restart(table, ("1,000 namespaces", Some(46)), &bench.release, &bench.controller, || 0).await;
    bench.count += latency::at_rest(world, table, (&bench.release, &bench.controller), busy.median()).await;
    if at_scale {
        bench.scale(table, &rollouts, busy.median(), rounds.min(3)).await;
    }
}

/// Many rules at once. The bare client goes before and after, since the cluster grows with each turn.
pub async fn many_rules(world: &World, table: &mut Table) {
    let names = (0..RULES).map(|index| format!("{PULL}-{index}")).chain([PULL.to_owned()]);
    let bench = Bench::start(world, json!({"secretNames": Value::from_iter(names)})).await;
    let (release, controller) = (&bench.release, &bench.controller);
    bench.roll_out().await;
    let model = bench.model().await;
    bench.remove_rule().await;
    let before = bench.many_bare(&model, "before").await;
    controller.start();
    controller.ready().await;
    measure::rest(release).await;

    let since = Timestamp::now();
    for_each(0..RULES, async |index| drop(world.api.create(&rule(world, &format!("{PULL}-{index}"))).await)).await;
    tokio::time::sleep(Duration::from_secs_f64(before)).await;
    let is_copy = |it: &Request| it.code == 201 && it.resource == "secrets" && it.namespace != world.system;
    let ours = measure::time_until(release, since, RULES * bench.count, is_copy).await;
    table.memory("Peak memory with 50 rules over 1,000 namespaces", measure::memory(controller, "VmHWM"), 64.0);
    measure::restart(table, ("those", None), release, controller, || 0).await;
    table.memory("Its peak memory", measure::memory(controller, "VmHWM"), 64.0);

    let bare = [before, bench.many_bare(&model, "after").await];
    let ratio = ours * 2.0 / (bare[0] + bare[1]);
    let measured = format_args!("{ratio:.2} times a bare client: {ours:.1} s against {bare:.1?} s");
    table.report("Their rollout", measured);
}

/// What the narrow mode's roles and policy add to a rollout, beside the wide mode's.
pub async fn by_name(world: &World, table: &mut Table, rounds: u8) {
    let mut bench = Bench::start(world, json!({})).await;
    let mut ratios = Samples::default();
    for _ in 0..rounds {
        let wide = bench.roll_out_with(narrow::wide_reach("pullsecret-merger")).await;
        ratios.push(bench.roll_out_with(json!({})).await / wide);
    }
    table.report("One rule to 1,000 namespaces with `secretNames`", format_args!("{ratios} times the wide mode"));
}

/// Lets the controller's account write the bare client's Secrets by name, as it may write its own.
async fn allow_bare_names(world: &World, release: &Release) {
    let many = ["before", "after"].into_iter().flat_map(|prefix| (0..RULES).map(move |at| format!("{prefix}-{at}")));
    let names = Value::from_iter([BARE.to_owned()].into_iter().chain(many));
    let verbs = ["create", "patch", "delete"];
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": names, "verbs": verbs}]);
    world.api.create(&json!({"kind": "ClusterRole", "metadata": {"name": BARE}, "rules": rules})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": BARE});
    let subjects = narrow::binding(release, "")["subjects"].take();
    let binding =
        json!({"kind": "ClusterRoleBinding", "metadata": {"name": BARE}, "roleRef": role, "subjects": subjects});
    world.api.create(&binding).await;
}

impl<'a> Bench<'a> {
    async fn start(world: &'a World, values: Value) -> Self {
        let release = measure::install(world, "pullsecret-merger", values).await;
        allow_bare_names(world, &release).await;
        let (controller, bare) = (world.replica(&release).await, measure::bare_client(world, &release).await);
        let mut bench = Bench { world, release, controller, bare, count: 0, busy: Cell::default() };
        rotate(world).await;
        bench.grow_to(1000).await;
        bench
    }

    async fn roll_out_with(&mut self, values: Value) -> f64 {
        self.remove_rule().await;
        self.controller.stop().await;
        self.release = measure::install(self.world, "pullsecret-merger", values).await;
        self.controller = self.world.replica(&self.release).await;
        self.controller.leading().await;
        // The first rollout opens the connections, and has the API server take in the new roles and policy.
        self.roll_out().await;
        self.roll_out().await
    }

    async fn grow_to(&mut self, count: usize) {
        let api = &self.world.api;
        for_each(self.count..count, async |index| drop(api.create(&selected(&namespace(index))).await)).await;
        self.count = count;
        // kube-controller-manager furnishes each namespace, which must not overlap a timing.
        for_each(count - 200..count, async |index| {
            api.wait("ServiceAccount", &namespace(index), "default", |_| true).await;
            api.wait("ConfigMap", &namespace(index), "kube-root-ca.crt", |_| true).await;
        })
        .await;
        measure::rest(&self.release).await;
    }

    async fn time_copies(&self, verb: &str, trigger: impl Future<Output = ()>) -> f64 {
        measure::collect_garbage(self.world).await;
        let (since, before) = (Timestamp::now(), measure::processor_time(&self.controller));
        trigger.await;
        // Reading the audit log meanwhile would take processor time that the baseline does not lose.
        tokio::time::sleep(Duration::from_millis(self.count as u64)).await;
        let is_copy =
            |request: &Request| request.effect() == verb && request.resource == "secrets" && request.name == PULL;
        let seconds = measure::time_until(&self.release, since, self.count, is_copy).await;
        measure::rest(&self.release).await;
        self.busy.set((measure::processor_time(&self.controller) - before) / self.count as f64);
        seconds
    }

    async fn remove_rule(&self) {
        let api = &self.world.api;
        if api.get("ImagePullSecret", "", PULL).await.is_some() {
            api.delete("ImagePullSecret", "", PULL).await;
            measure::patiently("the rule to go", async || {
                api.get("ImagePullSecret", "", PULL).await.is_none().then_some(())
            })
            .await;
        }
    }

    async fn roll_out(&self) -> f64 {
        self.remove_rule().await;
        // The baseline, too, starts on an API server at rest.
        measure::rest(&self.release).await;
        self.time_copies("create", async { drop(self.world.api.create(&rule(self.world, PULL)).await) }).await
    }

    async fn rotation(&self) -> f64 {
        self.time_copies("patch", rotate(self.world)).await
    }

    async fn model(&self) -> Value {
        measure::look_alike(self.world, &namespace(0), PULL).await
    }

    /// The time that a bare client takes to create as many copies as the many rules do.
    async fn many_bare(&self, model: &Value, prefix: &str) -> f64 {
        self.controller.stop().await;
        let started = Instant::now();
        for_each(0..RULES * self.count, async |index| {
            let name = format!("{prefix}-{}", index / self.count);
            self.bare.apply(&like(model, &namespace(index % self.count), &name)).await;
        })
        .await;
        started.elapsed().as_secs_f64()
    }

    /// The times that a bare client takes for the same creations and patches, with the controller stopped.
    /// A role that names its Secrets allows creation only by an apply.
    async fn baseline(&self) -> [f64; 2] {
        self.controller.stop().await;
        let copy = self.model().await;
        measure::collect_garbage(self.world).await;
        let started = Instant::now();
        let versions = for_each(0..self.count, async |index| {
            let secret = like(&copy, &namespace(index), BARE);
            self.bare.apply(&secret).await.text("/metadata/resourceVersion").to_owned()
        })
        .await;
        let created = started.elapsed().as_secs_f64();
        let data = json!({".dockerconfigjson": api::encode(copy.value(".dockerconfigjson").unwrap() + " ")});
        measure::collect_garbage(self.world).await;
        let started = Instant::now();
        for_each(0..self.count, async |index| {
            let patch = json!({"metadata": {"resourceVersion": versions[index]}, "data": data});
            self.bare.patch("Secret", &namespace(index), BARE, &patch).await;
        })
        .await;
        let times = [created, started.elapsed().as_secs_f64()];
        for_each(0..self.count, async |index| self.bare.delete("Secret", &namespace(index), BARE).await).await;
        self.controller.start();
        self.controller.ready().await;
        measure::rest(&self.release).await;
        times
    }

    /// The API server slows down in a larger cluster for any client, so the target is for the controller's own time.
    async fn scale(&mut self, table: &mut Table, at_1000: &Race, busy_at_1000: f64, rounds: u8) {
        self.remove_rule().await;
        self.grow_to(10_000).await;
        let (mut seconds, mut busy_growth) = (Samples::default(), Samples::default());
        for _ in 0..rounds {
            seconds.push(self.roll_out().await);
            busy_growth.push(self.busy.get() / busy_at_1000);
        }
        let measured = format_args!("{busy_growth} times that at 1,000");
        table.check("Processor time per copy at 10,000", measured, "1.3 times", busy_growth.median() <= 1.3);
        table.memory("Peak memory at 10,000 namespaces", measure::memory(&self.controller, "VmHWM"), 40.0);
        measure::restart(table, ("10,000 namespaces", None), &self.release, &self.controller, || 0).await;
        latency::under_load(self.world, table, (&self.release, &self.controller), rounds).await;

        let [bare, _] = self.baseline().await;
        let (growth, bare_growth) = (seconds.median() / at_1000.ours.median(), bare / at_1000.baseline.median());
        table.report("One rule to 10,000 namespaces", format_args!("{seconds} s, {growth:.1} times that for 1,000"));
        table.report("The bare client for those", format_args!("{bare:.1} s, {bare_growth:.1} times that for 1,000"));
    }
}
