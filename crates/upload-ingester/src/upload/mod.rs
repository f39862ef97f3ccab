//! Taking in the uploads of one RemoteSecret, oldest first.
//!
//! An upload is deleted only after its receipt is written, and the next one starts only after that.
//! So after a crash at most one upload is applied again, onto its own result, which changes nothing.

mod plan;
mod report;

use common::secret::{self, Data, Step};
use common::{Key, Problem, problem};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;

use crate::api::{Receipt, RemoteSecret, Spec, Status};
use crate::context::Context;
use crate::reconcile::Pass;
use crate::store::Stored;
use crate::{audit, delivery, names, status, store};
pub use plan::{Pending, check_keys};
use plan::{Turn, Upload};
use report::Failure;
pub use report::{Reports, Stage};

/// The uploads that wait for the RemoteSecret `owner`, oldest first.
pub fn pending(context: &Context, owner: &Key) -> Vec<Pending> {
    let pick = |_: &Key, upload: &Pending| upload.is_for(&owner.name).then(|| upload.clone());
    let mut uploads = context.uploads.select(Some(&owner.namespace), pick);
    uploads.sort_by_key(|upload| upload.version);
    uploads
}

/// Applies `uploads`. An invalid one is reported and passed over. Any other failure holds up those
/// behind it, so that the order is kept, and is returned.
pub async fn ingest(pass: &mut Pass<'_>, uploads: &[Pending]) -> Result<(), Problem> {
    let (mut rejected, mut result) = (Vec::new(), Ok(()));
    for (position, pending) in uploads.iter().enumerate() {
        let mut keys = Vec::new();
        match take(pass, pending, &mut keys).await {
            Ok(()) => {}
            Err(failure) if failure.problem.is_stale() => return Err(failure.problem),
            Err(failure) if failure.is_rejection => rejected.push((pending, failure, keys)),
            Err(failure) => {
                // A deletion that seems to fail may have worked, and nothing would then remove its Event.
                if pending.turn(pass.resource.as_ref()) != Turn::Stored {
                    pass.context.reports.failed(pending, &failure, &keys).await;
                }
                hold(pass, &uploads[position + 1..], failure.stage, &failure.problem).await;
                result = Err(failure.problem);
                break;
            }
        }
    }
    for (pending, mut failure, keys) in rejected {
        if let Turn::Superseded(problem) = pending.turn(pass.resource.as_ref()) {
            failure = Failure::invalid(problem);
        }
        result = result.and(reject(pass, pending, &failure, &keys).await);
    }
    result
}

/// Reports that `uploads` have to wait.
pub async fn hold(pass: &Pass<'_>, uploads: &[Pending], stage: Stage, problem: &Problem) {
    for pending in uploads.iter().filter(|_| !problem.is_stale()) {
        pass.context.reports.failed(pending, &stage.failure(problem.clone()), &[]).await;
    }
}

/// Stores and deletes one upload. `keys` gets the names of its keys.
async fn take(pass: &mut Pass<'_>, pending: &Pending, keys: &mut Vec<String>) -> Result<(), Failure> {
    match pending.turn(pass.resource.as_ref()) {
        Turn::Superseded(problem) => return Err(Failure::invalid(problem)),
        Turn::Stored => {}
        Turn::Due => {
            let Some(upload) = read(pass.context, pending).await.map_err(|it| Stage::Find.failure(it))? else {
                return Ok(());
            };
            keys.extend(upload.data.keys().cloned());
            upload.check_name().map_err(Failure::invalid)?;
            if !admit(pass, &upload).await? {
                return Ok(());
            }
            let data = save(pass, pending, upload).await?;
            write_receipt(pass, pending, data).await.map_err(|it| Stage::Store.failure(it))?;
        }
    }
    // The Event goes first: once the upload is gone, nothing would bring us back to it.
    pass.context.reports.succeeded(pending).await.map_err(|it| Stage::Store.failure(it))?;
    delete(pass.context, pending).await.map_err(|it| Stage::Store.failure(it))
}

/// Reads the very version that the watch showed, or `None` if it no longer waits.
async fn read(context: &Context, pending: &Pending) -> Result<Option<Upload>, Problem> {
    let Some(secret) = secret::get(&context.process.client, &pending.key).await? else { return Ok(None) };
    match Pending::of(&secret.metadata) {
        None => Ok(None),
        Some(current) if current == *pending => Ok(Some(secret.into())),
        // Others may have come in between, and only the watch can tell.
        Some(_) => Err(Problem::stale(format_args!("upload {}", pending.key))),
    }
}

/// Checks what can be checked without the store, and only then creates a missing RemoteSecret.
/// Returns false if the namespace is being deleted.
async fn admit(pass: &mut Pass<'_>, upload: &Upload) -> Result<bool, Failure> {
    match (&pass.resource, upload.is_partial()) {
        (Some(_), true) => Ok(true),
        (Some(resource), false) => upload.check_full(&resource.spec.secret).map(|()| true).map_err(Failure::invalid),
        (None, true) => {
            let message = format!("remote secret does not exist: {}; make a full upload first", pass.key);
            Err(Failure { stage: Stage::Find, ..Failure::invalid(Problem::await_edit("InvalidUpload", message)) })
        }
        (None, false) => {
            let spec = upload.new_spec().map_err(Failure::invalid)?;
            upload.check_full(&spec.secret).map_err(Failure::invalid)?;
            create(pass, spec).await.map_err(|it| Stage::Create.failure(it))
        }
    }
}

