//! What it means that all is right.

use quintet_tests::Object;

use super::stage::Stage;
use super::tenants::Diary;

/// The first thing that is not as it should be.
pub async fn first_wrong(stage: &Stage<'_>, diary: &Diary) -> Option<String> {
    let (world, api) = (stage.world, &stage.world.api);
    if let Some(controller) = stage.controllers.iter().find(|controller| !controller.is_running()) {
        return Some(format!("{} has ended", controller.name()));
    }
    for kind in ["ManagedToken", "RemoteSecret", "ImagePullSecret"] {
        if let Some(it) = api.list(kind, "").await.iter().find(|it| it.condition("Ready")["status"] != "True") {
            return Some(format!("{kind} {}/{} is not Ready: {}", it.namespace(), it.name(), it.condition("Ready")));
        }
    }
    if let Some(finding) = world.judge.look().await.expect("the API server to answer").pop() {
        return Some(finding);
    }
    if let Some(upload) = diary.undelivered(stage).await.pop() {
        return Some(format!("upload {upload} is not delivered"));
    }
    let identity = api.get("Secret", &world.system, "bridge-installation").await.unwrap_or_default();
    if identity.value("token").and_then(|token| stage.bridge.holder(&token)).is_none() {
        return Some("Bridge does not accept the token".to_owned());
    }
    if stage.bridge.installations() != 1 {
        return Some(format!("Bridge has {} installations", stage.bridge.installations()));
    }
    let certificate = api.get("Secret", &world.system, "tls-storage-tls").await.and_then(|it| it.value("tls.crt"));
    let file = stage.controllers.last()?.launch().path("/var/run/tls/tls.crt");
    let agree = certificate.is_some() && std::fs::read_to_string(file).ok() == certificate;
    (!agree).then(|| "the certificate on disk is not the Secret's".to_owned())
}
