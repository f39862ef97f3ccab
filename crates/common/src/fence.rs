//! What keeps a replica that does not hold the Lease from writing.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use crate::{Problem, Remedy, lock};

/// Whether this replica may act. A process that elects no leader always may.
#[derive(Clone, Default)]
pub struct Fence(pub(crate) Arc<Mutex<Option<Term>>>);

pub(crate) struct Term {
    pub lease: String,
    pub until: Option<Instant>,
}

impl Fence {
    /// Fails unless this replica may act now. Call it right before a change to an outside service;
    /// the Kubernetes and HTTP clients do so by themselves.
    pub fn check(&self) -> Result<(), Problem> {
        match &*lock(&self.0) {
            Some(term) if term.until.is_none_or(|until| until <= Instant::now()) => {
                Err(Problem::new("NotLeader", "this replica does not hold the Lease", Remedy::Reread))
            }
            _ => Ok(()),
        }
    }
}
