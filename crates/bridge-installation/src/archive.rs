//! The keys `bridge-token--<time>`, which keep what was displaced from `bridge-token`.

use common::secret::Data;
use k8s_openapi::jiff::civil::{Date, DateTime};
use k8s_openapi::jiff::tz::Offset;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::identity::Identity;

/// How many archives stay.
pub const KEPT: usize = 3;
/// A corrupt value is cut to this size, so that it cannot crowd the identity out of the Secret.
pub const MAX_SIZE: usize = 64 * 1024;
const PREFIX: &str = "bridge-token--";
/// It sorts by time, and after the bare dates of the same year that the original program wrote.
const TIME: &str = "%Y%m%dT%H%M%SZ";

/// Whether a data key names an archive, of ours or of the original program.
pub fn is_key(key: &str) -> bool {
    time_of(key).is_some() || key.strip_prefix(PREFIX).is_some_and(|date| Date::strptime("%Y-%m-%d", date).is_ok())
}

fn time_of(key: &str) -> Option<DateTime> {
    DateTime::strptime(TIME, key.strip_prefix(PREFIX)?).ok()
}

/// Adds `value` and drops the oldest others, unless it is there already. Returns the new key.
pub fn add(archives: &mut Data, value: &[u8], now: Timestamp) -> Option<String> {
    if archives.values().any(|archived| covers(archived, value)) {
        return None;
    }
    let times = archives.keys().filter_map(|key| time_of(key));
    let free = times.map(|time| time.saturating_add(SignedDuration::from_secs(1)));
    let key = format!("{PREFIX}{}", free.fold(Offset::UTC.to_datetime(now), DateTime::max).strftime(TIME));
    while archives.len() >= KEPT {
        archives.pop_first();
    }
    archives.insert(key.clone(), value.to_vec());
    Some(key)
}

/// Whether any token of that installation is archived.
pub fn knows(archives: &Data, installation: &Identity) -> bool {
    archives.values().filter_map(|value| Identity::parse(value)).any(|archived| archived.id == installation.id)
}

/// A replica that lags holds an older token of the identity that another has just archived.
fn covers(archived: &[u8], value: &[u8]) -> bool {
    let pair = || Identity::parse(archived).zip(Identity::parse(value));
    archived == value || pair().is_some_and(|(archived, new)| archived.id == new.id && archived.expiry() > new.expiry())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::tests::identity;

    #[test]
    fn the_newest_three_stay_even_within_one_second() {
        let mut archives = Data::from([("bridge-token--1970-01-01".to_owned(), b"the original's".to_vec())]);
        for value in 0..6 {
            assert!(is_key(&add(&mut archives, &[value], Timestamp::UNIX_EPOCH).unwrap()));
        }
        assert_eq!(archives.values().collect::<Vec<_>>(), [&[3], &[4], &[5]]);
        assert_eq!(archives.keys().next().unwrap(), "bridge-token--19700101T000003Z");
    }

    #[test]
    fn a_new_archive_stays_though_the_originals_dates_lie_ahead() {
        let mut archives: Data = (1..6).map(|day| (format!("{PREFIX}2099-01-0{day}"), vec![day])).collect();
        let key = add(&mut archives, b"new", Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!((archives.len(), &archives[&key][..]), (KEPT, &b"new"[..]));
    }

    #[test]
    fn only_a_later_token_of_an_archived_identity_is_added() {
        let mut archives = Data::new();
        let added = [20, 20, 10, 30]
            .map(|expiry| add(&mut archives, &identity("one", "s", expiry).to_json(), Timestamp::UNIX_EPOCH).is_some());
        assert_eq!(added, [true, false, false, true]);
    }

    #[test]
    fn a_key_without_a_date_is_someone_elses() {
        assert!(is_key("bridge-token--0001-01-01"));
        assert!(!is_key("bridge-token--2024-01-02-backup") && !is_key("bridge-token"));
    }
}
