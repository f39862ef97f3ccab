//! Asking ECR when a token is due, without holding up the rule's other sources.
//!
//! A call runs beside the rule's passes, and asks for one when it ends. A pass waits for it only if
//! there is neither a live token nor a failure to go on with, which spares a new rule a second rollout.

use common::{Key, Problem, Remedy, retry};
use k8s_openapi::jiff::Timestamp;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Run;
use crate::controller::{Controller, Job};
use crate::docker::{Config, Entries, Entry};
use crate::ecr::{self, Login};
use crate::rule::Rule;
use crate::state::{Reading, Record, Token};

type Issued = Result<(Entry, Timestamp), Problem>;

/// The effort to get one source its next token. It keeps its own schedule, so that changes to
/// other sources do not hasten it.
#[derive(Default)]
pub struct Effort {
    request: String,
    call: Option<JoinHandle<Issued>>,
    failures: u32,
    retry_at: Option<Instant>,
    /// The last failure, which stands until a call succeeds.
    problem: Option<Problem>,
}

impl Effort {
    fn fail(&mut self, problem: Problem) {
        self.failures = self.failures.saturating_add(1);
        let asked = if let Remedy::RetryAfter(wait) = problem.remedy { wait } else { Default::default() };
        self.retry_at = Some(Instant::now() + retry::backoff(self.failures).max(asked));
        self.problem = Some(problem);
    }

    fn remedy(&self) -> Remedy {
        match (&self.call, self.retry_at) {
            (None, Some(at)) => Remedy::RetryIn(at.saturating_duration_since(Instant::now())),
            _ => Remedy::AwaitEdit,
        }
    }
}

fn good(entries: Entries, token: Token) -> Reading {
    Reading::Good(Config { entries, left_out: Vec::new() }, Some(token))
}

impl Controller {
    pub(super) async fn exchange(
        &self,
        run: &Run,
        rule: &Rule,
        key: &Key,
        login: Login,
        old: Option<&Record>,
    ) -> Reading {
        let (request, registry, now) = (login.digest(&rule.refresh), login.registry.clone(), Timestamp::now());
        let mut effort = run.efforts.borrow_mut().remove(key).unwrap_or_default();
        let live = old.and_then(|old| Some((&old.entries, old.token.as_ref().filter(|it| it.expires_at.0 > now)?)));
        if let Some((entries, token)) = live.filter(|(_, token)| token.serves(&request, now)) {
            return good(entries.clone(), token.clone());
        }
        if effort.request != request {
            effort = Effort { request: request.clone(), problem: effort.problem, ..Effort::default() };
        }
        if effort.call.is_none() && effort.retry_at.is_none_or(|at| at <= Instant::now()) {
            effort.call = Some(self.start_call(rule, key.clone(), login));
        }
        let meanwhile = match (&effort.problem, live) {
            (Some(problem), _) => Some(Reading::Unusable(problem.clone().with_remedy(effort.remedy()))),
            (None, live) => live.map(|(entries, token)| good(entries.clone(), token.clone())),
        };
        let finished = effort.call.as_ref().is_some_and(JoinHandle::is_finished);
        let reading = match meanwhile.filter(|_| !finished) {
            Some(reading) => reading,
            None => match result_of(effort.call.take()).await {
                Ok((entry, expires_at)) => {
                    tracing::info!(source = %key, %expires_at, "got an ECR token");
                    return good([(registry, entry)].into(), Token::new(request, Timestamp::now(), expires_at));
                }
                Err(problem) => {
                    effort.fail(problem.clone());
                    Reading::Unusable(problem.with_remedy(effort.remedy()))
                }
            },
        };
        run.efforts.borrow_mut().insert(key.clone(), effort);
        reading
    }

    fn start_call(&self, rule: &Rule, source: Key, login: Login) -> JoinHandle<Issued> {
        let (http, queue, job) = (self.http.clone(), self.queue.clone(), Job::Rule(rule.name().to_owned()));
        tokio::spawn(async move {
            let issued = Box::pin(ecr::issue(&http, &source, &login)).await;
            queue.add(job);
            issued
        })
    }
}

async fn result_of(call: Option<JoinHandle<Issued>>) -> Issued {
    let cut_short = || Problem::retry("Unavailable", "the call to ECR was cut short; it will be repeated");
    call.ok_or_else(cut_short)?.await.map_err(|_| cut_short())?
}
