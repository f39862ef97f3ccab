//! What the quiet tenants do during the day, and what they see.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use http::Method;
use jiff::Timestamp;
use quintet_tests::{Api, Object, Value, World, api, json};
use tokio::time::sleep;

use super::stage::{ECR_REGISTRY, Stage, TOKENS, UPLOADED};
use crate::crowd::attempt;
use crate::namespaces::{self, PULL};
use crate::table::{Samples, Table};
use crate::uploads;

const LOOK: Duration = Duration::from_secs(1);
const BETWEEN_UPLOADS: Duration = Duration::from_secs(5);

/// An upload that the API server accepted. Each adds a key of its own.
struct Upload {
    namespace: String,
    key: String,
    /// Just before and just after it was created.
    created: [Instant; 2],
    gone: Option<Instant>,
}

#[derive(Default)]
pub struct Diary {
    /// When the snapshot was taken, when its restore began, and when that was over.
    pub restore: Cell<Option<[Instant; 3]>>,
    uploads: RefCell<Vec<Upload>>,
    looks: Cell<usize>,
    /// The Secrets that were seen without a good credential.
    lapsed: RefCell<BTreeSet<String>>,
}

async fn secrets(api: &Api, namespace: &str) -> Option<Value> {
    let reply = api.raw(Method::GET, &api::path("Secret", namespace, "")).timeout(LOOK * 30).send().await;
    reply.ok()?.error_for_status().ok()?.json().await.ok()
}

/// Gives the rule's source a new password again and again.
pub async fn keep_rotating(world: &World, interval: Duration) -> Infallible {
    loop {
        sleep(interval).await;
        attempt(&world.api, Method::PATCH, &api::path("Secret", &world.namespace, PULL), &namespaces::source(world))
            .await;
    }
}

impl Diary {
    pub async fn keep_uploading(&self, stage: &Stage<'_>) -> Infallible {
        let tenants = stage.quiet.iter().map(|namespace| Box::pin(self.upload_in_turn(&stage.world.api, namespace)));
        futures::future::select_all(tenants).await.0
    }

    async fn upload_in_turn(&self, api: &Api, namespace: &str) -> Infallible {
        loop {
            sleep(BETWEEN_UPLOADS).await;
            let (key, before) = (format!("k{:016x}", fastrand::u64(..)), Instant::now());
            let mut upload = uploads::upload(namespace, UPLOADED);
            (upload["metadata"]["name"], upload["data"]) = (key.as_str().into(), json!({&key: api::encode(&key)}));
            upload["metadata"]["annotations"]["appstudio.redhat.com/remotesecret-partial-update"] = "".into();
            if attempt(api, Method::POST, &api::path("Secret", namespace, ""), &upload).await != 201 {
                continue;
            }
            let (path, index) = (api::path("Secret", namespace, &key), self.uploads.borrow().len());
            let upload = Upload { namespace: namespace.to_owned(), key, created: [before, Instant::now()], gone: None };
            self.uploads.borrow_mut().push(upload);
            while attempt(api, Method::GET, &path, &Value::Null).await != 404 {
                sleep(LOOK).await;
            }
            self.uploads.borrow_mut()[index].gone = Some(Instant::now());
        }
    }

    /// Whether the restore may have erased an upload before the controller had taken it.
    fn is_erased(&self, upload: &Upload) -> bool {
        self.restore.get().is_some_and(|[taken, begun, over]| {
            upload.created[1] > taken && upload.created[0] < over && upload.gone.is_none_or(|gone| gone > begun)
        })
    }

    /// The uploads whose value is not in their tenant's Secret.
    pub async fn undelivered(&self, stage: &Stage<'_>) -> Vec<String> {
        let mut missing = Vec::new();
        for namespace in &stage.quiet {
            let secret = stage.world.api.get("Secret", namespace, UPLOADED).await.unwrap_or_default();
            let uploads = self.uploads.borrow();
            let due = uploads.iter().filter(|upload| upload.namespace == *namespace && !self.is_erased(upload));
            let lacking = due.filter(|upload| secret.value(&upload.key).as_ref() != Some(&upload.key));
            missing.extend(lacking.map(|upload| format!("{namespace}/{}", upload.key)));
        }
        missing
    }

    /// Asks the issuers about each quiet tenant's tokens, every second.
    pub async fn watch_credentials(&self, stage: &Stage<'_>) -> Infallible {
        loop {
            sleep(LOOK).await;
            for namespace in &stage.quiet {
                let Some(list) = secrets(&stage.world.api, namespace).await else { continue };
                let value = |name, key| list.items("/items").iter().find(|secret| secret.name() == name)?.value(key);
                let runner = |name| value(name, "runnertoken").and_then(|token| stage.github.valid(&token)).is_some();
                let config: Value =
                    serde_json::from_str(&value(PULL, ".dockerconfigjson").unwrap_or_default()).unwrap_or_default();
                let (password, tokens) = (&config["auths"][ECR_REGISTRY]["password"], stage.ecr.tokens());
                let pulls = tokens.iter().any(|token| *password == token.password && token.expires > Timestamp::now());
                for (name, is_good) in TOKENS.map(|name| (name, runner(name))).into_iter().chain([(PULL, pulls)]) {
                    self.looks.set(self.looks.get() + 1);
                    if !is_good && self.lapsed.borrow_mut().insert(format!("{namespace}/{name}")) {
                        eprintln!("    {namespace}/{name} has no good token");
                    }
                }
            }
        }
    }

    pub async fn report(&self, stage: &Stage<'_>, table: &mut Table) {
        let lost = self.undelivered(stage).await;
        let (lapsed, looks, uploads) = (self.lapsed.borrow(), self.looks.get(), self.uploads.borrow());
        let measured = format_args!("{} in {looks} looks", lapsed.len());
        table.check("Quiet tenants' credentials that expired", measured, "none", lapsed.is_empty() && looks > 0);
        let (due, mut times) = (uploads.iter().filter(|upload| !self.is_erased(upload)), Samples::default());
        let measured = format_args!("{} of {} {}", lost.len(), due.clone().count(), lost.join(" "));
        table.check("Their uploads that were lost", measured, "none", lost.is_empty() && !uploads.is_empty());
        due.filter_map(|upload| Some(upload.gone? - upload.created[0])).for_each(|time| times.push(time.as_secs_f64()));
        if !times.is_empty() {
            table.report("Seconds until one was taken", times);
        }
    }
}
