//! The wait of a new CA, by example.

use super::*;

const OVERLAP: i64 = 600;
/// From the pass that sees the CA trusted: the overlap, a tenth of it, and the second that has begun.
const WAIT: i64 = 661;
const NOW: Time = 2 * DAY;

/// A replica with `--ca-overlap` and no bundles beside the Secret.
fn overlapping(given: &Given, own: &str, held: &Held, now: Time) -> Choice {
    let (own, is_trusted) = (names(own), held.pair.trust.contains(given.ca.cert()));
    let issuer = Issuer { overlap: OVERLAP, is_trusted, ..Issuer::of(given, &own, 3) };
    decide(&Mode::Issue(issuer), &valid(held), Some(held), Some(held), now)
}

/// The Secret once the wait for `new` has started.
fn waiting(old: &Held, new: &Given, now: Time) -> Held {
    saved(overlapping(new, "web", &saved(overlapping(new, "web", old, now)), now))
}

fn renewed(previous: &Ca, made: Time, lifetime: i64) -> Given {
    let mut given = Given::new(Ca::generate(made, lifetime).unwrap(), None, made);
    given.previous = Some(previous.clone());
    given
}

#[test]
fn a_new_ca_is_trusted_for_the_overlap_before_it_signs_also_for_replicas_without_the_flag_or_the_ca() {
    let (old, new) = (ca(0), given(&ca(DAY)));
    let before = first(&old, "web", 0);
    let held = waiting(&before, &new, NOW);
    assert!(held.pair.leaf == before.pair.leaf && held.pair.trust == [old.cert().clone(), new.ca.cert().clone()]);
    for other in [&new, &given(&old)] {
        assert!(unsaved(issue(other, "web", &valid(&held), None, NOW + WAIT - 1), None) == held);
    }
    assert_eq!(overlapping(&new, "web", &held, NOW + 9).next, Some(NOW + WAIT));
    let after = saved(overlapping(&new, "web", &held, NOW + WAIT));
    assert!(new.ca.signed(&after.pair) && after.notes.next.is_none() && after.pair.trust.len() == 2);
}

#[test]
fn meanwhile_only_the_old_ca_signs_and_without_its_key_the_wait_ends_just_before_the_leaf() {
    let (old, new, late) = (ca(0), ca(DAY), LIFETIME - 400);
    let (before, knew_both) = (first(&old, "web", 0), Given::new(new.clone(), Some(&given(&old)), DAY));
    let more = saved(overlapping(&knew_both, "pod", &waiting(&before, &knew_both, NOW), NOW));
    assert!(old.signed(&more.pair) && more.pair.leaf.names == names("pod,web") && more.pair.trust.len() == 2);
    assert_eq!(overlapping(&knew_both, "web", &waiting(&before, &knew_both, late), late).next, Some(late + WAIT));

    let held = waiting(&before, &given(&new), late);
    assert!(unsaved(overlapping(&given(&new), "pod", &held, late), Some("AwaitingCa")) == held);
    assert_eq!(overlapping(&given(&new), "web", &held, late).next, Some(LIFETIME - 300));
    assert!(new.signed(&saved(overlapping(&given(&new), "web", &held, LIFETIME - 300)).pair));
}

#[test]
fn a_next_ca_goes_when_it_is_taken_back_superseded_or_abandoned() {
    let (old, new, newest) = (ca(0), ca(DAY), ca(DAY + 1));
    let before = first(&old, "web", 0);
    let held = waiting(&before, &given(&new), NOW);
    let back = saved(overlapping(&Given::new(old.clone(), Some(&given(&new)), NOW), "web", &held, NOW));
    assert!(back.pair == before.pair && back.notes.next.is_none());
    unsaved(overlapping(&given(&new), "web", &back, NOW), Some("NewerCa"));

    let superseded = waiting(&held, &given(&newest), NOW + 9);
    assert!(superseded.pair.trust == [old.cert().clone(), newest.cert().clone()]);
    assert_eq!(superseded.notes.next.as_ref().unwrap().signs_at, Some(NOW + 9 + WAIT));
    unsaved(overlapping(&given(&new), "web", &superseded, NOW + WAIT), Some("NewerCa"));

    assert!(saved(overlapping(&given(&old), "web", &held, NOW + WAIT + HOUR)) == before);
}

#[test]
fn a_renewal_overlaps_for_a_tenth_of_the_lifetime_and_at_most_thirty_days() {
    let old = ca(0);
    for (lifetime, overlap) in [(100 * DAY, 10 * DAY), (3653 * DAY, 30 * DAY)] {
        let held = waiting(&first(&old, "web", 0), &renewed(&old, NOW, lifetime), NOW);
        assert_eq!(held.notes.next.unwrap().signs_at, Some(NOW + 1 + overlap + 300));
    }
}

#[test]
fn a_first_leaf_joins_the_peers_that_are_in_the_middle_of_a_renewal() {
    let old = ca(0);
    let given = renewed(&old, NOW, 100 * DAY);
    let stages = [9, 11, 21].map(|days| {
        let held = saved(issue(&given, "web", &Stored::Absent, None, NOW + days * DAY));
        assert!(unsaved(issue(&given, "web", &valid(&held), None, NOW + days * DAY), None) == held);
        (old.signed(&held.pair), held.pair.trust.len())
    });
    assert_eq!(stages, [(true, 2), (false, 2), (false, 1)]);
}
