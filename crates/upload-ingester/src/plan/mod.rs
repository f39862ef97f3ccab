//! What to do, as pure functions of what was observed and the time.

pub mod data;
mod links;
mod naming;
mod place;
pub mod secrets;
mod sites;
mod spec;
mod step;
mod uploads;

pub use links::{Links, PULL_SECRETS};
pub use place::Place;
pub use sites::{Plan, Site};
pub use spec::Account;
pub use step::{Change, Step};
pub use uploads::{admit, is_superseded, plan, supersede};
