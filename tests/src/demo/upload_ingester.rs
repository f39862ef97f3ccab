//! upload-ingester stores an upload, delivers it, and repairs what it delivered.

use serde_json::json;

use super::{heading, repair, say};
use crate::{Object, World, api};

const NAME: &str = "upload-ingester";

pub async fn run(world: &World) {
    heading(NAME, "moves an upload into its store (Secrets in its own namespace) and delivers the data");
    let (api, ns) = (&world.api, &world.namespace);
    world.start(NAME, json!({})).await;
    for file in ["remote-secret.yaml", "upload.yaml"] {
        let manifest = crate::example(&format!("{NAME}/{file}"));
        api.apply_yaml("", &manifest.replace("namespace: ci", &format!("namespace: {ns}"))).await;
    }
    let resource = api.wait_ready("RemoteSecret", ns, "db").await;
    api.wait_gone("Secret", ns, "db-upload").await;
    let delivered = api.wait("Secret", ns, "db-login", |secret| secret.value("password").is_some()).await;
    say(format_args!("upload {} was stored, given a receipt and deleted", resource.text("/status/lastUpload/name")));
    say(format_args!("Secret {ns}/db-login holds its data, and ServiceAccount db-client refers to that"));

    let is_right = |secret: &serde_json::Value| secret.data() == delivered.data();
    repair("deleted the delivered Secret; it was restored from the store", async {
        api.delete("Secret", ns, "db-login").await;
        api.wait("Secret", ns, "db-login", is_right).await;
    })
    .await;
    repair("corrupted its password; the right one was back", async {
        api.patch("Secret", ns, "db-login", &json!({"data": {"password": api::encode("wrong")}})).await;
        api.wait("Secret", ns, "db-login", is_right).await;
    })
    .await;

    let mut invalid = api::documents(&crate::example(&format!("{NAME}/upload.yaml"))).remove(0);
    (invalid["metadata"]["namespace"], invalid["stringData"]) = (ns.as_str().into(), json!({"username": "app"}));
    api.create(&invalid).await;
    let event = api.wait("Event", ns, "db-upload", |_| true).await;
    assert!(api.get("Secret", ns, "db-upload").await.is_some(), "an upload that was not stored is gone");
    say(format_args!("an upload without a password was kept, with the Event \"{}\"", event.text("/message")));
    api.delete("Secret", ns, "db-upload").await;
}
