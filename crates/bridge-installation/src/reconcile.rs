//! One pass: observe, plan, apply, report.

use common::{Key, Outcome, Problems};
use k8s_openapi::jiff::Timestamp;

use crate::context::Context;
use crate::{apply, observe, plan, report};

pub async fn reconcile(context: &Context, key: Key) -> Outcome {
    let (memory, mut problems) = (&mut *context.memory().await, Problems::default());
    let result = async {
        memory.observe(observe::observe(&context.process().client, context.reads(), &key).await?, Timestamp::now());
        apply::apply(context, memory, plan::plan(memory, Timestamp::now()), &mut problems).await
    }
    .await;
    problems.extend(result.err().into_iter().chain(plan::flaws(&memory.seen)));
    report::report(context, &memory.seen, problems).await
}
