//! One pass: observe, plan, apply, report.

use common::{Key, Outcome, Problems};
use k8s_openapi::jiff::Timestamp;

use crate::context::Context;
use crate::{apply, observe, plan, report};

pub async fn reconcile(context: &Context, key: Key) -> Outcome {
    let (memory, mut problems) = (&mut *context.memory().await, Problems::default());
    let result = async {
        let (client, reads) = (&context.process().client, context.reads());
        memory.observe(observe::observe(client, reads, &key).await?, Timestamp::now());
        memory.enroll(match context.enrollment().filter(|_| memory.may_register()) {
            Some(enrollment) => Some(observe::enrollment(client, reads, &key, &enrollment).await),
            None => None,
        });
        apply::apply(context, memory, plan::plan(memory, Timestamp::now()), &mut problems).await
    }
    .await;
    problems.extend(result.err().into_iter().chain(plan::flaws(&memory.seen, context.args())));
    report::report(context, &memory.seen, problems).await
}
