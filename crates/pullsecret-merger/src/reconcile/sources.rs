//! Reading a rule's sources, all at once, and refusing those that it may not use.

use common::{Key, Problem, Remedy, secret};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;

use super::Run;
use crate::api::KIND;
use crate::controller::Controller;
use crate::plan::Holder;
use crate::rule::Rule;
use crate::source::{self, Source};
use crate::state::{self, Reading, Record, State, Verdict};

impl Controller {
    /// The new state, and a verdict for each source in the rule's order. `now` is the pass's start.
    pub(super) async fn read_sources(
        &self,
        run: &Run,
        rule: &Rule,
        old: Option<&State>,
        now: Timestamp,
    ) -> (State, Vec<Verdict>) {
        run.efforts.borrow_mut().retain(|source, _| rule.sources.contains(source));
        let settled = rule.sources.iter().map(async |source| {
            let record = old.and_then(|state| state.get(&source.to_string()));
            let reading = self.read_source(run, rule, source, record).await;
            state::settle(source, record.cloned(), reading, now, self.args.source_grace)
        });
        let (mut state, mut verdicts) = (State::new(), Vec::new());
        for (record, verdict) in join_all(settled).await {
            state.extend(record.map(|record| (verdict.source.to_string(), record)));
            verdicts.push(verdict);
        }
        (state, verdicts)
    }

    async fn read_source(&self, run: &Run, rule: &Rule, key: &Key, record: Option<&Record>) -> Reading {
        let refused =
            |cause: &str| Reading::Refused(Problem::await_edit("SourceNotAllowed", format!("Secret {key} {cause}")));
        if let Err(problem) = key.check() {
            return Reading::Refused(problem);
        }
        if !self.args.allows_source(key) {
            return refused("is outside every --source-namespace; move it, or allow its namespace");
        }
        let secret = match secret::get(&self.process.client, key).await {
            Ok(Some(secret)) => secret,
            Ok(None) => return Reading::Missing,
            Err(problem) => return Reading::Unreadable(problem.clone().with_remedy(unhurried(problem.remedy))),
        };
        if is_a_copy(&secret) {
            return refused("is a copy, which its namespace's users can edit; name that rule's sources instead");
        }
        match source::parse(&secret) {
            Ok(Source::Static(config)) => Reading::Good(config, None),
            Ok(Source::Ecr(login)) if login.keys.is_none() && key.namespace != *self.process.namespace => refused(
                "has no keys, and the controller lends its own AWS identity only to sources in its own namespace; \
                 add accessKeyID and secretKey, or move it there",
            ),
            Ok(Source::Ecr(login)) => self.exchange(run, rule, key, login, record).await,
            Err(cause) => Reading::Unusable(Problem::await_edit("InvalidSource", format!("Secret {key} {cause}"))),
        }
    }
}

/// A read has no precondition that could go stale, so a 409 from a proxy is a failure like any other.
fn unhurried(remedy: Remedy) -> Remedy {
    if remedy == Remedy::Reread { Remedy::Retry } else { remedy }
}

fn is_a_copy(secret: &Secret) -> bool {
    matches!(Holder::of(&secret.metadata), Some(Holder::Marked(owner)) if owner.kind == KIND)
}
