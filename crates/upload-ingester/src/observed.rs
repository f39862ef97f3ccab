//! What a pass knows. Reads fill it in, and each write keeps it current.

use common::{Key, Problem};

use crate::api::{RemoteSecret, Status};
use crate::route::Rules;
use crate::store::Stored;
use crate::upload::Pending;

pub struct Observed<'a> {
    pub key: &'a Key,
    pub rules: &'a Rules,
    pub resource: Option<RemoteSecret>,
    /// The uploads that waited when the pass began, oldest first.
    pub uploads: &'a [Pending],
    /// The local Secrets that are marked as its own, if a generated name may have to be found among them.
    pub marked: Vec<Key>,
    /// What the store holds, once that was read.
    pub stored: Option<Result<Stored, Problem>>,
}

impl Observed<'_> {
    pub fn existing(&self) -> Result<&RemoteSecret, Problem> {
        self.resource.as_ref().ok_or_else(|| Problem::stale(format_args!("RemoteSecret {}", self.key)))
    }

    pub fn status(&self) -> Status {
        self.resource.as_ref().and_then(|resource| resource.status.clone()).unwrap_or_default()
    }

    /// What the store holds. Unread, it is taken to be empty.
    pub fn stored(&self) -> Result<Stored, Problem> {
        self.stored.clone().unwrap_or_else(|| Ok(Stored::default()))
    }

    pub fn is_deleted(&self) -> bool {
        self.resource.as_ref().is_some_and(|resource| resource.metadata.deletion_timestamp.is_some())
    }
}
