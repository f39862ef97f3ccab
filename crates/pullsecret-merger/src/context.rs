//! What the watches and the passes share. Everything runs on one thread; no borrow is held across an await.

use common::Process;
use common::ending::Endings;
use common::http::Http;
use common::queue::Queue;
use common::reads::Reads;
use common::report::Reporter;
use common::secret::Outputs;

use crate::api::{FINALIZER, Stored};
use crate::args::Args;
use crate::cluster::Cluster;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::memory::Memory;

pub struct Context {
    process: Process,
    args: Args,
    http: Http,
    reads: Reads<Job>,
    reporter: Reporter,
    endings: Endings<Stored>,
    cluster: Cluster,
    memory: Memory,
}

impl Context {
    pub fn new(process: Process, args: Args, ledger: Ledger) -> anyhow::Result<Self> {
        let (http, reporter) = (Http::new(&process, &args.outbound)?, Reporter::new(&process));
        let (reads, endings) = (Reads::new(Queue::by_tenant(Job::tenant)), Endings::new(&process, FINALIZER, true));
        let cluster = Cluster { ledger, limits: args.limits.clone(), ..Cluster::default() };
        Ok(Self { process, args, http, reads, reporter, endings, cluster, memory: Memory::default() })
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn args(&self) -> &Args {
        &self.args
    }

    pub fn http(&self) -> &Http {
        &self.http
    }

    pub fn reads(&self) -> &Reads<Job> {
        &self.reads
    }

    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn endings(&self) -> &Endings<Stored> {
        &self.endings
    }

    pub fn outputs(&self) -> Outputs {
        self.memory.outputs.borrow().clone()
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }
}
