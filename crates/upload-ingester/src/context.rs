//! What all passes share. None of it is needed for safety: a restart begins with nothing.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use common::cache::Cache;
use common::queue::Queue;
use common::secret::{Fights, Outputs};
use common::{Key, Process};
use prometheus_client::metrics::gauge::Gauge;

use crate::api::RemoteSecret;
use crate::args::Args;
use crate::delivery::Rules;
use crate::index::Index;
use crate::inputs::Inputs;
use crate::store::Store;
use crate::upload::{Pending, Reports};

pub struct Context {
    pub process: Process,
    pub store: Store,
    pub rules: Rules,
    /// The text of `--ca-bundle`.
    pub ca_bundle: Option<String>,
    pub resync: Duration,
    pub delete_rejected_after: Option<Duration>,

    /// The RemoteSecrets that need a pass, including those that an upload has yet to create.
    pub queue: Queue<Key>,
    /// Every RemoteSecret, or `None` for one that cannot be decoded.
    pub resources: Cache<Option<RemoteSecret>>,
    pub uploads: Index<Pending>,
    /// How many of those there are.
    pub waiting: Gauge<u64, AtomicU64>,
    /// The RemoteSecret that each delivered Secret says it belongs to.
    pub delivered: Index<Key>,
    /// The ServiceAccounts whose permissions reach other namespaces.
    pub identities: Index<()>,
    pub inputs: Inputs,

    pub reports: Reports,
    pub outputs: Outputs,
    pub account_fights: Fights,
}

impl Context {
    pub async fn new(process: Process, args: &Args) -> anyhow::Result<Self> {
        let local_server = kube::Config::infer().await.ok().map(|config| config.cluster_url.to_string());
        let waiting = Gauge::default();
        process.metrics.register("uploads_waiting", "Uploads that are still in their namespaces", waiting.clone());
        Ok(Self {
            store: Store::open(&process, &args.store, &args.outbound).await?,
            rules: Rules {
                own_namespace: process.namespace.to_string(),
                watched: args.scope.watch_namespace.clone(),
                local_server: local_server.and_then(|url| url.parse().ok()),
                allowed: args.endpoints.allow_endpoint.clone(),
            },
            ca_bundle: common::http::ca_bundle(&args.outbound)?,
            resync: args.resync,
            delete_rejected_after: args.delete_rejected_after,
            queue: Queue::default(),
            resources: Cache::default(),
            uploads: Index::default(),
            waiting,
            delivered: Index::default(),
            identities: Index::default(),
            inputs: Inputs::default(),
            reports: Reports::new(&process),
            outputs: Outputs::default(),
            account_fights: Fights::default(),
            process,
        })
    }
}
