//! Certificates for unit tests.

use crate::ca::{Ca, Profile};
use crate::cert::Time;
use crate::name::{Name, Names};
use crate::pair::Pair;

pub const DAY: i64 = 24 * 3600;
pub const LIFETIME: i64 = 90 * DAY;

pub fn names(list: &str) -> Names {
    list.split(',').map(|name| Name::parse(name).unwrap()).collect()
}

pub fn ca(made: Time) -> Ca {
    Ca::generate(made, 3653 * DAY).unwrap()
}

pub fn leaf(ca: &Ca, list: &str, made: Time) -> Pair {
    ca.sign(&names(list), &Profile::SERVER, made, LIFETIME).unwrap()
}

/// `tls.crt`, `tls.key` and `ca.crt`.
pub fn texts(pair: &Pair) -> [String; 3] {
    let mut files = pair.files().into_iter().map(|(_, content)| String::from_utf8(content).unwrap());
    std::array::from_fn(|_| files.next().unwrap_or_default())
}
