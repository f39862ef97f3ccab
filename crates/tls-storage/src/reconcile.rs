//! One pass, and the two ways to repeat it. The program and the library both run this.

use std::convert::Infallible;
use std::time::Duration;

use common::{Fault, Key, Outcome, Problem, Problems};

use crate::context::Context;
use crate::plan::{self, Reason};
use crate::watches::{self, POLL};
use crate::{apply, cert, observe, report};

/// Timers stand still while a machine is suspended, and certificates do not.
const RECHECK: Duration = Duration::from_secs(3600);
/// How often `--once` starts over because another replica wrote first.
const ONCE_ATTEMPTS: u32 = 50;

pub async fn keep(context: &Context) -> Infallible {
    let term = async || {
        watches::wake_all(context);
        std::future::pending().await
    };
    let pass = async |job| reconcile(context, job).await;
    common::operate((context.reads(), context.reporter()), None, watches::follow(context), term, pass).await
}

pub async fn reconcile(context: &Context, job: Key) -> Outcome {
    pass(context).await.map_or_else(|wait| Ok(Some(wait)), |problems| problems.finish(context.reads().queue(), &job))
}

/// The error says for how long invalid files are left to settle. Nothing is done meanwhile.
async fn pass(context: &Context) -> Result<Problems, Duration> {
    let (memory, mut problems) = (&mut *context.memory().await, Problems::default());
    let settling = observe::folder(context, memory);
    if context.served().borrow().is_none() {
        report::offer(context, memory);
    }
    settling.map_or(Ok(()), Err)?;
    let observed = observe::observe(context, memory, &mut problems).await;
    let plan = plan::plan(&observed, cert::now());
    match apply::apply((context, memory), &observed, &plan.steps, &mut problems).await {
        Ok(applied) => {
            problems.extend(plan.problems);
            report::report(context, memory, &observed, applied, &mut problems).await;
        }
        Err(stale) => problems.add(stale),
    }
    problems.wake_in(plan.times.into_iter().map(cert::until).fold(RECHECK, Duration::min));
    Ok(problems)
}

/// Syncs once. An unreachable API server or a newer CA is no failure if the folder holds a valid pair:
/// neither is a reason to keep a server from starting.
pub async fn once(context: &Context) -> Result<(), Problem> {
    for _ in 0..ONCE_ATTEMPTS {
        let (pass, in_place) = (pass(context).await, context.memory().await.local.served().is_some());
        let is_bearable = |problem: &Problem| {
            let is_offline = matches!(Fault::of(problem), Some(Fault::ApiUnavailable | Fault::NoCluster));
            in_place && (is_offline || Reason::of(problem) == Some(Reason::NewerCa))
        };
        match pass {
            Err(settling) => tokio::time::sleep(settling.min(POLL)).await,
            Ok(problems) if problems.is_stale() => tokio::time::sleep(POLL.mul_f64(fastrand::f64() / 5.0)).await,
            Ok(problems) if in_place || !problems.all().is_empty() => {
                problems.foremost().inspect(|it| tracing::warn!(object = %context.key(), reason = it.reason, "{it}"));
                return problems.all().iter().find(|problem| !is_bearable(problem)).cloned().map_or(Ok(()), Err);
            }
            Ok(_) => break,
        }
    }
    let message = format!("Secret {} cannot be settled; see what keeps changing it or its namespace", context.key());
    Err(Problem::retry("Contested", message))
}
