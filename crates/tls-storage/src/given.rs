//! The CAs that this process was given, and their place in the order of CAs. The last usable one stays,
//! so renewals go on while its source is unreachable or damaged.

use common::secret::value;
use common::{Key, Problem};
use k8s_openapi::api::core::v1::Secret;

use crate::ca::{Ca, made_at};
use crate::cert::{Cert, Time, show};
use crate::pair::{CA, CERT, KEY, Pair};
use crate::state::{self, Held, PREVIOUS, Reign};

/// A CA may have been made by a clock that is this far ahead.
const SKEW: i64 = 300;
const REMEMBERED_CAS: usize = 8;

#[derive(Clone)]
pub struct Given {
    pub ca: Ca,
    /// The CA that `ca` renews, as the CA Secret keeps it.
    pub previous: Option<Ca>,
    earlier: Vec<Ca>,
    /// When `ca` came.
    since: Time,
}

impl Given {
    pub fn new(ca: Ca, before: Option<&Self>, now: Time) -> Self {
        let earlier = before.iter().flat_map(|before| before.all()).filter(|known| known.cert() != ca.cert());
        Self { earlier: earlier.take(REMEMBERED_CAS).cloned().collect(), ca, previous: None, since: now }
    }

    fn all(&self) -> impl Iterator<Item = &Ca> {
        [&self.ca].into_iter().chain(&self.previous).chain(&self.earlier)
    }

    /// The one among them that signed `leaf`.
    pub fn issuer_of(&self, leaf: &Cert) -> Option<&Ca> {
        self.all().find(|ca| leaf.is_signed_by(ca.cert()))
    }

    /// The place of this CA once it has signed in place of `held`, or `None` if a newer CA signed that.
    pub fn succeed(&self, held: Option<&Held>, now: Time) -> Option<Reign> {
        match held.and_then(|held| Some((held, held.reign()?))) {
            Some((held, reign)) => self.follow(reign, held, now),
            None => Some(Reign::first(self.ca.cert())),
        }
    }

    /// The place of this CA after `reign`, which is a note on `held`, or `None` if that CA is newer.
    pub fn follow(&self, reign: &Reign, held: &Held, now: Time) -> Option<Reign> {
        let own = self.ca.cert();
        let from = |since| Some(Reign { since, ..Reign::first(own) });
        // Of two CAs made in one second, the newer is the one that is not trusted yet.
        let wins_tie = own.not_before == reign.since && !held.pair.trust.contains(own);
        let is_named = |ca: &Ca| ca.cert().fingerprint == reign.fingerprint;
        if is_named(&self.ca) {
            from(reign.since)
        } else if own.not_before > reign.since || wins_tie || held.pair.leaf.has_expired(now) {
            from(own.not_before)
        } else if self.all().any(is_named) && self.since > reign.since {
            from(self.since)
        } else {
            None
        }
    }
}

/// What the CA Secret holds.
pub enum Holding {
    /// Nothing, or what it held before a renewal that this process knows of, as after a restore of etcd.
    Lost,
    /// A CA that tls-storage made for this Secret.
    Own(Pair),
    /// Anything else.
    Supplied,
}

/// Takes in the CA Secret, and says what is wrong with it.
pub fn take_in(given: &mut Option<Given>, key: &Key, secret: Option<&Secret>, now: Time) -> (Holding, Option<Problem>) {
    let read = |name| secret.and_then(|secret| value(secret, name)).filter(|value| !value.is_empty());
    let Some(secret) = secret.filter(|_| read(CERT).or(read(KEY)).is_some()) else { return (Holding::Lost, None) };
    let (mut pair, mut damage) = (Pair::parse(value(secret, CERT), value(secret, KEY)), None);
    if let Ok(pair) = &mut pair {
        damage = pair.read_trust(read(CA), None).err();
        pair.add_roots();
    }
    let own = pair.clone().ok().filter(|pair| made_at(&pair.leaf).is_some() && state::own_mark(secret).is_some());
    let known = given.as_ref().and_then(|given| given.previous.clone());
    if own.as_ref().zip(known.as_ref()).is_some_and(|(own, previous)| own == previous.pair()) {
        return (Holding::Lost, None);
    }
    let accepted = accept(given, &format!("Secret {key}"), pair, now);
    if let Some(given) = given.as_mut().filter(|given| accepted.is_ok() && made_at(given.ca.cert()).is_some()) {
        let previous = Pair::parse(read(PREVIOUS[0]), read(PREVIOUS[1])).ok().filter(|it| it.leaf != *given.ca.cert());
        given.previous = previous.and_then(|pair| known.filter(|ca| *ca.pair() == pair).or_else(|| Ca::new(pair).ok()));
    }
    let damage = damage.map(|cause| Problem::await_edit("InvalidCa", format!("in Secret {key}, {cause}; correct it")));
    (own.map_or(Holding::Supplied, Holding::Own), accepted.err().or(damage))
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
