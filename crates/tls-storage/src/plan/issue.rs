//! Issue mode: when the Secret's certificate stands, and what replaces it otherwise.
//!
//! Replicas settle because every write moves the Secret up one order: a later CA, else a later
//! renewal, else more names. Nobody writes a certificate that is merely different.

use super::{Choice, Reason, View};
use crate::cert::{self, Cert, Time, show};
use crate::given::{Given, reign_of};
use crate::name::Names;
use crate::pair::Pair;
use crate::state::{Held, Notes, REIGN};

const HOUR: i64 = 3600;

/// What one replica issues with and for.
pub struct Issuer<'a> {
    pub given: Option<&'a Given>,
    pub names: &'a Names,
    pub lifetime: i64,
    pub max_names: usize,
}

impl Issuer<'_> {
    pub(super) fn choose(&self, view: View<'_>) -> Choice {
        match self.given {
            Some(given) if view.now < given.ca.not_after() => {
                Signer { issuer: self, given, view }.choose().until(Some(given.ca.not_after()))
            }
            _ => self.without_ca(view),
        }
    }

    /// The best of what exists. Whoever failed to load the CA reports why.
    fn without_ca(&self, view: View<'_>) -> Choice {
        let merit = |held: &Held| (!held.pair.leaf.has_expired(view.now), held.pair.leaf.covers(self.names));
        match (view.stored.held(), view.local) {
            (Some(stored), Some(local)) if merit(local) > merit(stored) => Choice::serve(Some(local)),
            (None, Some(local)) => Choice::share(local.clone(), view),
            (stored, _) => Choice::serve(stored),
        }
    }
}

/// One decision of a replica that has a usable CA.
struct Signer<'a> {
    issuer: &'a Issuer<'a>,
    given: &'a Given,
    view: View<'a>,
}

