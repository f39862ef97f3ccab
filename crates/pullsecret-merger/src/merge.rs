//! The merge: for each registry key, the entry of the earliest source that has one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;

use common::Problem;
use common::secret::MAX_SIZE;

use crate::docker::{self, Entries};

/// It has no `Debug`, since it holds the logins.
pub struct Merged {
    pub json: String,
    /// What became of each source, in their order.
    pub shares: Vec<Share>,
}

#[derive(Default)]
pub struct Share {
    /// Whether any of its entries is in the result.
    pub used: bool,
    /// A clause for each entry that lost to a different login.
    pub lost: Vec<String>,
}

/// Merges named sources. A result that no Secret could hold is refused.
pub fn merge(sources: &[(String, &Entries)]) -> Result<Merged, Problem> {
    let mut winners = BTreeMap::new();
    let mut shares = Vec::new();
    for (name, entries) in sources {
        let mut share = Share::default();
        for (key, entry) in *entries {
            match winners.entry(key) {
                Slot::Vacant(slot) => {
                    slot.insert((name, entry));
                    share.used = true;
                }
                Slot::Occupied(slot) if slot.get().1.same_login(entry) => {}
                Slot::Occupied(slot) => share.lost.push(format!(
                    "{} is left out: {} comes earlier and gives another login; remove one, or change their order",
                    docker::describe(key),
                    slot.get().0
                )),
            }
        }
        shares.push(share);
    }
    let json = docker::render(winners.into_iter().map(|(key, (_, entry))| (key, entry)));
    if json.len() > MAX_SIZE {
        let message = format!("the merge is {} bytes, over a Secret's limit of 1 MiB; remove entries", json.len());
        return Err(Problem::await_edit("TooLarge", message));
    }
    Ok(Merged { json, shares })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::docker::tests::entries;
    use crate::docker::{Entry, Layout};

    fn merged(sources: &[Entries]) -> Result<Merged, Problem> {
        merge(&sources.iter().enumerate().map(|(n, entries)| (format!("source {n}"), entries)).collect::<Vec<_>>())
    }

    #[test]
    fn the_earlier_source_wins_and_every_spelling_stays() {
        let result = merged(&[entries(&[("r.io", "1")]), entries(&[("r.io", "2"), ("https://r.io", "3")])]).unwrap();
        let expected =
            r#"{"auths":{"https://r.io":{"password":"3","username":"u"},"r.io":{"password":"1","username":"u"}}}"#;
        assert_eq!(result.json, expected);
        assert!(result.shares[0].lost.is_empty());
        assert!(result.shares[1].lost[0].starts_with("the entry for \"r.io\" is left out: source 0 comes earlier"));
    }

    #[test]
    fn one_login_in_two_forms_is_no_clash() {
        let encoded = Entries::from([("r.io".to_owned(), Entry::parse(r#"{"auth":"dTpw"}"#).unwrap())]);
        let result = merged(&[entries(&[("r.io", "p")]), encoded]).unwrap();
        assert!(result.shares[1].lost.is_empty() && !result.shares[1].used);
    }

    #[test]
    fn a_merge_over_the_size_of_a_secret_is_refused() {
        let sources: Vec<_> = (0..18).map(|n| entries(&[(&format!("r{n}.io"), &"x".repeat(60_000))])).collect();
        assert!(merged(&sources[..17]).is_ok());
        assert_eq!(merged(&sources).err().unwrap().reason, "TooLarge");
    }

    #[test]
    fn any_merge_takes_each_key_from_its_first_source_and_reports_each_loser() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..500 {
            let mut login =
                || (rng.choice(["a.io", "A.io", "b.io", "\"c\".io"]).unwrap(), rng.choice(["1", "2"]).unwrap());
            let sources = [(); 4].map(|()| entries(&[login(), login()]));
            let result = merged(&sources).unwrap();
            let output = docker::parse(result.json.as_bytes(), Layout::Wrapped).unwrap().entries;
            let first = |key| sources.iter().find_map(|source| source.get(key));
            assert!(output.iter().all(|(key, entry)| first(key) == Some(entry)));
            for (source, share) in sources.iter().zip(&result.shares) {
                assert_eq!(share.lost.len(), source.iter().filter(|(key, entry)| output[*key] != **entry).count());
            }
            let halves = [&sources[..2], &sources[2..]].map(|half| merged(half).unwrap().json);
            let halves = halves.map(|json| docker::parse(json.as_bytes(), Layout::Wrapped).unwrap().entries);
            assert_eq!(merged(&halves).unwrap().json, result.json);
        }
    }
}
