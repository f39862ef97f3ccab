//! Carrying out a plan. The first failure ends it, and leaves the Secret as it is.

use common::ending::Ending;
use common::secret::{self, Written};
use common::{Key, Problem, finalizer};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;

use crate::api::{FINALIZER, Managed};
use crate::context::Context;
use crate::memory::Memory;
use crate::observe::Observed;
use crate::order::Order;
use crate::output::Token;
use crate::plan::Step;
use crate::schedule::{self, Millis};

/// How far a pass has come.
pub struct Progress {
    pub memory: Memory,
    /// The ManagedToken, if the pass has changed it.
    pub changed: Option<Managed>,
    /// When the token in the Secret expires. Until that is read, what the status says.
    pub expires: Option<Millis>,
    /// When the token that belongs there is due. `None` if it or its namespace is on the way out.
    pub refresh_at: Option<Millis>,
}

/// Carries out `steps`, and notes in `progress` what became of them.
pub async fn apply(
    context: &Context,
    observed: &Observed<'_>,
    steps: Vec<Step<'_>>,
    progress: &mut Progress,
) -> Result<(), Problem> {
    let (client, mut pass) = (&context.process().client, Pass { context, observed, progress });
    for step in steps {
        tracing::debug!(object = %observed.owner.key, %step);
        match step {
            Step::Hold => {
                let held = finalizer::add(client, observed.object, &[FINALIZER]).await?;
                pass.progress.changed = held.map(|live| context.take_in(live));
            }
            Step::Refuse(problem) => return Err(problem),
            Step::Write { order, token, is_repair } => pass.place(order, &token, is_repair).await?,
            Step::Issue { order, is_repair, fallback, .. } => match pass.issue(order, is_repair).await {
                Ok(token) => pass.place(order, &token, is_repair).await?,
                Err(problem) => {
                    // The rest of the Secret is still kept right, but the issuer's problem is the one to report.
                    if let Some(token) = fallback {
                        let _ = pass.write(order, &token).await;
                    }
                    return Err(problem);
                }
            },
            // A namespace that is on its way out took no successor.
            Step::Release(..) if pass.progress.refresh_at.is_none() && observed.ending.is_none() => {}
            Step::Release(key, secret, ending) => pass.release(key, secret, ending).await?,
            Step::LetGo => drop(finalizer::remove(client, observed.object, &[FINALIZER]).await?),
        }
    }
    Ok(())
}

struct Pass<'a> {
    context: &'a Context,
    observed: &'a Observed<'a>,
    progress: &'a mut Progress,
}

impl Pass<'_> {
    async fn issue(&mut self, order: &Order<'_>, is_repair: bool) -> Result<Token, Problem> {
        let (object, Progress { memory, expires, .. }) = (&self.observed.owner.key, &mut *self.progress);
        if is_repair {
            self.context.outputs().fights.check("Secret", &order.spec.output(object))?;
        }
        memory.calls.check(Timestamp::now())?;
        let issued = self.context.issuers().issue(&*order.issuer, &order.credential, &mut memory.learned).await;
        let (value, life) =
            issued.map_err(|problem| memory.calls.fail(problem, schedule::left(*expires), Timestamp::now()))?;
        tracing::debug!(%object, expires_at = %schedule::timestamp(life.expires), "issued a token");
        let token = Token::new(value, life, &order.inputs);
        memory.unsaved = Some(Box::new(token.clone()));
        Ok(token)
    }

    /// Writes a token that will do until its refresh, which a failure to write it must not delay.
    async fn place(&mut self, order: &Order<'_>, token: &Token, is_repair: bool) -> Result<(), Problem> {
        self.progress.refresh_at = Some(token.known(&order.inputs, order.refresh_before).refresh_at);
        if !self.write(order, token).await? {
            self.progress.refresh_at = None;
        } else if is_repair {
            self.context.outputs().fights.repaired(&order.spec.output(&self.observed.owner.key));
        }
        Ok(())
    }

    /// Makes the Secret hold `token`. Returns false if its namespace is being deleted.
    async fn write(&mut self, order: &Order<'_>, token: &Token) -> Result<bool, Problem> {
        let (Observed { owner, output, .. }, memory) = (self.observed, &mut self.progress.memory);
        let wanted = token.wanted(owner, order.spec);
        if !memory.written.contains(&wanted.key.name) {
            memory.written.push(wanted.key.name.clone());
        }
        match self.context.outputs().ensure(&self.context.process().client, &wanted, output.as_ref()).await? {
            Written::NamespaceTerminating => return Ok(false),
            Written::Saved(secret) => self.context.reads().saw::<Secret>(&owner.key, &secret.metadata),
            Written::Unchanged | Written::Deleted => {}
        }
        (memory.placed, memory.unsaved, self.progress.expires) = (Some(token.life), None, Some(token.life.expires));
        Ok(true)
    }

    async fn release(&mut self, key: &Key, secret: Option<&Secret>, ending: Ending) -> Result<(), Problem> {
        let plan = if ending == Ending::Retain { secret::plan_retain } else { secret::plan_release };
        let step = secret.map(|secret| plan(&self.observed.owner, secret));
        // A Secret without our mark may be another ManagedToken's output.
        if step != Some(secret::Step::Nothing) {
            self.context.outputs().forget(key);
        }
        secret::write(&self.context.process().client, key, step.unwrap_or(secret::Step::Nothing)).await?;
        self.progress.memory.written.retain(|name| *name != key.name);
        Ok(())
    }
}
