//! The order of the writes: the CA, the bundles, the Secret, and then the folder.

use std::fmt;

use common::{Key, Problem};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::choice::{Mode, choose};
use super::issue::Issuer;
use super::{View, authority};
use crate::bundle::Target;
use crate::ca::Ca;
use crate::cert::{self, Cert, Time};
use crate::observe::Observed;
use crate::pair::Pair;
use crate::state::{Held, Stored};

/// A surplus CA stays in a bundle for this many seconds, because it may be the next CA, which another
/// replica has put there ahead of its first leaf.
const GRACE: i64 = 10;

pub enum Step<'a> {
    /// Writes the CA Secret as it was read. A CA signs only once it has been read back from there.
    SaveCa(Ca, &'a Key, Option<&'a Secret>),
    Inject(&'a Target, &'a Value, Vec<Cert>),
    /// Lets the bundles take effect. If one was not written, this is served in place of the later steps.
    AwaitTrust(Held),
    Save(Held),
    Serve(Held),
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SaveCa(_, key, _) => write!(f, "save the CA in Secret {key}"),
            Self::Inject(target, ..) => write!(f, "set the caBundle of {target}"),
            Self::AwaitTrust(_) => f.write_str("wait for the bundles to take effect"),
            Self::Save(_) => f.write_str("save the certificate in the Secret"),
            Self::Serve(_) => f.write_str("keep the certificate in the folder"),
        }
    }
}

#[derive(Default)]
pub struct Plan<'a> {
    pub steps: Vec<Step<'a>>,
    pub problems: Vec<Problem>,
    /// When the passing of time alone changes the decision.
    pub times: Vec<Time>,
}

pub fn plan<'a>(observed: &'a Observed<'_>, now: Time) -> Plan<'a> {
    let Observed { settings, key, names, stored, .. } = observed;
    let (given, mut plan) = (observed.given.as_ref(), Plan::default());
    let view = View { key, stored, local: observed.local.as_ref(), synced: observed.synced.as_deref(), now };
    if let Some((key, secret)) = &observed.vacancy {
        match authority::replacement(given, key, view) {
            Ok(ca) => plan.steps.extend(ca.map(|ca| Step::SaveCa(ca, key, secret.as_ref()))),
            Err(problem) => plan.problems.push(problem),
        }
    }
    let mode = match &settings.issuing {
        Some(issuing) => Mode::Issue(Issuer { given, names, lifetime: issuing.lifetime, max_names: issuing.max_names }),
        None if settings.flags.read_only => Mode::ReadOnly,
        None => Mode::Mirror,
    };
    let choice = choose(&mode, view);
    plan.problems.extend(choice.problem);
    plan.times.extend(choice.next);
    if let Some(held) = choice.serve {
        plan.bring_in(held, choice.save, observed, now);
    }
    plan
}

impl<'a> Plan<'a> {
    /// A valid leaf gives way to another CA's only once the bundles trust that.
    fn bring_in(&mut self, next: Held, save: bool, observed: &'a Observed<'_>, now: Time) {
        let (local, stored) = (observed.local.as_ref(), observed.stored.held());
        if !observed.settings.targets.is_empty() {
            let mut replaced = [local, stored.filter(|_| save)].into_iter().flatten().map(|held| &held.pair);
            let outgoing = replaced.find(|old| !old.leaf.has_expired(now) && !same_ca(old, &next.pair));
            let shared = &stored.filter(|_| !save).unwrap_or(&next).pair.trust;
            // An issued ca.crt holds the outgoing CA already. A user's may not, and that CA's leaf is still served.
            let is_users = observed.settings.issuing.is_none() || next.notes.is_static;
            let still_served = outgoing.filter(|_| is_users).map(|old| &old.trust[..]).unwrap_or_default();
            let is_known = !matches!(observed.stored, Stored::Unknown);
            if is_known && shared.is_empty() {
                let message = format!("Secret {} has no ca.crt for --inject-ca; add one", observed.key);
                self.problems.push(Problem::await_edit("NoCaBundle", message));
            } else {
                let all_read = self.inject(observed, &cert::union(&[shared, still_served]), now) && is_known;
                if let Some((outgoing, present)) = outgoing.zip(local.or(stored)) {
                    self.times.push(outgoing.leaf.not_after);
                    if !all_read {
                        return self.steps.push(Step::Serve(present.clone()));
                    }
                    self.steps.push(Step::AwaitTrust(present.clone()));
                }
            }
        }
        self.steps.extend(save.then(|| Step::Save(next.clone())));
        self.steps.push(Step::Serve(next));
    }

    /// Returns whether every target was read. One that does not exist has no calls that could fail.
    fn inject(&mut self, observed: &'a Observed<'_>, trust: &[Cert], now: Time) -> bool {
        for (target, found) in &observed.targets {
            match found {
                Err(problem) => self.problems.push(problem.clone()),
                Ok(None) => {
                    let message = format!("{target} does not exist; create it, or correct --inject-ca");
                    self.problems.push(Problem::await_edit("WebhookMissing", message));
                }
                Ok(Some(found)) => {
                    let lacks = found.each.iter().any(|bundle| trust.iter().any(|ca| !bundle.contains(ca)));
                    let trim_at =
                        found.each.iter().flatten().any(|ca| !trust.contains(ca)).then_some(found.since + GRACE);
                    if lacks || trim_at.is_some_and(|time| time <= now) {
                        self.steps.push(Step::Inject(target, &found.object, trust.to_vec()));
                    } else {
                        self.times.extend(trim_at);
                    }
                }
            }
        }
        observed.targets.iter().all(|(_, found)| found.is_ok())
    }
}

fn same_ca(old: &Pair, new: &Pair) -> bool {
    match (old.issuer(), new.issuer()) {
        (Some(old), Some(new)) => old == new,
        _ => old.leaf == new.leaf || old.trust == new.trust,
    }
}
