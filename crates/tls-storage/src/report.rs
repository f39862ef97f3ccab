//! The only exit: what a pass found becomes the served certificate, metrics, log lines and Events.

use std::sync::Arc;

use common::report::Verdict;
use common::status::Finding;
use common::{Problem, Problems, event};
use futures::FutureExt;

use crate::apply::Applied;
use crate::cert;
use crate::context::{Context, Served};
use crate::memory::Memory;
use crate::observe::Observed;
use crate::state::Stored;

/// Offers the folder's pair to handshakes and probes. It is never withdrawn, only replaced.
pub fn offer(context: &Context, memory: &Memory) {
    let Some(pair) = memory.local.served() else { return };
    context.process().metrics.set_expiry(&context.key(), Some(cert::moment(pair.leaf.not_after)));
    let trust = String::from_utf8_lossy(&cert::to_pem(&pair.trust)).into_owned();
    context.serve(Served { key: Arc::new(pair.for_rustls()), trust });
}

/// The caller logs the foremost problem.
pub async fn report(
    context: &Context,
    memory: &Memory,
    observed: &Observed<'_>,
    done: Applied,
    problems: &mut Problems,
) {
    offer(context, memory);
    let (key, folder) =
        (&observed.key, |text: &str| format!("in folder {}, {text}", observed.settings.flags.dir.display()));
    let mut repairs = Vec::from_iter(done.tidied.map(|(reason, text)| (reason, folder(&text))));
    match observed.damage.as_ref().map(|damage| format!("in Secret {key}, {damage}")) {
        Some(fault) if done.saved.is_some() => {
            repairs.push(("SecretRepaired", format!("{fault}; a good certificate replaced it")));
        }
        fault => problems.extend(fault.map(|fault| Problem::await_edit("InvalidSecret", fault + "; correct it"))),
    }
    let damage = memory.local.damage.as_deref();
    problems.extend(damage.map(|damage| Problem::await_edit("InvalidFiles", folder(damage) + "; correct it")));

    let problem = problems.foremost();
    let expires = memory.local.held.as_ref().map(|held| cert::moment(held.pair.leaf.not_after));
    let verdict = Verdict::of_secret(problem, expires.filter(|_| context.served().borrow().is_some()));
    context.reporter().measure(key, &verdict);
    *context.problem() = problem.map(|problem| problem.message.clone());
    let others = problems.all().iter().filter(|other| Some(*other) != problem).map(Finding::from);
    let repairs = repairs.iter().map(|(reason, message)| Finding { holds: false, reason, message });
    for Finding { reason, message, .. } in others.chain(repairs.clone()) {
        tracing::warn!(object = %key, reason, "{message}");
    }
    if !matches!(observed.stored, Stored::Unknown) {
        let object = event::secret_reference(key, observed.secret.as_ref().and_then(|it| it.metadata.uid.clone()));
        for repair in repairs {
            event::publish(context.process(), object.clone(), repair).await;
        }
        let _ = memory.in_time(context.reporter().announce_secret(object, &verdict).map(Ok)).await;
    }
}
