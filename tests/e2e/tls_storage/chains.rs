//! Chains and CAs as they come, and keys that someone else wrote.

use std::path::Path;
use std::slice;

use quintet_tests::daemon::scratch;
use quintet_tests::pki::Pair;
use quintet_tests::{Object, e2e, json};

use crate::support::*;

/// A root, and an intermediate of it with twenty days left and these name constraints.
async fn hierarchy(constraints: &str) -> (String, Pair) {
    let dir = scratch("hierarchy");
    let request = "req -x509 -config /dev/null -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                   -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign \
                   -addext subjectKeyIdentifier=hash";
    openssl(&dir, &format!("{request} -days 400 -subj /CN=root -keyout root.key -out root.crt")).await.unwrap();
    let signed = "-CA root.crt -CAkey root.key -addext authorityKeyIdentifier=keyid -days 20 -subj /CN=issuing";
    let request = format!("{request} {signed} -keyout tls.key -addext nameConstraints=critical,{constraints}");
    let cert = openssl(&dir, &request).await.unwrap();
    (read(&dir, "root.crt").unwrap(), Pair { cert, key: read(&dir, "tls.key").unwrap() })
}

fn is_set_aside(folder: &Path, key: &str) -> bool {
    let places = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    places
        .filter(|it| it.to_string_lossy().contains("set-aside-"))
        .any(|it| read(&it, "tls.key").as_deref() == Some(key))
}

#[test]
fn a_constrained_intermediate_near_its_end_signs_what_it_may_and_says_the_rest() {
    e2e(async |world| {
        let (api, ns) = (&world.api, &world.system);
        let (root, issuing) = hierarchy("permitted;DNS:svc,permitted;IP:10.0.0.0/255.0.0.0").await;
        let mut supplied = tls_secret(world, CA_SECRET, &issuing);
        supplied["data"]["ca.crt"] = quintet_tests::api::encode(&root).into();
        let supplied = api.create(&supplied).await;
        let values = json!({"service": "web", "sans": ["10.0.0.1", "192.0.2.1"], "caLifetime": "90d"});
        let release = world.install("tls-storage", values).await;
        let replica = world.replica(&release).await;
        let secret = agreed(world, slice::from_ref(&replica), |_| true).await;
        assert_eq!(names(&secret), [format!("web.{ns}.svc")]);
        assert_eq!(secret.value("ca.crt").unwrap(), format!("{}{root}", issuing.cert));
        verify_strictly(&dir(&replica), "10.0.0.1").await;
        let message = api.wait_event(ns, SECRET, "NameForbidden").await.text("/message").to_owned();
        assert!(message.contains(&format!("web, web.{ns}, web.{ns}.svc.cluster.local, 192.0.2.1")), "{message}");
        assert!(openssl(&dir(&replica), "x509 -noout -text -in tls.crt").await.unwrap().contains("NIST CURVE: P-256"));
        release.launch().await.arg("--once").output().await.unwrap();
        replica.stop().await;

        let replica = world.spawn(launch(&release, &["--ca-secret=web-ca", &format!("--san=web.{ns}.svc")]).await);
        assert!(api.wait_event(ns, SECRET, "CaExpiring").await.text("/message").ends_with("supply a new CA"));
        let der = pem::parse(&issuing.cert).unwrap().into_contents();
        let end = x509_parser::parse_x509_certificate(&der).unwrap().1.validity.not_after.timestamp();
        assert_eq!(replica.metric("quintet_ca_expiry_timestamp_seconds").await, Some(end as f64));
        assert_eq!(get(world, CA_SECRET).await, supplied);
        world.ends_unwell();
    });
}

#[test]
fn a_mirrored_chain_is_put_in_order_and_a_key_that_is_replaced_is_kept() {
    e2e(async |world| {
        let ((root, leaf), stray) = (hierarchy("permitted;DNS:svc").await, pair(world));
        let jumbled = Pair { cert: format!("{}{}", root.trim(), leaf.cert), key: leaf.key.clone() };
        let created = world.api.create(&tls_secret(world, SECRET, &jumbled)).await;
        let replica = world.spawn(launch(&install(world).await, &[]).await);
        replica.ready().await;
        assert_eq!(read(&dir(&replica), "tls.crt").unwrap(), format!("{}{root}", leaf.cert));
        assert_eq!(get(world, SECRET).await, created);

        set_values(world, SECRET, &[("tls.key", &stray.key)]).await;
        let repaired = world.api.wait_event(&world.system, SECRET, "SecretRepaired").await;
        assert!(repaired.text("/message").contains("/set-aside-") && is_set_aside(&dir(&replica), &stray.key));
        put_pair(&dir(&replica), &stray);
        agreed(world, slice::from_ref(&replica), holds(&stray)).await;
        assert!(is_set_aside(&dir(&replica), &leaf.key));
    });
}

#[test]
fn a_refresh_makes_one_key_for_all_and_once_succeeds_with_a_certificate_of_its_own() {
    e2e(async |world| {
        let release = install(world).await;
        let with = async |san: &str| launch(&release, &["--ca-secret=web-ca", "--max-sans=2", san]).await;
        let replicas = [world.spawn(with("--san=a").await), world.spawn(with("--san=b").await)];
        let before = agreed(world, &replicas, |secret| names(secret) == ["a", "b"]).await;
        let (writes, refresh) = (saves(world), json!({"metadata": {"annotations": {"quintet.dev/refresh": "1"}}}));
        world.api.patch("Secret", &world.system, SECRET, &refresh).await;
        let after = agreed(world, &replicas, |secret| secret.value("tls.key") != before.value("tls.key")).await;
        world.settle().await;
        assert_eq!((names(&after), saves(world)), (names(&before), writes + 1));
        for replica in &replicas {
            replica.stop().await;
        }

        with("--san=c,d").await.arg("--once").output().await.unwrap();
        let late = with("--san=e").await.arg("--once");
        late.output().await.unwrap();
        verify(&late.path("/var/run/tls"), "e").await;
        assert_eq!(names(&get(world, SECRET).await), ["c", "d"]);
    });
}
