//! What starts a pass: a watch on each named object, a look at the files every second, and timers.
//! The program and the library both run this.

use std::cell::Cell;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::queue::Queue;
use common::watch::{Change, Watch};
use common::{Key, Problem, Process, lock};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, select_all};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::core::PartialObjectMeta;
use rustls::sign::CertifiedKey;
use tokio::sync::{Notify, watch};

use crate::ca_source::Origin;
use crate::config::{Error, Settings};
use crate::name::{Name, Names};
use crate::pair::{FILES, Pair};
use crate::reconcile::Reconciler;
use crate::{cert, folder};

/// Files are polled: a watch would miss a mounted volume's swap of links.
const POLL: Duration = Duration::from_secs(1);
/// How often `--once` starts over because another replica wrote first.
const ONCE_ATTEMPTS: u32 = 50;

/// What is being served.
pub struct Served {
    pub key: Arc<CertifiedKey>,
    pub trust: String,
}

/// What the engine shares with the program around it.
pub struct Link {
    pub settings: Settings,
    pub served: watch::Sender<Option<Served>>,
    pub problem: Mutex<Option<Error>>,
    names: Mutex<Names>,
    names_changed: Notify,
}

impl Link {
    pub fn new(settings: Settings) -> Self {
        let names = Mutex::new(settings.issuing.as_ref().map(|issuing| issuing.names.clone()).unwrap_or_default());
        Self {
            settings,
            served: watch::Sender::new(None),
            problem: Mutex::default(),
            names,
            names_changed: Notify::new(),
        }
    }

    pub fn names(&self) -> Names {
        lock(&self.names).clone()
    }

    pub fn add_name(&self, text: &str) -> Result<(), String> {
        let limit = self.settings.issuing.as_ref().ok_or("only a CA can add a name; configure one")?.max_names;
        let (name, mut names) = (Name::parse(text)?, lock(&self.names));
        if !name.is_covered_by(&names) {
            if names.len() >= limit {
                return Err(format!("cannot add {name}: the limit of {limit} names is reached; raise max_sans"));
            }
            names.insert(name);
            self.names_changed.notify_one();
        }
        Ok(())
    }

    pub fn publish(&self, pair: &Pair) {
        let trust = String::from_utf8_lossy(&cert::to_pem(&pair.trust)).into_owned();
        self.served.send_replace(Some(Served { key: Arc::new(pair.for_rustls()), trust }));
    }

    pub fn set_problem(&self, problem: Option<&Problem>) {
        if !problem.is_some_and(Problem::is_stale) {
            *lock(&self.problem) = problem.map(|problem| Error::new(&problem.message));
        }
    }
}

/// Keeps the certificate for ever.
pub async fn run(process: &Process, link: &Link) -> Infallible {
    let reconciler = Reconciler::new(process, link);
    let (key, queue, files) = (reconciler.key.clone(), Queue::default(), Files::new(&link.settings));
    let reconciler = tokio::sync::Mutex::new(reconciler);
    let wake = || queue.add(key.clone());
    wake();
    let passes = queue.run(&process.metrics, |key| async {
        files.mark_seen();
        let report = reconciler.lock().await.pass().await;
        // Someone may undo what this pass wrote before the next look, which would then see no difference.
        if report.wrote_files {
            files.seen.set(None);
        }
        // A deadline must hold however far a failure has backed off.
        if let Some(wait) = report.next {
            queue.add_after(key, wait);
        }
        report.problems.into_iter().next().map_or(Ok(report.next), Err)
    });
    let polling = async {
        loop {
            let name_added = tokio::time::timeout(POLL, link.names_changed.notified()).await.is_ok();
            if name_added || files.have_changed() {
                wake();
            }
        }
    };
    let mut tasks = watches(process, &link.settings, &wake);
    tasks.extend([passes.boxed_local(), polling.boxed_local()]);
    select_all(tasks).await.0
}

