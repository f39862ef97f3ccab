//! The decision: from what the Secret and the folder hold, and the time, to what both should hold.
//!
//! It does no input or output. Its only effect is to draw a new key when it signs.

mod issue;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use common::{Key, Problem};
use serde::{Deserialize, Serialize};

use crate::cert::Time;
use crate::pair::Pair;
pub use issue::{Given, Issuer};

/// A pair, and what replicas have to agree on beside it.
#[derive(Clone, PartialEq)]
pub struct Held {
    pub pair: Pair,
    pub notes: Notes,
}

/// These are annotations in the Secret. The folder keeps a copy, to restore them from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The user supplied the pair, and it is never to be replaced.
    pub is_static: bool,
    /// The CA that replicas sign with.
    pub reign: Option<Reign>,
    /// Until then, `ca.crt` keeps earlier CAs.
    pub old_cas_until: Option<Time>,
    /// When a full list of names was last started afresh.
    pub names_reset_at: Option<Time>,
}

/// A CA's place in the order of CAs. `since` never falls, so replicas cannot take turns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reign {
    pub fingerprint: String,
    pub since: Time,
}

impl From<Pair> for Held {
    fn from(pair: Pair) -> Self {
        Self { pair, notes: Notes::default() }
    }
}

/// What the Secret holds.
#[derive(Clone)]
pub enum Stored {
    /// It could not be read.
    Unknown,
    Absent,
    Invalid {
        is_static: bool,
    },
    /// It is `tidy` unless `ca.crt` is damaged or the annotations that describe the leaf are out of date.
    Valid {
        held: Held,
        tidy: bool,
    },
}

impl Stored {
    pub fn held(&self) -> Option<&Held> {
        match self {
            Self::Valid { held, .. } => Some(held),
            _ => None,
        }
    }
}

pub enum Mode<'a> {
    ReadOnly,
    Mirror,
    Issue(Issuer<'a>),
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub key: &'a Key,
    pub stored: &'a Stored,
    /// The folder's pair, else the last good one.
    pub local: Option<&'a Held>,
    /// The digest of the last pair that the folder and the Secret both held.
    pub synced: Option<&'a str>,
    pub now: Time,
}

#[derive(Default)]
pub struct Plan {
    /// What the folder is to hold.
    pub serve: Option<Held>,
    /// Whether to write that to the Secret first, on condition that the Secret is still as it was read.
    pub save: bool,
    /// When the passing of time alone changes the decision.
    pub next: Option<Time>,
    pub problem: Option<Problem>,
}

impl Plan {
    /// Serves `held`, and leaves the Secret alone.
    fn serve(held: Option<&Held>) -> Self {
        Self { serve: held.cloned(), ..Self::default() }
    }

    /// Brings both sides to `held`.
    fn share(held: Held, view: View<'_>) -> Self {
        let save = match view.stored {
            Stored::Unknown => false,
            Stored::Absent | Stored::Invalid { .. } => true,
            Stored::Valid { held: stored, tidy } => !tidy || *stored != held,
        };
        Self { serve: Some(held), save, ..Self::default() }
    }

    fn because(self, reason: &'static str, message: String) -> Self {
        Self { problem: Some(Problem::await_edit(reason, message)), ..self }
    }

    fn until(self, time: Option<Time>) -> Self {
        Self { next: self.next.into_iter().chain(time).min(), ..self }
    }
}

pub fn plan(mode: &Mode<'_>, view: View<'_>) -> Plan {
    let plan = choose(mode, view);
    let Some(leaf) = plan.serve.as_ref().map(|held| held.pair.leaf.clone()) else { return plan };
    if !leaf.has_expired(view.now) {
        return plan.until(Some(leaf.not_after));
    }
    if plan.problem.is_some() {
        return plan;
    }
    let (key, time) = (view.key, crate::cert::show(leaf.not_after));
    plan.because("Expired", format!("the certificate of Secret {key} expired at {time}; supply a new one"))
}

fn choose(mode: &Mode<'_>, view: View<'_>) -> Plan {
    let key = view.key;
    match (mode, view.stored, view.local) {
        (_, Stored::Valid { held, .. }, _) if held.notes.is_static => Plan::serve(Some(held)),
        (Mode::ReadOnly, Stored::Valid { held, .. }, _) => Plan::serve(Some(held)),
        (Mode::ReadOnly, _, local) => Plan::serve(local).because(
            "NoCertificate",
            format!("Secret {key} holds no valid certificate, and --read-only forbids writing it; put one there"),
        ),
        (_, stored, Some(local)) if local.notes.is_static && stored.held().is_none() => {
            Plan::share(local.clone(), view)
        }
        // Filling it would freeze a certificate that the user did not choose.
        (_, Stored::Invalid { is_static: true }, local) => Plan::serve(local).because(
            "NoCertificate",
            format!("Secret {key} is static but holds no valid certificate; put one there, or remove the annotation"),
        ),
        (Mode::Issue(issuer), ..) => issuer.plan(view),
        (Mode::Mirror, ..) => mirror(view),
    }
}

fn mirror(view: View<'_>) -> Plan {
    let winner = match (view.stored.held(), view.local) {
        (Some(stored), Some(local)) if folder_wins(&local.pair, &stored.pair, view) => local,
        (Some(only), _) | (None, Some(only)) => only,
        (None, None) => {
            let message = format!(
                "neither Secret {} nor the folder holds a valid certificate; put one in either, or give a CA",
                view.key
            );
            return Plan::default().because("NoCertificate", message);
        }
    };
    Plan::share(winner.clone(), view)
}

fn folder_wins(local: &Pair, stored: &Pair, view: View<'_>) -> bool {
    let changed = |pair: &Pair| view.synced != Some(&pair.digest());
    let merit = |pair: &Pair| (!pair.leaf.has_expired(view.now), pair.leaf.not_before);
    changed(local) && (!changed(stored) || merit(local) > merit(stored))
}
