//! Secret values that a test has planted, and the search for them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use crate::lock;

/// The values that must not leak. Clones share them, so a double can add what it issues.
#[derive(Clone, Default)]
pub struct Planted {
    values: Arc<Mutex<BTreeSet<String>>>,
    /// Split off the test's stream, so that a service which the test happens to start first shifts no marker.
    random: Arc<Mutex<fastrand::Rng>>,
}

impl Planted {
    /// Adds a value. Of one with several lines, such as a PEM key, the longest line is searched for.
    pub fn add(&self, value: &str) {
        let line = value.lines().map(str::trim).rev().max_by_key(|line| line.len()).unwrap_or_default();
        assert!(line.len() >= 8, "{value:?} is too short to search for");
        lock(&self.values).insert(line.to_owned());
    }

    /// Plants and returns a new value. It is short and has no digit, so no masking can hide its leak.
    /// It may pass for base64: add a `!` where a test needs input that is sure to be malformed.
    pub fn marker(&self) -> String {
        let letters = std::iter::repeat_with(|| lock(&self.random).lowercase());
        let value: String = "zq".chars().chain(letters.take(12)).collect();
        self.add(&value);
        value
    }

    /// The first line of `text` that holds a planted value, in any form.
    pub fn find<'a>(&self, text: &'a str) -> Option<&'a str> {
        let form = lock(&self.values).iter().flat_map(|value| forms(value)).find(|form| text.contains(form))?;
        text.lines().find(|line| line.contains(&form))
    }
}

/// A value plain, in hex, as Rust prints bytes, and as it appears inside base64 at each alignment.
fn forms(value: &str) -> Vec<String> {
    let debug = format!("{:?}", value.as_bytes());
    let mut forms = vec![value.to_owned(), hex::encode(value), debug.trim_matches(['[', ']']).to_owned()];
    for skip in 0..3 {
        let rest = &value.as_bytes()[skip..];
        let whole_groups = &rest[..rest.len() / 3 * 3];
        forms.extend([STANDARD_NO_PAD.encode(whole_groups), URL_SAFE_NO_PAD.encode(whole_groups)]);
    }
    forms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_plain_and_at_any_place_in_base64() {
        crate::seed::next_stream();
        let planted = Planted::default();
        let value = planted.marker();
        assert_eq!(planted.find("nothing\nhere"), None);
        assert!(planted.find(&format!("a\nb {value}")).is_some());
        assert!(planted.find(&format!("{:?}", format!("x{value}y").as_bytes())).is_some());
        for prefix in ["", "a", "ab"] {
            assert!(planted.find(&crate::api::encode(format!("{prefix}{value}!"))).is_some(), "{prefix:?}");
        }
    }
}
