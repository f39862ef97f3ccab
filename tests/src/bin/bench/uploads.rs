//! Many uploads at once. The baseline replays, for each, what the controller did for one.

use std::sync::Arc;
use std::time::Instant;

use http::Method;
use jiff::Timestamp;
use quintet_tests::audit::Request;
use quintet_tests::services::relay::Call;
use quintet_tests::services::vault::Vault;
use quintet_tests::{Api, Controller, Object, Release, Value, World, api, json, pki};

use crate::measure::{self, for_each};
use crate::table::{Race, Samples, Table};

pub fn remote_secret(namespace: &str, name: &str) -> Value {
    let spec = json!({"secret": {"name": name}, "targets": [{"namespace": namespace}]});
    json!({"kind": "RemoteSecret", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub fn upload(namespace: &str, name: &str) -> Value {
    let mut upload = api::secret(namespace, &format!("{name}-upload"), &[("password", [b'x'; 64])]);
    upload["metadata"]["labels"] = json!({"appstudio.redhat.com/upload-secret": "remotesecret"});
    upload["metadata"]["annotations"] = json!({"appstudio.redhat.com/remotesecret-name": name});
    upload
}

/// Starts a Vault that lasts as long as `world`, and saves a login to it.
pub async fn start_vault(world: &World) -> Arc<Vault> {
    let policy = r#"path "spi/data/*" { capabilities = ["create", "read", "update", "delete"] }"#;
    let vault: Arc<Vault> = world.keep(Vault::start(&world.planted, policy).await);
    let login = [("role_id", vault.enable_approle(json!({})).await), ("secret_id", vault.new_secret_id().await)];
    world.api.apply(&api::secret(&world.system, "approle", &login)).await;
    vault
}

pub async fn install_on_vault(world: &World, url: &str) -> Release {
    let values = json!({"store": "vault", "vaultHost": url, "vaultApproleSecretName": "approle"});
    measure::install(world, "upload-ingester", values).await
}

pub async fn into_kubernetes(world: &World, table: &mut Table, rounds: u8) {
    let release = measure::install(world, "upload-ingester", json!({})).await;
    let bench = Bench::start(world, release, None).await;
    bench.upload_many("first", 1000).await;
    let peak = measure::memory(&bench.controller, "VmHWM");
    table.report("Peak memory with 1,000 RemoteSecrets", format_args!("{peak:.1} MiB"));
    measure::restart(table, ("1,000 RemoteSecrets", Some(2200)), &bench.release, &bench.controller, || 0).await;
    bench.controller.stop().await;
    bench.clear().await;
    bench.race(table, "the kubernetes store", 1000, rounds).await;
}

pub async fn into_vault(world: &World, table: &mut Table, rounds: u8) {
    let vault = start_vault(world).await;
    let bench = Bench::start(world, install_on_vault(world, &vault.url).await, Some(vault)).await;
    for count in [50, 500] {
        bench.race(table, "Vault", count, rounds).await;
    }
}

struct Bench<'a> {
    world: &'a World,
    release: Release,
    controller: Controller,
    vault: Option<Arc<Vault>>,
}

/// What one upload causes. With the kubernetes store only the writes count, and with Vault every call.
struct Model {
    /// The RemoteSecret whose calls were recorded.
    name: String,
    /// That RemoteSecret as it waited for its upload.
    waiting: Value,
    /// Each request to Kubernetes, with its body.
    requests: Vec<(Arc<Request>, String)>,
    vault_calls: Vec<Call>,
}

/// What many uploads at once took.
struct Cost {
    seconds: f64,
    /// The controller's, in milliseconds.
    processor_time: f64,
    requests: Vec<Arc<Request>>,
}

impl<'a> Bench<'a> {
    async fn start(world: &'a World, release: Release, vault: Option<Arc<Vault>>) -> Self {
        Self { world, controller: world.replica(&release).await, release, vault }
    }

    async fn race(&self, table: &mut Table, store: &str, count: usize, rounds: u8) {
        let model = self.record().await;
        let (mut race, mut busy) = (Race::default(), Samples::default());
        let mut requests = Vec::new();
        for round in 0..rounds {
            let cost = self.upload_many(&format!("ours-{count}-{round}"), count).await;
            busy.push(cost.processor_time / count as f64);
            requests = cost.requests;
            self.controller.stop().await;
            race.push(cost.seconds, self.baseline(&model, &format!("bare-{count}-{round}"), count).await);
            self.clear().await;
        }
        table.report(&format!("{count} first uploads into {store}, until delivered and reported"), race);
        table.report("The controller's processor time per upload", format_args!("{busy} ms"));
        let writes = requests.iter().filter(|request| request.is_write()).count();
        let [writes, reads] = [writes, requests.len() - writes].map(|all| all as f64 / count as f64);
        let measured = format_args!("{writes:.1} writes, {reads:.1} reads, {} to Vault", model.vault_calls.len());
        table.report("Requests per upload", measured);
    }

    async fn upload_many(&self, prefix: &str, count: usize) -> Cost {
        let (api, ns) = (&self.world.api, &self.world.namespace);
        for_each(0..count, async |index| api.create(&remote_secret(ns, &format!("{prefix}-{index}"))).await).await;
        measure::rest(&self.release).await;
        let (since, before) = (Timestamp::now(), measure::processor_time(&self.controller));
        for_each(0..count, async |index| api.create(&upload(ns, &format!("{prefix}-{index}"))).await).await;
        measure::rest(&self.release).await;
        let requests = measure::requests_since(&self.release, since);
        let delivered = requests.iter().filter(|it| it.code == 201 && it.resource == "secrets" && it.namespace == *ns);
        assert_eq!(delivered.count(), count);
        let last = requests.iter().rfind(|request| request.is_write()).unwrap();
        let seconds = last.at.duration_since(since).as_secs_f64();
        Cost { seconds, processor_time: measure::processor_time(&self.controller) - before, requests }
    }

    /// Removes every RemoteSecret, so that each round starts with none, and starts the stopped controller again.
    async fn clear(&self) {
        let (api, ns) = (&self.world.api, &self.world.namespace);
        let resources = api.list("RemoteSecret", ns).await;
        for_each(0..resources.len(), async |index| {
            api.patch("RemoteSecret", ns, resources[index].name(), &json!({"metadata": {"finalizers": null}})).await;
        })
        .await;
        api.delete("RemoteSecret", ns, "").await;
        self.controller.start();
        self.controller.ready().await;
    }

    fn vault_calls(&self) -> Vec<Call> {
        self.vault.iter().flat_map(|vault| vault.relay.calls("")).collect()
    }

    async fn record(&self) -> Model {
        let (api, ns) = (&self.world.api, &self.world.namespace);
        // The first upload also logs in and claims the store.
        self.upload_many(&format!("warm-up-{}", fastrand::u32(..)), 1).await;
        let name = format!("model-{}", fastrand::u32(..));
        api.create(&remote_secret(ns, &name)).await;
        measure::rest(&self.release).await;
        let waiting = api.get("RemoteSecret", ns, &name).await.unwrap();
        let (since, earlier_calls) = (Timestamp::now(), self.vault_calls().len());
        api.create(&upload(ns, &name)).await;
        api.wait_ready("RemoteSecret", ns, &name).await;
        measure::rest(&self.release).await;
        let mut requests = Vec::new();
        for request in measure::requests_since(&self.release, since) {
            eprintln!("    {request}");
            let mut body = request.body.clone();
            // The audit log leaves out the bodies of Secrets.
            if request.resource == "secrets" && request.code == 201 {
                body = api.get("Secret", &request.namespace, &request.name).await.unwrap();
                let old = body["metadata"].take();
                body["metadata"] =
                    json!({"name": format!("{name}-copy"), "labels": old["labels"], "annotations": old["annotations"]});
            }
            let is_counted =
                if self.vault.is_some() { request.verb != "watch" } else { request.is_write() && request.code < 300 };
            if is_counted {
                requests.push((request, body.to_string()));
            }
        }
        Model { name, waiting, requests, vault_calls: self.vault_calls().split_off(earlier_calls) }
    }

    async fn baseline(&self, model: &Model, prefix: &str, count: usize) -> f64 {
        let (api, ns) = (&self.world.api, &self.world.namespace);
        let bare = measure::bare_client(self.world, &self.release).await;
        let http = pki::client("");
        let name = |index| format!("{prefix}-{index}");
        let created = for_each(0..count, async |index| {
            api.create(&remote_secret(ns, &name(index))).await;
            model.make_waiting(&bare, ns, &name(index)).await
        })
        .await;
        let started = Instant::now();
        for_each(0..count, async |index| {
            api.create(&upload(ns, &name(index))).await;
            if let Some(vault) = &self.vault {
                model.replay_in_vault(&http, &vault.url, &name(index)).await;
            }
            model.replay_in_kubernetes(&bare, &created[index]).await;
        })
        .await;
        started.elapsed().as_secs_f64()
    }
}

impl Model {
    /// Gives a new RemoteSecret the finalizers and the status that the controller's own have before an upload.
    async fn make_waiting(&self, bare: &Api, namespace: &str, name: &str) -> Value {
        let finalizers = json!({"metadata": {"finalizers": self.waiting["metadata"]["finalizers"]}});
        bare.patch("RemoteSecret", namespace, name, &finalizers).await;
        let path = api::path("RemoteSecret", namespace, name) + "/status";
        let status = json!({"status": self.waiting["status"]});
        bare.try_send(Method::PATCH, &path, "merge-patch+json", &status).await.unwrap()
    }

    async fn replay_in_vault(&self, http: &reqwest::Client, url: &str, name: &str) {
        for call in &self.vault_calls {
            let path = call.uri.to_string().replace(&self.name, name);
            let request = http.request(call.method.clone(), format!("{url}{path}"));
            let request = request.header("x-vault-token", call.header("x-vault-token")).body(call.body.clone());
            let reply = request.send().await.unwrap();
            assert!(reply.status().is_success() || call.method == Method::GET, "{path}: {}", reply.status());
            reply.bytes().await.unwrap();
        }
    }

    async fn replay_in_kubernetes(&self, bare: &Api, resource: &Value) {
        let name = resource.name();
        let mut version = resource.text("/metadata/resourceVersion").to_owned();
        for (request, body) in &self.requests {
            let mut body: Value = serde_json::from_str(&body.replace(&self.name, name)).unwrap();
            let changes_resource = request.verb == "patch" && request.resource.starts_with("remotesecrets");
            let (method, format) = match request.verb.as_str() {
                "get" => (Method::GET, ""),
                "create" => (Method::POST, "json"),
                "delete" => (Method::DELETE, "json"),
                "patch" if changes_resource && body.is_array() => {
                    body[0]["value"] = version.as_str().into();
                    (Method::PATCH, "json-patch+json")
                }
                "patch" if changes_resource => {
                    body["metadata"]["resourceVersion"] = version.as_str().into();
                    (Method::PATCH, "merge-patch+json")
                }
                _ => panic!("the baseline cannot replay {request}"),
            };
            let reply = bare.try_send(method, &request.uri.replace(&self.name, name), format, &body).await;
            assert!(reply.is_ok() || request.code >= 300, "{reply:?}");
            if changes_resource && let Ok(saved) = reply {
                saved.text("/metadata/resourceVersion").clone_into(&mut version);
            }
        }
    }
}