/// Syncs once. An unreachable API server or a newer CA is no failure if the folder holds a valid pair:
/// neither is a reason to keep a server from starting.
pub async fn once(process: &Process, link: &Link) -> Result<(), Problem> {
    let mut reconciler = Reconciler::new(process, link);
    for _ in 0..ONCE_ATTEMPTS {
        let report = reconciler.pass().await;
        let is_bearable = |problem: &Problem| {
            reconciler.local.in_place && ["ApiUnavailable", "NoCluster", "NewerCa"].contains(&problem.reason)
        };
        match report.problems.first() {
            _ if report.is_settling => tokio::time::sleep(POLL).await,
            Some(problem) if problem.is_stale() => tokio::time::sleep(POLL.mul_f64(fastrand::f64() / 5.0)).await,
            Some(problem) => {
                tracing::warn!(object = %reconciler.key, reason = problem.reason, "{problem}");
                return report.problems.iter().find(|problem| !is_bearable(problem)).cloned().map_or(Ok(()), Err);
            }
            None if reconciler.local.in_place => return Ok(()),
            None => break,
        }
    }
    let message = format!("Secret {} cannot be settled; see what keeps changing it or its namespace", reconciler.key);
    Err(Problem::retry("Contested", message))
}

fn watches<'a>(process: &Process, settings: &Settings, wake: &'a dyn Fn()) -> Vec<LocalBoxFuture<'a, Infallible>> {
    let secret = |name| watch::<Secret>(process, &Key::new(&*process.namespace, name), wake);
    let mut watches = vec![secret(&settings.secret)];
    if let Some(Origin::Secret(name)) = settings.issuing.as_ref().map(|issuing| &issuing.origin) {
        watches.push(secret(name));
    }
    watches.extend(settings.webhooks.iter().map(|target| match (target.is_mutating, Key::new("", &target.name)) {
        (true, key) => watch::<MutatingWebhookConfiguration>(process, &key, wake),
        (false, key) => watch::<ValidatingWebhookConfiguration>(process, &key, wake),
    }));
    watches
}

/// A watch only says that something happened. Each pass reads the object itself.
fn watch<'a, K>(process: &Process, key: &Key, wake: &'a dyn Fn()) -> LocalBoxFuture<'a, Infallible>
where
    K: Resource<DynamicType = ()> + Clone + 'static,
{
    let watch = Watch::<PartialObjectMeta<K>>::named(process, key).optional();
    let run = watch.run(|change| {
        if !matches!(change, Change::ListStarted(_) | Change::Listed(_)) {
            wake();
        }
    });
    run.boxed_local()
}

/// Notices when the folder or the CA's files differ from what the last pass saw.
struct Files {
    paths: Vec<std::path::PathBuf>,
    hasher: RandomState,
    seen: Cell<Option<u64>>,
}

impl Files {
    fn new(settings: &Settings) -> Self {
        let mut paths: Vec<_> = FILES.iter().map(|name| settings.dir.join(name)).collect();
        if let Some(Origin::Files(ca)) = settings.issuing.as_ref().map(|issuing| &issuing.origin) {
            paths.extend_from_slice(ca);
        }
        Self { paths, hasher: RandomState::new(), seen: Cell::new(None) }
    }

    fn stamp(&self) -> Option<u64> {
        // Content alone would miss a file that a pass read while it was changed, and that was then put back.
        let version = |path| std::fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
        let files: Vec<_> = self.paths.iter().map(|path| (version(path), folder::read(path))).collect();
        Some(self.hasher.hash_one(files))
    }

    fn mark_seen(&self) {
        self.seen.set(self.stamp());
    }

    fn have_changed(&self) -> bool {
        self.seen.get() != self.stamp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn a_file_that_was_changed_and_put_back_counts_as_changed() {
        let dir = tempfile::tempdir().unwrap();
        let files = Files::new(&Config::new("web", dir.path()).check().unwrap());
        folder::replace(dir.path(), "tls.crt", b"same").unwrap();
        // An open file keeps its inode from being used again.
        let _first = std::fs::File::open(dir.path().join("tls.crt")).unwrap();
        files.mark_seen();
        assert!(!files.have_changed());
        folder::replace(dir.path(), "tls.crt", b"same").unwrap();
        assert!(files.have_changed());
    }

    #[test]
    fn a_program_adds_valid_names_up_to_the_limit_and_only_with_a_ca() {
        let mirror = Config::new("web", "/tls");
        assert!(Link::new(mirror.clone().check().unwrap()).add_name("a").unwrap_err().contains("only a CA"));
        let link = Link::new(mirror.ca_secret("ca").san("*.shop.svc").max_sans(2).check().unwrap());
        assert_eq!(["web.shop.svc", "A", "a."].map(|name| link.add_name(name)), [Ok(()), Ok(()), Ok(())]);
        assert!(link.add_name("b").unwrap_err().contains("limit of 2 names"));
        assert!(link.add_name("a:443").unwrap_err().contains("is not a DNS name"));
        assert_eq!(link.names(), crate::fixtures::names("*.shop.svc,a"));
    }
}
