//! Clients of other clusters.

use kube::{Client, Config};

use crate::{Problem, Process, guard};

/// A client of another cluster, under the local one's rules and with a bound on concurrency of its own.
pub fn remote(process: &Process, config: Config) -> Result<Client, Problem> {
    guard::remote(process.name, config, &process.metrics, &process.fence)
}
