//! The CAs that this process was given, and their place in the order of CAs. The last usable one stays,
//! so renewals go on while its source is unreachable or damaged.

use common::Problem;

use crate::ca::Ca;
use crate::cert::{Cert, Time, show};
use crate::pair::Pair;
use crate::state::{Held, Reign};

/// A CA may have been made by a clock that is this far ahead.
const SKEW: i64 = 300;
const REMEMBERED_CAS: usize = 8;

#[derive(Clone)]
pub struct Given {
    pub ca: Ca,
    earlier: Vec<Cert>,
    /// When `ca` came.
    since: Time,
}

impl Given {
    pub fn new(ca: Ca, before: Option<&Self>, now: Time) -> Self {
        let earlier = before.iter().flat_map(|before| [before.ca.cert()].into_iter().chain(&before.earlier));
        let earlier = earlier.filter(|cert| *cert != ca.cert()).take(REMEMBERED_CAS).cloned().collect();
        Self { ca, earlier, since: now }
    }

    pub fn signed(&self, pair: &Pair) -> bool {
        match pair.issuer() {
            Some(issuer) => issuer == self.ca.cert(),
            None => pair.leaf.is_signed_by(self.ca.cert()),
        }
    }

    pub fn vouches_for(&self, leaf: &Cert) -> bool {
        [self.ca.cert()].into_iter().chain(&self.earlier).any(|ca| leaf.is_signed_by(ca))
    }

    /// The place of this CA once it has signed in place of `held`, or `None` if a newer CA signed that.
    pub fn succeed(&self, held: Option<&Held>, now: Time) -> Option<Reign> {
        let own = self.ca.cert();
        let from = |since| Some(Reign { fingerprint: own.fingerprint.clone(), since });
        let Some((held, reign)) = held.and_then(|held| Some((held, reign_of(held)?))) else {
            return from(own.not_before);
        };
        // Of two CAs made in one second, the newer is the one that has not signed yet.
        let wins_tie = own.not_before == reign.since && !held.pair.trust.contains(own);
        let saw_it_replaced = self.earlier.iter().any(|ca| ca.fingerprint == reign.fingerprint);
        if reign.fingerprint == own.fingerprint {
            from(reign.since)
        } else if own.not_before > reign.since || wins_tie || held.pair.leaf.has_expired(now) {
            from(own.not_before)
        } else if saw_it_replaced && self.since > reign.since {
            from(self.since)
        } else {
            None
        }
    }
}

/// The note counts only for the CA that it names: whoever swaps the leaf by hand leaves it behind.
pub fn reign_of(held: &Held) -> Option<&Reign> {
    let issuer = held.pair.issuer()?;
    held.notes.reign.as_ref().filter(|reign| reign.fingerprint == issuer.fingerprint)
}

/// Takes in what was read from `place`, if that is a usable CA.
pub fn accept(given: &mut Option<Given>, place: &str, pair: Result<Pair, String>, now: Time) -> Result<(), Problem> {
    let unusable = |cause: String| {
        let message = format!("the CA in {place} is unusable: {cause}; put a valid CA and its key there");
        Problem::retry("InvalidCa", message)
    };
    let pair = pair.map_err(unusable)?;
    let known = given.as_ref().map(|given| given.ca.clone()).filter(|ca| *ca.pair() == pair);
    let is_new = known.is_none();
    let ca = known.map_or_else(|| Ca::new(pair), Ok).map_err(|cause| unusable(format!("the certificate {cause}")))?;
    if ca.not_after() <= now {
        return Err(unusable(format!("it expired at {}", show(ca.not_after()))));
    }
    if ca.cert().not_before > now + SKEW {
        return Err(unusable(format!("it is not valid before {}", show(ca.cert().not_before))));
    }
    if is_new {
        tracing::info!(place, fingerprint = ca.cert().fingerprint, not_after = show(ca.not_after()), "loaded the CA");
        *given = Some(Given::new(ca, given.as_ref(), now));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{self, DAY};

    #[test]
    fn an_unusable_ca_is_refused_with_its_cause_and_the_last_one_stays() {
        let (good, now, mut source) = (fixtures::ca(4000 * DAY), 4000 * DAY, None);
        accept(&mut source, "here", Ok(good.pair().clone()), now).unwrap();
        let cases = [
            (fixtures::ca(0).pair().clone(), "it expired at 1980"),
            (fixtures::ca(now + DAY).pair().clone(), "it is not valid before"),
            (fixtures::leaf(&good, "web", now), "is not a CA"),
        ];
        for (pair, cause) in cases {
            assert!(accept(&mut source, "here", Ok(pair), now).unwrap_err().message.contains(cause), "{cause}");
            assert!(source.as_ref().unwrap().ca == good);
        }
    }
}
