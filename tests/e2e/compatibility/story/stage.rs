//! Where a case plays: its namespaces, its folder, its clock, and the programs of either version.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use quintet_tests::cluster::Cluster;
use quintet_tests::pod::Pod;
use quintet_tests::{Controller, Launch, Object, Value, World, api, daemon, json, release, tools, until};

/// The label of a Secret that belongs to one run, and so is not recorded.
pub const UNRECORDED: &str = "unrecorded";

/// One helm release, of the same values in both versions.
pub struct Installation {
    name: &'static str,
    values: Value,
    adjust: Box<dyn Fn(Launch) -> Launch>,
}

impl Installation {
    pub fn new(name: &'static str, values: Value) -> Self {
        Self { name, values, adjust: Box::new(|launch| launch) }
    }

    /// Changes how its replica starts, for what no chart value states.
    pub fn adjusted(self, adjust: impl Fn(Launch) -> Launch + 'static) -> Self {
        Self { adjust: Box::new(adjust), ..self }
    }
}

/// A [`World`], which it dereferences to, with the same names in every run.
pub struct Stage {
    world: World,
    controller: &'static str,
    /// A disk that outlasts the upgrade, and is recorded.
    pub folder: PathBuf,
    shift: Cell<i64>,
    runs_release: Cell<bool>,
    replicas: RefCell<Vec<Controller>>,
}

impl Deref for Stage {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// The release's `programs` or `source`, where `cargo xtask upgrade` has put them.
pub fn released(part: &str) -> PathBuf {
    Path::new(&std::env::var_os("QUINTET_RELEASED").expect("run this with `cargo xtask upgrade`")).join(part)
}

impl Stage {
    /// The controllers' clock starts at `now`, if that is given.
    pub async fn new(cluster: Arc<Cluster>, controller: &'static str, now: Option<Timestamp>) -> Self {
        let world = World::named(cluster, true, controller, &format!("{controller}-system")).await;
        let shift = now.map_or(0, |now| now.as_second() - Timestamp::now().as_second()).into();
        let (runs_release, replicas) = Default::default();
        Self { world, controller, folder: daemon::scratch("disk"), shift, runs_release, replicas }
    }

    /// How many seconds the controllers' clock is ahead of this machine's.
    pub fn shift(&self) -> i64 {
        self.shift.get()
    }

    /// The time on the controllers' clock.
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + SignedDuration::from_secs(self.shift())
    }

    /// Whether the release's charts and programs are the ones in use.
    pub fn runs_release(&self) -> bool {
        self.runs_release.get()
    }

    /// The namespace that [`World::new_namespace`] makes for `suffix`.
    pub fn space(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.namespace)
    }

    /// Creates a Secret that holds a login to this run's cluster or services.
    pub async fn provide(&self, namespace: &str, name: &str, key: &str, value: &str) {
        let mut secret = api::secret(namespace, name, &[(key, value)]);
        secret["metadata"]["labels"] = json!({UNRECORDED: "true"});
        self.api.create(&secret).await;
    }

    /// Changes the refresh annotation of an object.
    pub async fn refresh(&self, kind: &str, namespace: &str, name: &str) {
        let patch = json!({"metadata": {"annotations": {"quintet.dev/refresh": "after the upgrade"}}});
        self.api.patch(kind, namespace, name, &patch).await;
    }

    /// Installs the release's charts.
    pub async fn install_release(&self, installations: &[Installation]) {
        self.runs_release.set(true);
        let chart = released("source").join("deploy/charts").join(self.controller);
        for Installation { name, values, .. } in installations {
            let file = daemon::scratch("values").join("values.json");
            std::fs::write(&file, values.to_string()).unwrap();
            let (chart, file) = (chart.to_str().unwrap(), file.to_str().unwrap());
            let flags = ["--namespace", &self.system, "--values", file, "--disable-openapi-validation", "-o=json"];
            let printed = self.cluster.helm(&[&["install", name, chart][..], &flags].concat()).await.unwrap();
            let manifest = api::documents(serde_json::from_str::<Value>(&printed).unwrap().text("/manifest"));
            for crd in manifest.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
                let kind = crd.text("/spec/names/kind");
                until("the CRD to be served", async || self.api.get(kind, "", "").await.is_some()).await;
            }
            let user = release::user(&self.system, self.pod(name).await.account());
            release::wait_for_roles(&self.api, &user, &manifest).await;
        }
    }

    /// Installs today's charts, or upgrades to them, with more flags for helm.
    pub async fn install_todays(&self, installations: &[Installation], flags: &[&str]) {
        self.runs_release.set(false);
        for Installation { name, values, .. } in installations {
            let result = self.try_install(self.controller, name, values.clone(), flags).await;
            result.unwrap_or_else(|printed| panic!("helm failed for {name}: {printed}"));
        }
    }

    async fn pod(&self, installation: &str) -> Pod {
        let is_its = |it: &Value| it["metadata"]["labels"]["app.kubernetes.io/instance"] == installation;
        let deployment = self.api.list("Deployment", &self.system).await.into_iter().find(is_its).unwrap();
        Pod::new(&self.system, &deployment["spec"]["template"]["spec"], "/containers/0")
    }

    /// Rolls out the installed version as a Deployment does: the old replicas stop once the new are ready.
    pub async fn start(&self, installations: &[Installation]) {
        let old = self.replicas.take();
        for Installation { name, adjust, .. } in installations {
            let mut launch = adjust(release::launch(&self.cluster, self.controller, self.pod(name).await).await);
            if self.runs_release() {
                launch.program = released("programs").join(self.controller);
            }
            self.add_replica(launch);
        }
        self.wait_ready().await;
        for replica in old {
            replica.stop().await;
        }
    }

    /// Stops the replicas, and starts them again that much later by their clock.
    pub async fn travel(&self, time: SignedDuration) {
        let old = self.replicas.take();
        for replica in &old {
            replica.stop().await;
        }
        self.shift.set(self.shift() + time.as_secs());
        old.iter().for_each(|replica| self.add_replica(replica.launch().clone()));
        self.wait_ready().await;
    }

    fn add_replica(&self, launch: Launch) {
        static CLOCK: LazyLock<String> = LazyLock::new(|| {
            let library = daemon::scratch("clock").join("clock.so");
            let source = quintet_tests::root().join("tests/e2e/compatibility/story/clock.c");
            tools::run(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source));
            library.display().to_string()
        });
        let launch = match self.shift() {
            0 => launch,
            shift => launch.env("LD_PRELOAD", &*CLOCK).env("CLOCK_SHIFT", shift.to_string()),
        };
        self.replicas.borrow_mut().push(self.spawn(launch));
    }

    pub fn replicas(&self) -> Vec<Controller> {
        self.replicas.borrow().clone()
    }

    async fn wait_ready(&self) {
        for replica in self.replicas() {
            replica.ready().await;
        }
    }

    /// Waits until every replica has been at work, and has stopped.
    pub async fn rest(&self) {
        futures::future::join_all(self.replicas().iter().map(async |replica| {
            until("a first pass", async || replica.metric("quintet_reconciles_total").await.is_some()).await;
            replica.idle(Duration::from_secs(1)).await;
        }))
        .await;
        self.settle().await;
    }

    /// What the replicas serve as metrics.
    pub async fn metrics(&self) -> String {
        futures::future::join_all(self.replicas().iter().map(Controller::metrics)).await.concat()
    }
}
