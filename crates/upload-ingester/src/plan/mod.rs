//! What to do, as pure functions of what was observed and the time.

mod links;
mod naming;
pub mod secrets;
mod sites;
mod spec;

use std::fmt;
use std::sync::Arc;

use common::Problem;
use common::secret::{self, Data, Wanted};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;

use crate::api::{Receipt, Spec, Status, StoredKeys};
use crate::observed::{Observed, Rejection};
use crate::upload::{Failure, Pending, Stage, Turn, Upload};
pub use links::Links;
pub use sites::{Place, Plan, Site};
pub use spec::Account;

/// One write to the RemoteSecret, its uploads or its data.
pub enum Step {
    /// Put the finalizers on.
    Hold,
    Create(Box<Spec>),
    /// Put this mark on a rejected upload.
    Supersede(Pending, String),
    /// Replace the stored data with the result of an upload, which is a merge or not.
    Store(Pending, Arc<Data>, bool),
    Status(Box<Status>),
    DeleteUpload(Pending),
    DeleteData,
    /// Take these finalizers off.
    Release(Vec<&'static str>),
}

/// One write in a target's namespace. A Secret comes with what was read of it.
pub enum Change {
    Deliver(Box<Wanted>, secret::Step, Option<Secret>),
    /// These two start with the audit line's action.
    Release(&'static str, secret::Step, Secret),
    Account(&'static str, ServiceAccount),
    DeleteAccount(ObjectMeta),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hold => write!(f, "add the finalizers"),
            Self::Create(_) => write!(f, "create the RemoteSecret"),
            Self::Supersede(upload, _) => write!(f, "mark upload {} as superseded", upload.key),
            Self::Store(upload, ..) => write!(f, "store upload {}", upload.key),
            Self::Status(_) => write!(f, "write the status"),
            Self::DeleteUpload(upload) => write!(f, "delete upload {}", upload.key),
            Self::DeleteData => write!(f, "delete the stored data"),
            Self::Release(finalizers) => write!(f, "remove the finalizers {finalizers:?}"),
        }
    }
}

/// Whether a later upload has passed this one. Its mark decides, and only without one the receipt.
pub fn is_superseded(observed: &Observed<'_>, pending: &Pending, upload: &Upload) -> bool {
    upload.is_superseded().unwrap_or(matches!(pending.turn(observed.resource.as_ref()), Turn::Superseded(_)))
}

/// Checks what can be checked without the store, and only then creates a missing RemoteSecret.
pub fn admit(observed: &Observed<'_>, pending: &Pending, upload: &Upload) -> Result<Option<Step>, Failure> {
    if is_superseded(observed, pending, upload) {
        return Err(pending.superseded().into());
    }
    upload.check_name()?;
    match (&observed.resource, upload.is_partial()) {
        (Some(_), true) => Ok(None),
        (Some(resource), false) => upload.check_full(&resource.spec.secret).map(|()| None).map_err(Failure::from),
        (None, true) => {
            let message = format!("remote secret does not exist: {}; make a full upload first", observed.key);
            Err(Failure { stage: Stage::Find, ..Problem::await_edit("InvalidUpload", message).into() })
        }
        (None, false) => {
            let spec = upload.new_spec()?;
            upload.check_full(&spec.secret)?;
            Ok(Some(Step::Create(Box::new(spec))))
        }
    }
}

/// Puts an upload's result in the store, unless it is already there, and then its receipt in the status.
/// The same write announces the places that delivery is about to fill. The rejected uploads before it are
/// marked first, or a crash could leave one due that the new data makes valid.
pub fn plan(observed: &Observed<'_>, pending: &Pending, upload: &Upload, now: Timestamp) -> Result<Vec<Step>, Failure> {
    let resource = observed.existing().map_err(Stage::Store.failure())?;
    let stored = observed.stored().map_err(Stage::Store.failure())?.data;
    let data = match upload.is_partial() {
        true => Arc::new(upload.merge(&resource.spec.secret, stored.as_deref())?),
        false => upload.data.clone(),
    };
    let receipt = Receipt {
        name: pending.key.name.clone(),
        uid: pending.uid.clone(),
        resource_version: pending.version.to_string(),
        remote_secret_uid: resource.metadata.uid.clone().unwrap_or_default(),
        stored_at: Time(common::status::whole_seconds(now)),
    };
    let targets = Plan::new(resource, observed.rules, &observed.marked).entries();
    let status =
        Status { last_upload: Some(receipt), secret: Some(StoredKeys::of(&data)), targets, ..observed.status() };
    let store = (stored.as_ref() != Some(&data)).then(|| Step::Store(pending.clone(), data, upload.is_partial()));
    Ok(supersede(observed, |_| true).into_iter().chain(store).chain([Step::Status(Box::new(status))]).collect())
}

/// Marks the rejected uploads that `is_passed` picks, unless they are marked.
pub fn supersede(observed: &Observed<'_>, is_passed: fn(&Rejection) -> bool) -> Vec<Step> {
    let passed = observed.rejected.iter().filter(|rejection| is_passed(rejection));
    passed.filter_map(|it| Some(Step::Supersede(it.upload.clone(), it.mark.clone()?))).collect()
}
