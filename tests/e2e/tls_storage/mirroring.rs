//! Without a CA: the folder and the Secret follow and restore each other.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::slice;

use quintet_tests::daemon::{self, Daemon};
use quintet_tests::{Object, e2e, e2e_alone, json, until};

use crate::support::*;

#[test]
fn each_side_follows_the_other_and_is_restored_from_it() {
    e2e(async |world| {
        let (api, ns, [first, second]) = (&world.api, &world.system, [(); 2].map(|()| pair(world)));
        let replica = world.spawn(launch(&install(world).await, &[]).await);
        let (folder, all) = (dir(&replica), slice::from_ref(&replica));
        replica.wait_log("nor the folder holds a valid certificate").await;
        assert!(!replica.is_ready().await);

        let mut secret = tls_secret(world, SECRET, &first);
        (secret["data"]["extra"], secret["metadata"]["labels"]) = (json!("a2VwdA=="), json!({"team": "shop"}));
        api.create(&secret).await;
        agreed(world, all, holds(&first)).await;
        replica.ready().await;
        assert_eq!(fs::metadata(folder.join("tls.key")).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(saves(world), 0, "someone else's Secret is only read while it wins");

        // Saved on Windows. Both sides end up with what any server reads.
        put(&folder, "tls.crt", format!("\u{feff}{}", second.cert.replace('\n', "\r\n")));
        put(
            &folder,
            "tls.key",
            format!("\u{feff}{}", second.key).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        );
        let secret = agreed(world, all, holds(&second)).await;
        assert_eq!((secret.value("extra").unwrap().as_str(), secret.text("/metadata/labels/team")), ("kept", "shop"));

        set_values(world, SECRET, &[("tls.key", &first.key)]).await;
        agreed(world, all, holds(&second)).await;
        assert!(
            api.wait_event(ns, SECRET, "SecretRepaired").await.text("/message").contains("tls.key does not belong")
        );
        api.delete("Secret", ns, SECRET).await;
        assert_eq!(agreed(world, all, holds(&second)).await["type"], "kubernetes.io/tls");

        fs::rename(&folder, folder.with_extension("lost")).unwrap();
        agreed(world, all, holds(&second)).await;
        fs::write(folder.join("tls.crt"), &second.cert[..200]).unwrap();
        let line: serde_json::Value =
            replica.wait_log("tls.crt is truncated or damaged; they are kept").await.parse().unwrap();
        let aside = line.text("/message").rsplit(' ').next().unwrap();
        assert_eq!(read(aside.as_ref(), "tls.crt").unwrap(), second.cert[..200]);
        agreed(world, all, holds(&second)).await;
        assert!(replica.is_ready().await);
    });
}

#[test]
fn a_read_only_replica_follows_and_signals_its_server_once_per_change() {
    e2e(async |world| {
        let ([first, second, third], run) = ([(); 3].map(|()| pair(world)), daemon::scratch("run"));
        let release = install(world).await;
        let follower = launch(&release, &["--read-only", &format!("--reload-pid-file={}/pid", run.display())]).await;
        let once = follower.clone().arg("--once");
        assert!(once.output().await.unwrap_err().contains("--read-only forbids writing it"));
        world.api.create(&tls_secret(world, SECRET, &first)).await;
        once.output().await.unwrap();
        assert_eq!(read(&once.path("/var/run/tls"), "tls.key").unwrap(), first.key);

        let replica = world.spawn(follower);
        replica.ready().await;
        set_pair(world, SECRET, &second).await;
        replica.wait_log("the file does not exist").await;
        // The signal that is owed outlives a crash.
        replica.kill();
        let script = "trap 'echo reloaded' HUP; echo $$ > pid.new; mv pid.new pid; while :; do sleep 0.2; done";
        // A shell cannot trap a signal that it inherits as ignored, as under nohup.
        let shell = ["--default-signal=HUP", "sh", "-c", script];
        let server = Daemon::spawn(Command::new("env").args(shell).current_dir(&run), &run.join("log"));
        replica.start();
        until("the first signal", async || server.log() == "reloaded\n").await;
        replica.restart().await;
        set_pair(world, SECRET, &third).await;
        until("the second signal", async || server.log() == "reloaded\nreloaded\n").await;

        world.api.delete("Secret", &world.system, SECRET).await;
        world.api.wait_event(&world.system, SECRET, "NoCertificate").await;
        wait_failing(&replica, true).await;
        assert_eq!(read(&dir(&replica), "tls.crt").unwrap(), third.cert);
        world.api.create(&tls_secret(world, SECRET, &third)).await;
        wait_failing(&replica, false).await;
        assert_eq!(replica.log().matches("sent SIGHUP").count(), 2);
        assert!(world.writes().iter().all(|write| write.resource == "events"));
    });
}

#[test]
fn it_starts_without_the_api_server_and_saves_what_changed_when_that_returns() {
    e2e_alone(async |world| {
        let ([first, second], release) = ([(); 2].map(|()| pair(world)), install(world).await);
        world.api.create(&tls_secret(world, SECRET, &first)).await;
        let (mirror, empty) = (launch(&release, &[]).await, launch(&release, &["--once"]).await);
        mirror.clone().arg("--once").output().await.unwrap();

        world.cluster.stop_api_server();
        // An API server that is starting refuses everyone until it has loaded its roles.
        world.expect_forbidden("");
        mirror.clone().arg("--once").output().await.unwrap();
        assert!(empty.output().await.unwrap_err().contains("the API server is unreachable"));
        let replica = world.spawn(mirror);
        replica.ready().await;
        replica.wait_log("cannot read Secret").await;
        put_pair(&dir(&replica), &second);

        world.cluster.start_api_server().await;
        agreed(world, &[replica], holds(&second)).await;
    });
}
