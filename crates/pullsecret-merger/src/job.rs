//! What a pass is about.

use std::fmt;

use common::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Read a rule's sources and merge them.
    Rule(String),
    Copy(Key),
    Account(Key),
    /// Say how a rule is doing.
    Report(String),
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(name) => write!(f, "rule {name}"),
            Self::Copy(key) => write!(f, "Secret {key}"),
            Self::Account(key) => write!(f, "ServiceAccount {key}"),
            Self::Report(name) => write!(f, "status of rule {name}"),
        }
    }
}
