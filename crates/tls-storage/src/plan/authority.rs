//! What the CA Secret is to hold. One that holds anything is never overwritten.

use common::{Key, Problem};

use super::View;
use crate::ca::Ca;
use crate::given::Given;

/// The CA for an absent CA Secret, if one is needed.
pub fn replacement(given: Option<&Given>, key: &Key, view: View<'_>) -> Result<Option<Ca>, Problem> {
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
    use crate::state::{Held, Stored};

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
}
