//! Scenarios.

use crate::faults::Scenario;

pub fn all() -> Vec<Scenario> {
    Vec::new()
}