async fn create(pass: &mut Pass<'_>, spec: Spec) -> Result<bool, Problem> {
    let mut resource = RemoteSecret::new(&pass.key.name, spec);
    resource.metadata.finalizers = Some(vec![names::STORAGE_FINALIZER.to_owned(), names::TARGETS_FINALIZER.to_owned()]);
    match pass.api().create(&PostParams::default(), &resource).await {
        Ok(created) => {
            audit::done(pass.key, "create", format_args!("RemoteSecret {}", pass.key), []);
            pass.remember(created);
            Ok(true)
        }
        Err(error) if problem::is_namespace_terminating(&error) => Ok(false),
        Err(error) => Err(Problem::kube(format_args!("create RemoteSecret {}", pass.key), &error)),
    }
}

/// Puts the upload's result in the store, unless it is already there, and returns it.
async fn save(pass: &mut Pass<'_>, pending: &Pending, upload: Upload) -> Result<Data, Failure> {
    let store = &pass.context.store;
    let record = |action, data: &Data| {
        audit::done(&pending.owner(), action, format_args!("upload {}", pending.key), data.keys());
    };
    // A first upload rarely finds data, and the check-and-set fails if it does. Any failure takes the long way.
    let is_first = !upload.is_partial() && pass.status().secret.is_none() && store.creates_unread();
    if is_first && store.write(pass.key, &upload.data, &Stored::default(), &pending.id()).await.is_ok() {
        record("store", &upload.data);
        return Ok(upload.data);
    }
    let read = store.read(pass.key).await;
    pass.data = Some(read.as_ref().map(|stored| stored.data.clone()).map_err(Problem::clone));
    let stored = read.map_err(|it| Stage::Store.failure(it))?;
    let (action, data) = match (&pass.resource, upload.is_partial()) {
        (Some(resource), true) => {
            ("merge", upload.merge(&resource.spec.secret, stored.data.as_ref()).map_err(Failure::invalid)?)
        }
        _ => ("store", upload.data),
    };
    if stored.data.as_ref() != Some(&data) {
        store.write(pass.key, &data, &stored, &pending.id()).await.map_err(|problem| match problem.reason {
            store::TOO_LARGE => Failure::invalid(problem),
            _ => Stage::Store.failure(problem),
        })?;
        record(action, &data);
    }
    Ok(data)
}

/// Writes the receipt. The same write announces the places that delivery is about to fill.
async fn write_receipt(pass: &mut Pass<'_>, pending: &Pending, data: Data) -> Result<(), Problem> {
    let resource = pass.existing()?;
    let receipt = Receipt {
        name: pending.key.name.clone(),
        uid: pending.uid.clone(),
        resource_version: pending.version.to_string(),
        remote_secret_uid: resource.metadata.uid.clone().unwrap_or_default(),
        stored_at: Time(common::status::whole_seconds(Timestamp::now())),
    };
    let targets = delivery::plan(pass.context, resource).entries();
    let status = Status { last_upload: Some(receipt), secret: Some(status::keys(&data)), targets, ..pass.status() };
    pass.data = Some(Ok(Some(data)));
    pass.write_status(status).await?;
    if pending.turn(pass.resource.as_ref()) == Turn::Stored {
        return Ok(());
    }
    let message = format!(
        "the data of {} is stored, but the RemoteSecret CRD has no status.lastUpload for its receipt; have an admin \
         upgrade the CRD",
        pass.key
    );
    Err(Problem::retry("OutdatedCrd", message))
}

/// Deletes the very version that was seen, so that a newer upload of the same name survives.
async fn delete(context: &Context, pending: &Pending) -> Result<(), Problem> {
    let (uid, resource_version) = (Some(pending.uid.clone()), Some(pending.version.to_string()));
    let step = Step::Delete(Box::new(ObjectMeta { uid, resource_version, ..ObjectMeta::default() }));
    secret::write(&context.process.client, &pending.key, step).await?;
    audit::done(&pending.owner(), "delete", format_args!("upload {}", pending.key), []);
    Ok(())
}

async fn reject(pass: &Pass<'_>, pending: &Pending, failure: &Failure, keys: &[String]) -> Result<(), Problem> {
    let context = pass.context;
    let rejected_for = context.reports.failed(pending, failure, keys).await;
    match context.delete_rejected_after.map(|limit| limit.saturating_sub(rejected_for)) {
        Some(left) if left.is_zero() => return delete(context, pending).await,
        Some(left) => context.queue.add_after(pass.key.clone(), left),
        None => {}
    }
    context.queue.add_after(pass.key.clone(), context.reports.next_check(pending));
    Ok(())
}
