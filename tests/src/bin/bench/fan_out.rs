//! One value for many namespaces, which are listed or selected, and reached by grants.

use std::time::Instant;

use jiff::Timestamp;
use quintet_tests::{Api, Controller, Release, Value, World, api, json, narrow};

use crate::measure::{self, for_each};
use crate::table::{Race, Table};
use crate::uploads;

const SIZES: [usize; 2] = [50, 500];
/// The label of the target namespaces.
const LABEL: &str = "preview-of";
/// The ServiceAccount that has the grants, and the name of its role.
const DELIVERER: &str = "deliverer";
/// The name of the bare client's Secrets.
const BARE: &str = "bare";

struct Bench<'a> {
    world: &'a World,
    release: Release,
    controller: Controller,
    bare: Api,
    /// How many target namespaces there are.
    count: usize,
}

pub async fn run(world: &World, table: &mut Table, rounds: u8) {
    let mut bench = Bench::start(world).await;
    for count in SIZES {
        bench.grow_to(count).await;
        let listed = Value::from_iter((0..count).map(|index| json!({"namespace": namespace(index)})));
        let selected = json!([{"namespaceSelector": {"matchLabels": {LABEL: "shop"}}}]);
        for (name, targets) in [("listed", listed), ("selected", selected)] {
            bench.measure(table, name, targets, rounds).await;
        }
    }
}

fn namespace(index: usize) -> String {
    format!("preview-{index}")
}

fn new_password() -> String {
    api::encode(format!("{:032x}", fastrand::u128(..)))
}

impl<'a> Bench<'a> {
    async fn start(world: &'a World) -> Self {
        let release = measure::install(world, "upload-ingester", json!({"allowSelectorLabels": [LABEL]})).await;
        let labels = json!({"appstudio.redhat.com/remotesecret-auth-sa": "true"});
        let account = json!({"namespace": world.namespace, "name": DELIVERER, "labels": labels});
        world.api.create(&json!({"kind": "ServiceAccount", "metadata": account})).await;
        let verbs = ["get", "create", "update", "delete"];
        let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": verbs}]);
        world.api.create(&json!({"kind": "ClusterRole", "metadata": {"name": DELIVERER}, "rules": rules})).await;
        let controller = world.replica(&release).await;
        let bare = measure::bare_client(world, &release).await;
        Self { world, release, controller, bare, count: 0 }
    }

    async fn grow_to(&mut self, count: usize) {
        let api = &self.world.api;
        for_each(self.count..count, async |index| {
            let name = namespace(index);
            api.create(&json!({"kind": "Namespace", "metadata": {"name": name, "labels": {LABEL: "shop"}}})).await;
            api.create(&narrow::binding(&self.release, &name)).await;
            let grant = json!({
                "kind": "RoleBinding", "metadata": {"namespace": name, "name": DELIVERER},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": DELIVERER},
                "subjects": [{"kind": "ServiceAccount", "namespace": self.world.namespace, "name": DELIVERER}],
            });
            api.create(&grant).await;
            api.create(&api::secret(&name, BARE, &[("password", "first")])).await;
            // kube-controller-manager furnishes each namespace, which must not overlap a timing.
            api.wait("ConfigMap", &name, "kube-root-ca.crt", |_| true).await;
        })
        .await;
        self.count = count;
        measure::rest(&self.release).await;
    }

