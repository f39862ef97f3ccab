//! The fault sweep: each scenario runs once undisturbed, then once for every fault at every call,
//! and each time it has to end in the same state. The shipped binaries have no hooks for this: a
//! proxy stands between a controller and everything that it calls.

mod call;
mod fault;
mod injector;
mod inventory;
mod proxy;
mod renderings;
mod scenarios;
pub mod sweep;
mod table;
mod trial;

use futures::future::LocalBoxFuture;
use serde_json::Value;

pub use trial::Trial;

/// A story that a controller must bring to the same end whatever goes wrong on the way.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub controller: &'static str,
    pub name: &'static str,
    /// Plays the story, waiting for each effect. It returns what must be the same in every run beyond
    /// the objects' shapes, such as stored data or a count of installations.
    pub play: for<'a> fn(&'a Trial) -> LocalBoxFuture<'a, Value>,
    /// Whether it works across the cluster, so that its runs take turns on a control plane of their own.
    pub cluster_wide: bool,
    /// Whether it depends on the folder of one replica, so that no other can take over.
    pub one_replica: bool,
    /// Whether memory holds the only copy of something, so that a kill before it is saved must lose it.
    pub memory_only: bool,
    /// How the descriptions of the faults that it cannot survive begin. Each is a limit that the promises state.
    pub limits: &'static [&'static str],
}

impl Scenario {
    /// As in `Scenario::new("tls-storage", "renewal", |trial| Box::pin(renewal(trial)))`.
    pub fn new(
        controller: &'static str,
        name: &'static str,
        play: for<'a> fn(&'a Trial) -> LocalBoxFuture<'a, Value>,
    ) -> Self {
        Self { controller, name, play, cluster_wide: false, one_replica: false, memory_only: false, limits: &[] }
    }

    #[must_use]
    pub fn cluster_wide(self) -> Self {
        Self { cluster_wide: true, ..self }
    }

    #[must_use]
    pub fn one_replica(self) -> Self {
        Self { one_replica: true, ..self }
    }

    #[must_use]
    pub fn except(self, limits: &'static [&'static str]) -> Self {
        Self { limits, ..self }
    }

    #[must_use]
    pub fn memory_only(self) -> Self {
        Self { memory_only: true, ..self.one_replica() }
    }
}
