//! What a ManagedToken's `Ready` claims.

use serde_json::Value;

use super::view::{Faults, View, annotation, entries, has_passed};
use crate::Object;

const EXPIRY: &str = "quintet.dev/expires-at";

pub async fn faults(view: &mut View<'_>, resource: &Value) -> Option<Faults> {
    let (mut faults, wanted) = (Faults::default(), &resource["spec"]["secret"]);
    let name = wanted["name"].as_str().unwrap_or(resource.name());
    let secret = view.secret(resource.namespace(), name).await?;
    let key = match wanted["key"].as_str() {
        Some(key) => key,
        None if wanted["format"] == "BasicAuth" => "password",
        None if resource["spec"]["githubRunner"].is_object() => "runnertoken",
        None => "token",
    };
    let Some(token) = secret.value(key).filter(|token| !token.is_empty()) else {
        faults.unusable.push(format!("there is no token in Secret {name}"));
        return Some(faults);
    };
    let (expiry, is_good) = (annotation(&secret, EXPIRY), view.is_good(&token));
    if is_good == Some(false) || has_passed(expiry) {
        faults.unusable.push("its token has expired".to_owned());
    }
    if is_good.is_none() && !written_with_its_expiry(&secret, key) {
        faults.stale.push("someone else wrote its token".to_owned());
    }
    if resource["status"]["expiresAt"] != expiry {
        faults.stale.push(format!("its status does not give the expiry of its token, {expiry}"));
    }
    let due = resource.text("/status/nextRefreshAt");
    if has_passed(due) {
        faults.stale.push(format!("its refresh was due at {due}"));
    }
    for (key, _) in entries(&wanted["extraData"]).filter(|(key, text)| secret.value(key).as_deref() != text.as_str()) {
        faults.stale.push(format!("its Secret has another {key} than it asks for"));
    }
    for key in entries(&wanted["template"]).map(|(key, _)| key).filter(|key| secret["data"][key].is_null()) {
        faults.stale.push(format!("its Secret lacks the key {key}"));
    }
    if wanted["format"] == "DockerConfig" && !secret.value(".dockerconfigjson").is_some_and(|it| it.contains(&token)) {
        faults.stale.push("its Docker config does not hold its token".to_owned());
    }
    faults.compare(&secret, "labels", &wanted["labels"]);
    faults.compare(&secret, "annotations", &wanted["annotations"]);
    Some(faults)
}

/// The API server records who last changed each field.
fn written_with_its_expiry(secret: &Value, key: &str) -> bool {
    secret.items("/metadata/managedFields").iter().map(|entry| &entry["fieldsV1"]).any(|fields| {
        fields["f:data"][format!("f:{key}")].is_object()
            && fields["f:metadata"]["f:annotations"][format!("f:{EXPIRY}")].is_object()
    })
}
