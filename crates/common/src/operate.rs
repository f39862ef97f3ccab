//! What joins a controller's watches, its Lease and its queue.

use std::convert::Infallible;
use std::fmt::Display;

use crate::args::LeaseArgs;
use crate::reads::Reads;
use crate::report::Reporter;
use crate::{Outcome, leader};

/// Runs `watches` for ever, and a `pass` for each job of the queue of `reads` while this replica leads.
/// Without a `lease` it always leads.
///
/// A standby takes no jobs, and remembers none. So `term`, which starts anew with each spell as the
/// leader and is dropped at its end, must first ask for a pass over everything. It may then do chores.
pub async fn operate<J: Clone + Ord + Display>(
    (reads, reporter): (&Reads<J>, &Reporter),
    lease: Option<&LeaseArgs>,
    watches: impl Future<Output = Infallible>,
    term: impl AsyncFn() -> Infallible,
    pass: impl AsyncFn(J) -> Outcome,
) -> Infallible {
    let (process, pass) = (reporter.process(), &pass);
    let recorded = |job: J| async move {
        reads.begin(&job);
        let outcome = pass(job.clone()).await;
        reads.end(&job);
        outcome
    };
    let work = async || {
        reads.reset(true);
        let _term = Term(reads, reporter);
        tokio::select! {
            biased;
            never = term() => never,
            never = reporter.remind() => never,
            never = reads.queue().run(&process.metrics, recorded) => never,
        }
    };
    reads.reset(lease.is_none());
    let leading = async {
        match lease {
            Some(lease) => leader::lead(process, lease, work).await,
            None => work().await,
        }
    };
    tokio::select! {
        never = leading => never,
        never = watches => never,
    }
}

/// Forgets what may go stale while another replica leads.
struct Term<'a, J: Clone + Ord + Display>(&'a Reads<J>, &'a Reporter);

impl<J: Clone + Ord + Display> Drop for Term<'_, J> {
    fn drop(&mut self) {
        self.0.reset(false);
        self.1.forget_all();
    }
}
