//! The order of the writes: the CA, the bundles, the Secret, and then the folder.

use std::fmt;

use common::Problem;
use common::secret::{self, Wanted};
use k8s_openapi::api::core::v1::Secret;

use super::choice::{Mode, choose};
use super::issue::Issuer;
use super::{View, authority};
use crate::bundle::{Object, Target};
use crate::ca::made_at;
use crate::cert::{self, Cert, Time, show};
use crate::given::Holding;
use crate::observe::{Bundles, CaSecret, Observed};
use crate::pair::{FILES, Pair};
use crate::settings::{Issuing, Labels};
use crate::state::{self, Held, Stored};

/// A surplus CA stays in a bundle for this many seconds, because it may be the next CA, which another
/// replica has put there ahead of its first leaf.
const GRACE: i64 = 10;

pub enum Step<'a> {
    /// Writes the CA Secret as it was read. A CA signs only once it has been read back from there.
    SaveCa(Box<Wanted>, Option<&'a Secret>),
    Inject(&'a Target, Option<&'a Object>, Vec<Cert>),
    /// Lets the bundles take effect. If one was not written, this is served in place of the later steps.
    AwaitTrust(Held),
    /// Writes the Secret, once these values of it have been set aside.
    Save(Held, Vec<(&'static str, Vec<u8>)>),
    Serve(Held),
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SaveCa(wanted, _) => write!(f, "save the CA in Secret {}", wanted.key),
            Self::Inject(target, ..) => write!(f, "set the CA bundle of {target}"),
            Self::AwaitTrust(_) => f.write_str("wait for the bundles to take effect"),
            Self::Save(..) => f.write_str("save the certificate in the Secret"),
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
    let Observed { settings, key, names, stored, secret, .. } = observed;
    let (given, mut plan) = (observed.given.as_ref(), Plan::default());
    let view = View { key, stored, local: observed.local.as_ref(), synced: observed.synced.as_deref(), now };
    let mode = match &settings.issuing {
        Some(issuing @ Issuing { profile, lifetime, max_names, overlap, .. }) => {
            observed.ca_secret.iter().for_each(|found| plan.keep_ca(found, issuing, observed, view));
            let (lifetime, max_names, overlap) = (*lifetime, *max_names, *overlap);
            let (is_trusted, refresh) = (is_trusted(observed), secret.as_ref().and_then(state::refresh));
            Mode::Issue(Issuer { given, names, profile, lifetime, max_names, overlap, is_trusted, refresh })
        }
        None if settings.flags.read_only => Mode::ReadOnly,
        None => Mode::Mirror,
    };
    let choice = choose(&mode, view);
    plan.problems.extend(choice.problem);
    plan.times.extend(choice.next);
    if let Some(held) = choice.serve {
        let is_writable = !settings.flags.read_only && !held.notes.is_static && stored.held() == Some(&held);
        let save = choice.save || is_writable && secret.as_ref().is_some_and(|it| lacks_labels(it, &settings.labels));
        let warning = shortened(&held, observed);
        plan.bring_in(held, save, observed, now);
        plan.problems.extend(warning);
    }
    let secrets = secret.iter().chain(observed.ca_secret.iter().flat_map(|found| &found.secret));
    let outputs = secrets.filter(|it| !settings.flags.read_only && state::own_mark(it).is_some());
    plan.problems.extend(outputs.filter_map(|it| secret::check_not_held(it).err()));
    plan
}

/// Whether the Secret and every bundle that can exist hold the given CA.
fn is_trusted(observed: &Observed<'_>) -> bool {
    let Some((given, stored)) = observed.given.as_ref().zip(observed.stored.held()) else { return false };
    let has_it = |bundle: &Vec<Cert>| bundle.contains(given.ca.cert());
    let mut targets = observed.targets.iter().map(|(_, found)| found);
    has_it(&stored.pair.trust) && targets.all(|it| it.as_ref().is_ok_and(|it| it.each.iter().flatten().all(has_it)))
}

fn lacks_labels(secret: &Secret, wanted: &Labels) -> bool {
    let has = |(name, value)| secret.metadata.labels.as_ref().and_then(|labels| labels.get(name)) == Some(value);
    state::own_mark(secret).is_some() && !wanted.iter().all(has)
}

/// Installations with other labels may share a CA Secret, so there a label is only ever added.
fn ca_labels(secret: Option<&Secret>, own: &Labels) -> Labels {
    let written = secret.and_then(state::own_mark).into_iter().flat_map(|mark| mark.parts.labels);
    let present = |name: String| Some((name.clone(), secret?.metadata.labels.as_ref()?.get(&name)?.clone()));
    own.clone().into_iter().chain(written.filter_map(present)).collect()
}

/// The warning that a CA which nobody here renews ends with the leaf.
fn shortened(held: &Held, observed: &Observed<'_>) -> Option<Problem> {
    let ca = &observed.given.as_ref()?.ca;
    let is_supplied = observed.settings.flags.ca_secret.is_none()
        || made_at(ca.cert()).is_none()
        || matches!(observed.ca_secret, Some(CaSecret { holding: Holding::Supplied, .. }));
    let (key, end) = (&observed.key, show(ca.not_after()));
    let message = format!("the CA expires at {end}, which cuts the certificate of Secret {key} short; supply a new CA");
    let is_cut = !held.notes.is_static && ca.signed(&held.pair) && held.pair.leaf.not_after >= ca.not_after();
    (is_supplied && is_cut).then(|| Problem::await_edit("CaExpiring", message))
}

/// The Secret's values, if `next` is about to replace some that no replica wrote.
fn foreign_values(observed: &Observed<'_>, next: &Held) -> Vec<(&'static str, Vec<u8>)> {
    let is_lost = match &observed.stored {
        Stored::Valid { held, tidy } => held.pair.leaf != next.pair.leaf && (held.reign().is_none() || !tidy),
        _ => false,
    };
    let secret = observed.secret.as_ref().filter(|_| is_lost || observed.damage.is_some());
    let value = |name| Some((name, secret::value(secret?, name).filter(|value| !value.is_empty())?.to_vec()));
    FILES.into_iter().filter_map(value).collect()
}

impl<'a> Plan<'a> {
    fn keep_ca(&mut self, found: &'a CaSecret, issuing: &Issuing, observed: &Observed<'_>, view: View<'_>) {
        let (CaSecret { key, holding, .. }, secret) = (found, found.secret.as_ref());
        if let Holding::Own(own) = holding {
            self.times.extend(Some(authority::renewal(own, issuing.ca_lifetime)).filter(|time| view.now < *time));
        }
        let labels = ca_labels(secret, &observed.settings.labels);
        let relabelled = || {
            let secret = secret.filter(|secret| lacks_labels(secret, &labels))?;
            let value = |name: String| secret::value(secret, &name).map(|value| (name, value.to_vec()));
            let values = state::own_mark(secret)?.parts.keys.into_iter().filter_map(value).collect();
            Some(state::holding(key, values, Some(secret)))
        };
        match authority::successor((key, holding), observed.given.as_ref(), issuing.ca_lifetime, view) {
            Ok(values) => {
                let wanted = values.map(|values| state::holding(key, values, secret)).or_else(relabelled);
                self.steps.extend(wanted.map(|wanted| Step::SaveCa(Box::new(Wanted { labels, ..wanted }), secret)));
            }
            Err(problem) => self.problems.push(problem),
        }
    }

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
                let message =
                    format!("Secret {} has no ca.crt for --inject-ca or --trust-configmap; add one", observed.key);
                self.problems.push(Problem::await_edit("NoCaBundle", message));
            } else {
                let all_read = self.inject(observed, &cert::union(&[shared, still_served]), now) && is_known;
                if let Some((outgoing, present)) = outgoing.zip(local.or(stored)) {
                    self.times.push(outgoing.leaf.not_after);
                    if !all_read {
                        return self.steps.push(Step::Serve(present.clone()));
                    }
                    let has_waited = present.notes.next.as_ref().is_some_and(|next| next.signs_at.is_some());
                    if !has_waited || self.steps.iter().any(|step| matches!(step, Step::Inject(..))) {
                        self.steps.push(Step::AwaitTrust(present.clone()));
                    }
                }
            }
        }
        self.steps.extend(save.then(|| Step::Save(next.clone(), foreign_values(observed, &next))));
        self.steps.push(Step::Serve(next));
    }

    /// Returns whether every target was read. One that can have no bundle has no calls that could fail.
    fn inject(&mut self, observed: &'a Observed<'_>, trust: &[Cert], now: Time) -> bool {
        for (target, found) in &observed.targets {
            match found {
                Err(problem) => self.problems.push(problem.clone()),
                Ok(Bundles { each: Err(fault), .. }) => {
                    let message = format!("{target} {fault}, or correct --inject-ca");
                    self.problems.push(Problem::await_edit("WebhookMissing", message));
                }
                Ok(Bundles { each: Ok(each), object, since }) => {
                    let lacks = each.iter().any(|bundle| trust.iter().any(|ca| !bundle.contains(ca)));
                    let trim_at = each.iter().flatten().any(|ca| !trust.contains(ca)).then_some(since + GRACE);
                    if lacks || trim_at.is_some_and(|time| time <= now) {
                        self.steps.push(Step::Inject(target, object.as_ref(), trust.to_vec()));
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
