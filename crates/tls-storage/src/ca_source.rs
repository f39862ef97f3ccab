//! Where the CA comes from. The last usable CA stays in memory, so renewals go on while its source is
//! unreachable or damaged. A source that holds anything is never overwritten.

use std::path::PathBuf;

use common::secret::{self, Outputs, Written, value};
use common::{Key, Problem, Process};
use k8s_openapi::api::core::v1::Secret;

use crate::ca::Ca;
use crate::cert::{Time, show};
use crate::pair::{CERT, KEY, Pair};
use crate::plan::{Given, Stored, View};
use crate::{folder, stored};

/// A CA may have been made by a clock that is this far ahead.
const SKEW: i64 = 300;

pub enum Origin {
    Secret(String),
    /// The certificate and the key.
    Files([PathBuf; 2]),
}

#[derive(Default)]
pub struct CaSource {
    pub given: Option<Given>,
    outputs: Outputs,
}

impl CaSource {
    pub fn load_files(&mut self, paths: &[PathBuf; 2], now: Time) -> Result<(), Problem> {
        self.accept(&paths[0].display().to_string(), read_files(paths), now)
    }

    /// Call it after reading the serving Secret: then the CA is no older than the leaf's.
    pub async fn load_secret(&mut self, process: &Process, name: &str, view: View<'_>) -> Result<(), Problem> {
        if matches!(view.stored, Stored::Unknown) {
            return Ok(());
        }
        let key = Key::new(&*process.namespace, name);
        let observed = secret::get(&process.client, &key).await?;
        let values = [CERT, KEY].map(|name| observed.as_ref().and_then(|secret| value(secret, name)));
        if values.iter().flatten().all(|value| value.is_empty()) {
            return self.fill(process, &key, observed.as_ref(), view).await;
        }
        self.accept(&format!("Secret {key}"), Pair::parse(values[0], values[1]), view.now)
    }

    fn accept(&mut self, place: &str, pair: Result<Pair, String>, now: Time) -> Result<(), Problem> {
        let unusable = |cause: String| {
            let message = format!("the CA in {place} is unusable: {cause}; put a valid CA and its key there");
            Problem::retry("InvalidCa", message)
        };
        let pair = pair.map_err(unusable)?;
        let known = self.given.as_ref().map(|given| given.ca.clone()).filter(|ca| *ca.pair() == pair);
        let is_new = known.is_none();
        let ca =
            known.map_or_else(|| Ca::new(pair), Ok).map_err(|cause| unusable(format!("the certificate {cause}")))?;
        if ca.not_after() <= now {
            return Err(unusable(format!("it expired at {}", show(ca.not_after()))));
        }
        if ca.cert().not_before > now + SKEW {
            return Err(unusable(format!("it is not valid before {}", show(ca.cert().not_before))));
        }
        if is_new {
            tracing::info!(
                place,
                fingerprint = ca.cert().fingerprint,
                not_after = show(ca.not_after()),
                "loaded the CA"
            );
            self.given = Some(Given::new(ca, self.given.as_ref(), now));
        }
        Ok(())
    }

    /// Restores or creates the CA Secret. A new CA is used only once it is saved.
    async fn fill(
        &mut self,
        process: &Process,
        key: &Key,
        observed: Option<&Secret>,
        view: View<'_>,
    ) -> Result<(), Problem> {
        let Some(ca) = replacement(self.given.as_ref(), key, view)? else { return Ok(()) };
        match self.outputs.ensure(&process.client, &stored::holding(key, ca.pair(), observed), observed).await? {
            Written::NamespaceTerminating => Ok(()),
            _ => {
                tracing::info!(secret = %key, "saved the CA");
                self.accept(&format!("Secret {key}"), Ok(ca.pair().clone()), view.now)
            }
        }
    }
}

fn read_files([cert, key]: &[PathBuf; 2]) -> Result<Pair, String> {
    let (cert_bytes, key_bytes) = (folder::read(cert)?, folder::read(key)?);
    Pair::parse_named(("the file", cert_bytes.as_deref()), (&key.display().to_string(), key_bytes.as_deref()))
}

/// The CA for an absent CA Secret, if one is needed.
fn replacement(given: Option<&Given>, key: &Key, view: View<'_>) -> Result<Option<Ca>, Problem> {
    let incumbent = view.stored.held().or(view.local);
    let usable = |given: &&Given| view.now < given.ca.not_after() && given.succeed(incumbent, view.now).is_some();
    if let Some(given) = given.filter(usable) {
        return Ok(Some(given.ca.clone()));
    }
    if incumbent.is_some_and(|held| held.notes.is_static) {
        return Ok(None);
    }
    if [view.stored.held(), view.local].into_iter().flatten().any(|held| !held.pair.leaf.has_expired(view.now)) {
        let message = format!(
            "the CA Secret {key} is gone, and a new CA would cut off clients that trust the present certificate; \
             restore it, put another CA there, or stop all replicas and delete Secret {} and their folders",
            view.key
        );
        return Err(Problem::await_edit("CaMissing", message));
    }
    let failed = || Problem::retry("InvalidCa", format!("cannot make a CA for Secret {key}; check the system's clock"));
    Ca::generate(view.now).map(Some).ok_or_else(failed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{self, DAY, LIFETIME};
    use crate::plan::Held;

    #[test]
    fn a_lost_ca_is_restored_by_who_knows_it_and_replaced_only_when_no_leaf_needs_it() {
        let (key, old, new) = (Key::new("a", "b"), fixtures::ca(0), fixtures::ca(DAY));
        let [knows_old, knows_new] = [&old, &new].map(|ca| Given::new(ca.clone(), None, DAY));
        let mut held = Held::from(fixtures::leaf(&new, "web", DAY));
        held.notes.reign = knows_new.succeed(None, DAY);
        let choose = |given, now| {
            let view = View { key: &key, stored: &Stored::Absent, local: Some(&held), synced: None, now };
            replacement(given, &key, view).map_err(|problem| problem.reason)
        };
        assert!(choose(Some(&knows_new), DAY) == Ok(Some(new.clone())));
        assert!(choose(Some(&knows_old), DAY) == Err("CaMissing") && choose(None, DAY) == Err("CaMissing"));
        assert!(choose(None, DAY + LIFETIME).unwrap().is_some_and(|ca| ca != new));
    }

    #[test]
    fn an_unusable_ca_is_refused_with_its_cause_and_the_last_one_stays() {
        let (good, now, mut source) = (fixtures::ca(4000 * DAY), 4000 * DAY, CaSource::default());
        source.accept("here", Ok(good.pair().clone()), now).unwrap();
        let cases = [
            (fixtures::ca(0).pair().clone(), "it expired at 1980"),
            (fixtures::ca(now + DAY).pair().clone(), "it is not valid before"),
            (fixtures::leaf(&good, "web", now), "is not a CA"),
        ];
        for (pair, cause) in cases {
            assert!(source.accept("here", Ok(pair), now).unwrap_err().message.contains(cause), "{cause}");
            assert!(source.given.as_ref().unwrap().ca == good);
        }
    }
}
