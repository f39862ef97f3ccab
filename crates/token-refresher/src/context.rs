//! What all passes share: the clients, the mirrors and the memory.

use std::collections::BTreeMap;
use std::sync::Mutex;

use common::mirror::Mirror;
use common::queue::Queue;
use common::reads::Reads;
use common::report::Reporter;
use common::secret::Outputs;
use common::{Key, Process};

use crate::api::Managed;
use crate::issuer::Issuers;
use crate::memory::Memory;

/// What the watches know.
#[derive(Default)]
pub struct Mirrors {
    pub tokens: Mirror<Managed>,
    /// For each Secret that bears a ManagedToken's mark, that one's name. A pass reads it before it believes that.
    pub marked: Mirror<String>,
}

pub struct Context {
    process: Process,
    issuers: Issuers,
    outputs: Outputs,
    reads: Reads<Key>,
    reporter: Reporter,
    mirrors: Mirrors,
    memories: Mutex<BTreeMap<Key, Memory>>,
}

impl Context {
    pub fn new(process: Process, issuers: Issuers) -> Self {
        let (reads, reporter) = (Reads::new(Queue::default()), Reporter::new(&process));
        let (outputs, mirrors, memories) = Default::default();
        Self { process, issuers, outputs, reads, reporter, mirrors, memories }
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn issuers(&self) -> &Issuers {
        &self.issuers
    }

    pub fn outputs(&self) -> &Outputs {
        &self.outputs
    }

    pub fn reads(&self) -> &Reads<Key> {
        &self.reads
    }

    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn mirrors(&self) -> &Mirrors {
        &self.mirrors
    }

    pub fn memories(&self) -> &Mutex<BTreeMap<Key, Memory>> {
        &self.memories
    }

    /// Mirrors what the API server returned, so that the next pass need not wait for the watch.
    pub fn take_in(&self, live: Managed) -> Managed {
        let live = live.trimmed();
        self.mirrors.tokens.put(&live.metadata, live.clone());
        live
    }
}
