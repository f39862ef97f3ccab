//! What rancher/dynamiclistener leaves behind, made here with OpenSSL in its formats.

use std::path::Path;

use quintet_tests::daemon::scratch;
use quintet_tests::pki::Pair;
use quintet_tests::{Object, Value, World, e2e, json};

use crate::support::*;

const FINGERPRINT: &str = "listener.cattle.io/fingerprint";
const LONG_NAME: &str = "longhorn-admission-webhook.longhorn-system.svc";

async fn fingerprint(dir: &Path, file: &str) -> String {
    let printed = openssl(dir, &format!("x509 -noout -fingerprint -sha1 -in {file}")).await.unwrap();
    format!("SHA1={}", printed.trim().rsplit('=').next().unwrap().replace(':', ""))
}

/// The CA's Secret and the serving Secret: SEC1 keys, serial 0, the CA behind the leaf, and no `ca.crt`.
async fn leftovers(world: &World) -> (Value, Value) {
    let dir = scratch("dynamiclistener");
    let request = "req -x509 -config /dev/null -addext keyUsage=critical,digitalSignature,keyEncipherment";
    for command in [
        "ecparam -genkey -noout -name prime256v1 -out ca.key".to_owned(),
        "ecparam -genkey -noout -name prime256v1 -out leaf.key".to_owned(),
        format!(
            "{request},keyCertSign -addext basicConstraints=critical,CA:TRUE -key ca.key -out ca.crt -days 3650 \
             -set_serial 0 -subj /O=dynamiclistener-org/CN=dynamiclistener-ca@1700000000"
        ),
        format!(
            "{request} -addext extendedKeyUsage=serverAuth -addext subjectAltName=DNS:web,IP:10.43.0.1,IP:::1 \
             -key leaf.key -out leaf.crt -days 365 -CA ca.crt -CAkey ca.key -subj /O=dynamic/CN=dynamic"
        ),
    ] {
        openssl(&dir, &command).await.unwrap();
    }
    let [ca, ca_key, leaf, key] = ["ca.crt", "ca.key", "leaf.crt", "leaf.key"].map(|name| read(&dir, name).unwrap());
    let mut serving = tls_secret(world, SECRET, &Pair { cert: leaf + &ca, key });
    serving["metadata"]["annotations"] = json!({
        FINGERPRINT: fingerprint(&dir, "leaf.crt").await,
        "listener.cattle.io/cn-web": "web",
        "listener.cattle.io/cn-10.43.0.1": "10.43.0.1",
        "listener.cattle.io/cn-__1-f16284": "::1",
    });
    (tls_secret(world, CA_SECRET, &Pair { cert: ca, key: ca_key }), serving)
}

#[test]
fn its_secrets_open_unchanged_and_its_annotations_stay_current() {
    e2e(async |world| {
        let (release, (ca, mut serving)) = (install(world).await, leftovers(world).await);
        serving["metadata"]["annotations"]["listener.cattle.io/cn-unsigned"] = "unsigned".into();
        let ca = world.api.create(&ca).await;
        world.api.create(&serving).await;
        let mut replicas = vec![world.spawn(launch(&release, &["--ca-secret=web-ca", "--san=web"]).await)];
        let opened = agreed(world, &replicas, |secret| secret.value("ca.crt") == ca.value("tls.crt")).await;
        assert!(["tls.crt", "tls.key"].iter().all(|key| opened["data"][key] == serving["data"][key]));

        let more = format!("--san={LONG_NAME},*.example.com,2001:db8::1");
        replicas.push(world.spawn(launch(&release, &["--ca-secret=web-ca", &more]).await));
        let mut secret = agreed(world, &replicas, |secret| names(secret) == ["*.example.com", LONG_NAME, "web"]).await;
        verify(&dir(&replicas[0]), "::1").await;
        secret["metadata"]["annotations"].as_object_mut().unwrap().retain(|key, _| key.starts_with("listener"));
        let expected = json!({
            FINGERPRINT: fingerprint(&dir(&replicas[0]), "tls.crt").await,
            "listener.cattle.io/cn-web": "web",
            "listener.cattle.io/cn-10.43.0.1": "10.43.0.1",
            "listener.cattle.io/cn-__1-f16284": "::1",
            "listener.cattle.io/cn-2001_db8__1-387193": "2001:db8::1",
            "listener.cattle.io/cn-_.example.com-36b9f3": "*.example.com",
            "listener.cattle.io/cn-longhorn-admission-webhook.longhor-59584d": LONG_NAME,
        });
        assert_eq!(secret["metadata"]["annotations"], expected);
        assert_eq!(get(world, CA_SECRET).await, ca);
    });
}

#[test]
fn its_file_alone_is_enough_to_serve_and_to_restore_the_secret() {
    e2e(async |world| {
        let (release, (_, serving)) = (install(world).await, leftovers(world).await);
        let mirror = launch(&release, &[]).await;
        let metadata = json!({"creationTimestamp": null, "annotations": serving["metadata"]["annotations"]});
        let file = json!({"metadata": metadata, "data": serving["data"], "type": serving["type"]}).to_string() + "\n";
        put(&mirror.path("/var/run/tls"), "dynamic-cert.json", &file);
        let replicas = [world.spawn(mirror)];
        let secret = agreed(world, &replicas, |secret| secret.data() == serving.data()).await;
        assert_eq!(secret["metadata"]["annotations"][FINGERPRINT], metadata["annotations"][FINGERPRINT]);
        assert_eq!(read(&dir(&replicas[0]), "dynamic-cert.json").unwrap(), file);

        set_pair(world, SECRET, &pair(world)).await;
        let is_current = |now: &Value| now["metadata"]["annotations"]["listener.cattle.io/cn-10.43.0.1"].is_null();
        let secret = agreed(world, &replicas, is_current).await;
        assert_eq!(secret["metadata"]["annotations"][FINGERPRINT], fingerprint(&dir(&replicas[0]), "tls.crt").await);
    });
}