impl Signer<'_> {
    fn choose(&self) -> Choice {
        let (own, now) = (self.issuer.names, self.view.now);
        let incumbent = self.view.stored.held().filter(|stored| !self.is_intruder(stored)).or(self.view.local);
        let reign = self.given.succeed(incumbent, now);
        let Some(held) = incumbent else {
            return self.share(self.sign(own), None, Notes { reign, ..Notes::default() });
        };
        if reign.is_none() {
            return self.defer_to_newer_ca(held);
        }
        let mut notes = Notes { reign, is_static: false, ..held.notes.clone() };
        if self.stands(&held.pair, own) {
            return self.share(Some(held.pair.clone()), incumbent, notes);
        }
        let mut names = self.inherit(&held.pair);
        if names.len() > self.issuer.max_names {
            let allowed = notes.names_reset_at.map(|last| last + HOUR).filter(|allowed| now < *allowed);
            if let Some(allowed) = allowed.filter(|_| self.given.signed(&held.pair)) {
                return self.wait_for_room(held, allowed);
            }
            (names, notes.names_reset_at) = (own.clone(), Some(now));
        }
        // What was signed offline, or before a write that failed, need not be signed again.
        let spare = self.view.local.map(|local| &local.pair).filter(|local| {
            let is_older = self.given.signed(&held.pair) && local.leaf.not_before < held.pair.leaf.not_before;
            self.stands(local, &names) && !is_older && local.leaf.names.len() <= self.issuer.max_names
        });
        self.share(spare.cloned().or_else(|| self.sign(&names)), incumbent, notes)
    }

    /// Whether something other than a replica put a stranger's certificate over ours. That is an edit
    /// to undo, and no change of CA: its issuer must not come to be trusted.
    fn is_intruder(&self, stored: &Held) -> bool {
        let was_ours = |local: &Held| self.given.signed(&local.pair) && self.view.synced == Some(&local.pair.digest());
        reign_of(stored).is_none()
            && !self.given.vouches_for(&stored.pair.leaf)
            && self.view.local.is_some_and(was_ours)
    }

    fn stands(&self, pair: &Pair, names: &Names) -> bool {
        self.given.signed(pair) && pair.leaf.covers(names) && !self.is_due(&pair.leaf)
    }

    fn is_due(&self, leaf: &Cert) -> bool {
        // Another replica's clock may be somewhat ahead.
        let is_premature = leaf.not_before > self.view.now + HOUR;
        is_premature || self.renewal(leaf).is_some_and(|due| due <= self.view.now)
    }

    /// When a third of its life is left and a new leaf would last longer. `None` if none ever would.
    fn renewal(&self, leaf: &Cert) -> Option<Time> {
        let last_third = leaf.not_after - (leaf.not_after - leaf.not_before) / 3;
        let extends = leaf.not_after - self.issuer.lifetime + 1;
        (leaf.not_after < self.given.ca.not_after()).then_some(last_third.max(extends))
    }

    /// The names of the leaf that follows `pair`. A renewal starts afresh, so that unused names go.
    fn inherit(&self, pair: &Pair) -> Names {
        let keeps = self.given.vouches_for(&pair.leaf) && !self.is_due(&pair.leaf);
        let inherited = if keeps { pair.leaf.names.clone() } else { Names::new() };
        let missing = self.issuer.names.iter().filter(|name| !name.is_covered_by(&inherited));
        missing.chain(&inherited).cloned().collect()
    }

    fn sign(&self, names: &Names) -> Option<Pair> {
        self.given.ca.sign(names, self.view.now, self.issuer.lifetime)
    }

    /// Has `pair` follow `before` on both sides, with a `ca.crt` that trusts each while it is valid.
    fn share(&self, pair: Option<Pair>, before: Option<&Held>, mut notes: Notes) -> Choice {
        let Some(mut pair) = pair else {
            let message = format!("the CA cannot sign a certificate for Secret {}; give another CA", self.view.key);
            return Choice::serve(self.view.local).because("InvalidCa", message);
        };
        if pair.issuer().is_none() {
            pair.chain = self.given.ca.pair().certs();
        }
        let outgoing =
            before.filter(|before| !self.given.signed(&before.pair)).map(|before| before.pair.leaf.not_after);
        notes.old_cas_until = notes.old_cas_until.max(outgoing).filter(|until| self.view.now < *until);
        pair.trust = match before.filter(|_| notes.old_cas_until.is_some()) {
            Some(before) => cert::union(&[&pair.chain, &before.pair.trust, &before.pair.chain]),
            None => cert::union(&[&pair.chain]),
        };
        let (renewal, retirement) = (self.renewal(&pair.leaf), notes.old_cas_until);
        Choice::share(Held { pair, notes }, self.view).until(renewal).until(retirement)
    }

    fn defer_to_newer_ca(&self, held: &Held) -> Choice {
        let choice = match held.pair.leaf.covers(self.issuer.names) {
            true if self.view.stored.held().is_some() => Choice::serve(Some(held)),
            true => Choice::share(held.clone(), self.view),
            false => self.serve_alone(held),
        };
        let message = format!(
            "the certificate of Secret {} comes from a newer CA than this replica's; give it that CA, or go back \
             by removing the Secret's annotation {REIGN} once no replica has the newer one",
            self.view.key
        );
        choice.until(Some(held.pair.leaf.not_after)).because(Reason::NewerCa.word(), message)
    }

    fn wait_for_room(&self, held: &Held, allowed: Time) -> Choice {
        let message = format!(
            "the certificate of Secret {} has no room for this replica's names, so it serves one of its own until \
             {}; raise --max-sans above {}, or use a wildcard",
            self.view.key,
            show(allowed),
            self.issuer.max_names
        );
        self.serve_alone(held)
            .until(Some(allowed))
            .until(self.renewal(&held.pair.leaf))
            .because("TooManyNames", message)
    }

    /// A leaf for this replica only, since the shared one lacks its names and may not be replaced.
    fn serve_alone(&self, shared: &Held) -> Choice {
        let spare = self.view.local.map(|local| &local.pair).filter(|local| self.stands(local, self.issuer.names));
        let notes = Notes { reign: self.given.succeed(None, self.view.now), ..shared.notes.clone() };
        let pair = spare.cloned().or_else(|| self.sign(self.issuer.names));
        Choice { save: false, ..self.share(pair, Some(shared), notes) }
    }
}
