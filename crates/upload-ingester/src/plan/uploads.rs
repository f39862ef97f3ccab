//! What becomes of one upload.

use std::sync::Arc;

use common::Problem;
use common::secret::Data;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::data::unrecorded;
use super::sites::Plan;
use super::step::Step;
use crate::api::{Receipt, SecretSpec, StoredKeys};
use crate::failure::{Failure, Stage};
use crate::history::Revision;
use crate::observed::{Observed, Rejection};
use crate::store::{self, Stored, Write};
use crate::upload::{Intent, Pending, Turn, Upload, check_keys, invalid};

/// Whether a later upload has passed this one. Its mark decides, and only without one the receipt.
pub fn is_superseded(observed: &Observed<'_>, pending: &Pending, upload: &Upload) -> bool {
    upload.is_superseded().unwrap_or(matches!(pending.turn(observed.resource.as_ref()), Turn::Superseded(_)))
}

/// Marks the rejected uploads that `is_passed` picks, unless they are marked.
pub fn supersede(observed: &Observed<'_>, is_passed: fn(&Rejection) -> bool) -> Vec<Step> {
    let passed = observed.rejected.iter().filter(|rejection| is_passed(rejection));
    passed.filter_map(|it| Some(Step::Supersede(it.upload.clone(), it.mark.clone()?))).collect()
}

/// Checks what can be checked without the store, and only then creates a missing RemoteSecret.
pub fn admit(observed: &Observed<'_>, pending: &Pending, upload: &Upload) -> Result<Option<Step>, Failure> {
    if is_superseded(observed, pending, upload) {
        return Err(pending.superseded().into());
    }
    upload.check_name()?;
    match (&observed.resource, upload.intent()?) {
        (Some(resource), Intent::Replace) => Ok(upload.check_full(&resource.spec.secret).map(|()| None)?),
        (Some(_), _) => Ok(None),
        (None, Intent::Replace) => {
            let spec = upload.new_spec()?;
            upload.check_full(&spec.secret)?;
            Ok(Some(Step::Create(Box::new(spec))))
        }
        (None, _) => {
            let message = format!("remote secret does not exist: {}; make a full upload first", observed.key);
            Err(Failure { stage: Stage::Find, ..invalid(message).into() })
        }
    }
}

/// Puts an upload's result in the store, unless it is already there, and then its receipt in the status.
/// The same write announces the places that delivery is about to fill. The rejected uploads before it are
/// marked first, or a crash could leave one due that the new data makes valid.
pub fn plan(observed: &Observed<'_>, pending: &Pending, upload: &Upload, now: Timestamp) -> Result<Vec<Step>, Failure> {
    let (resource, mut status) = (observed.existing().map_err(Stage::Store.failure())?, observed.status());
    let (stored, intent) = (observed.stored().map_err(Stage::Store.failure())?, upload.intent()?);
    let data = match &stored.data {
        Some(data) if stored.written_by == Some(pending.id()) && stored.revision > status.revision() => data.clone(),
        _ => result(observed, &resource.spec.secret, &stored, upload)
            .map_err(|problem| doubt(observed, &stored, problem))?,
    };
    let (keys, mut steps) = (StoredKeys::of(&data), supersede(observed, |_| true));
    let restores = intent.restores();
    let action = match intent {
        Intent::Replace => "store",
        Intent::Merge => "merge",
        Intent::Restore(_) => "restore",
    };
    let mut made = None;
    let is_stored = stored.data.as_ref() == Some(&data) && !stored.is_behind;
    match unrecorded(observed, &stored, now) {
        // A crash came between storing it and its receipt.
        Some(entry) if is_stored && (status.revision() > 0 || !status.had_data()) => made = Some(entry),
        // What is about to be replaced enters the history first, or a crash would put it out of reach.
        Some(entry) => {
            entry.enter(&mut status.history);
            status.secret = stored.data.as_deref().map(StoredKeys::of);
            steps.push(Step::Status(Box::new(status.clone())));
        }
        None => {}
    }
    if !is_stored {
        let revision = stored.revision.max(status.revision()) + 1;
        made = Some(Revision::new(revision, stored.data.as_deref().unwrap_or(&Data::new()), &data, now));
        steps.push(Step::Store(Write { data, revision, id: pending.id() }));
    }
    if let Some(entry) = made {
        let (by, name) = (upload.by(), pending.key.name.clone());
        let entry = Revision {
            claimed: !by.is_empty() && !observed.rules.uploader_policy,
            by,
            upload: name,
            restores,
            ..entry
        };
        steps.push(Step::Audit(action, Box::new(entry.clone()), keys.keys.clone()));
        entry.enter(&mut status.history);
    }
    status.last_upload = Some(Receipt {
        name: pending.key.name.clone(),
        uid: pending.uid.clone(),
        resource_version: pending.version.to_string(),
        remote_secret_uid: resource.metadata.uid.clone().unwrap_or_default(),
        stored_at: Time(common::status::whole_seconds(now)),
    });
    (status.secret, status.targets) = (Some(keys), Plan::of(observed).map_err(Stage::Store.failure())?.entries());
    steps.push(Step::Status(Box::new(status)));
    Ok(steps)
}

/// The data that an upload leads to.
fn result(observed: &Observed<'_>, spec: &SecretSpec, stored: &Stored, upload: &Upload) -> Result<Arc<Data>, Problem> {
    let revision = match upload.intent()? {
        Intent::Replace => return Ok(upload.data.clone()),
        Intent::Merge => return upload.merge(spec, stored.data.as_deref()).map(Arc::new),
        Intent::Restore(revision) => revision,
    };
    // The history is this RemoteSecret's own, so it cannot lead to an earlier one of the same name.
    let (status, keep) = (observed.status(), observed.rules.keep_revisions);
    let refusal = if !status.history.iter().any(|entry| entry.revision == revision) {
        "is not in status.history; take one from there".to_owned()
    } else if let Some(data) = observed.restored.as_ref().filter(|_| revision + keep >= status.revision()) {
        return check_keys(spec, data).map(|()| data.clone());
    } else {
        format!("is no longer kept: the store has at most the last {keep} that were replaced; upload its data instead")
    };
    Err(invalid(format!("revision {revision} of {} {refusal}", observed.key)))
}

/// Nothing is rejected on a read that is behind.
fn doubt(observed: &Observed<'_>, stored: &Stored, rejection: Problem) -> Failure {
    if !stored.is_behind {
        return rejection.into();
    }
    let lagging = store::lagging(observed.key);
    let message = format!("{lagging}, after deleting this one. As it stands, {rejection}");
    Stage::Store.failure()(Problem { message, ..lagging })
}

#[cfg(test)]
mod tests;