    /// Measures the RemoteSecret `name`, and deletes it.
    async fn measure(&self, table: &mut Table, name: &str, targets: Value, rounds: u8) {
        let (api, home) = (&self.world.api, &self.world.namespace);
        let mut resource = uploads::remote_secret(home, name);
        resource["spec"]["targets"] = targets;
        api.create(&resource).await;
        let (first, _) = self.upload(name).await;
        let what = format!("One value to {} namespaces, {name}", self.count);
        table.report(&format!("{what}: the first delivery"), format_args!("{first:.2} s"));

        self.mark_bare_secrets(name).await;
        let (mut race, mut race_with_reviews) = (Race::default(), Race::default());
        let mut most_requests = 0;
        for _ in 0..rounds {
            let (seconds, requests) = self.upload(name).await;
            most_requests = most_requests.max(requests);
            let [writes_alone, with_reviews] = self.baselines().await;
            race.push(seconds, writes_alone);
            race_with_reviews.push(seconds, with_reviews);
        }
        table.report("A rotation of it", race);
        table.report("The same, if the bare client has each grant reviewed too", race_with_reviews);
        // With few namespaces, the upload's own requests are a large part.
        if self.count == SIZES[1] {
            let each = most_requests as f64 / self.count as f64;
            table.check("Its requests for each namespace", format_args!("{each:.2}"), "2.2", each <= 2.2);
        }

        let since = Timestamp::now();
        api.patch("Secret", &namespace(0), name, &json!({"data": {"password": new_password()}})).await;
        measure::time_until(&self.release, since, 1, |request| request.is_write() && request.name == name).await;
        let requests = self.requests_until_rest(since).await;
        table.check("The requests for repairing one copy", requests, "15", requests <= 15);

        api.delete("RemoteSecret", home, name).await;
        api.wait_gone("RemoteSecret", home, name).await;
    }

    /// Uploads a new value. Returns the seconds until every namespace has it, and the requests that it caused.
    async fn upload(&self, name: &str) -> (f64, usize) {
        measure::rest(&self.release).await;
        measure::collect_garbage(self.world).await;
        let mut upload = uploads::upload(&self.world.namespace, name);
        upload["data"]["password"] = new_password().into();
        let since = Timestamp::now();
        self.world.api.create(&upload).await;
        let seconds = measure::time_until(&self.release, since, self.count, |request| {
            request.is_write() && request.resource == "secrets" && request.name == name
        });
        (seconds.await, self.requests_until_rest(since).await)
    }

    async fn requests_until_rest(&self, since: Timestamp) -> usize {
        measure::rest(&self.release).await;
        measure::requests_since(&self.release, since).iter().filter(|request| request.verb != "watch").count()
    }

    /// Gives the bare client's Secrets as much metadata as the delivered Secret `name` has.
    async fn mark_bare_secrets(&self, name: &str) {
        let model = measure::look_alike(self.world, &namespace(0), name).await;
        let (labels, annotations) = (&model["metadata"]["labels"], &model["metadata"]["annotations"]);
        let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        for_each(0..self.count, async |index| self.bare.patch("Secret", &namespace(index), BARE, &patch).await).await;
    }

    /// Asks whether the deliverer may update the bare client's Secret, as the controller asks about its own.
    async fn review_grant(&self, namespace: &str) {
        let home = &self.world.namespace;
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{home}:{DELIVERER}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{home}"), "system:authenticated"],
            "resourceAttributes": {"namespace": namespace, "verb": "update", "resource": "secrets", "name": BARE},
        }});
        let path = format!("/apis/authorization.k8s.io/v1/namespaces/{namespace}/localsubjectaccessreviews");
        let answer = self.bare.try_send(http::Method::POST, &path, "json", &review).await.unwrap();
        assert_eq!(answer["status"]["allowed"], true);
    }

    /// The seconds that a bare client takes to patch a Secret in each namespace, with the controller stopped:
    /// with no other request, and with a review before each patch.
    async fn baselines(&self) -> [f64; 2] {
        self.controller.stop().await;
        let time = async |has_reviews: bool| {
            let patch = json!({"data": {"password": new_password()}});
            measure::collect_garbage(self.world).await;
            let started = Instant::now();
            for_each(0..self.count, async |index| {
                if has_reviews {
                    self.review_grant(&namespace(index)).await;
                }
                self.bare.patch("Secret", &namespace(index), BARE, &patch).await
            })
            .await;
            started.elapsed().as_secs_f64()
        };
        let seconds = [time(false).await, time(true).await];
        self.controller.start();
        self.controller.ready().await;
        measure::rest(&self.release).await;
        seconds
    }
}
