//! The outbound client that all share, seen through bridge-installation.

use std::process::Command;
use std::sync::{Arc, Mutex};

use quintet_tests::doubles::bridge::{Bridge, Options};
use quintet_tests::pki::{Ca, Pair};
use quintet_tests::server::Server;
use quintet_tests::{Object, World, daemon, e2e, json, lock, tools};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const NAME: &str = "bridge-installation";

/// Starts the double with a private CA, which goes into the ConfigMap `roots` as Windows would save it.
async fn private_bridge(world: &World) -> Arc<Bridge> {
    let ca = Ca::new("A company's CA");
    let bundle = format!("\u{feff}{}\n# Ours\n{}", Ca::new("Another CA").pem(), ca.pem()).replace('\n', "\r\n");
    let metadata = json!({"namespace": world.system, "name": "roots"});
    world.api.apply(&json!({"kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": bundle}})).await;
    Bridge::start_with(world, Options { tls: Some(ca.loopback().server_config()), ..Options::default() })
}

async fn registered(world: &World) {
    world.api.wait("Secret", &world.system, NAME, |secret| secret.value("token").is_some()).await;
}

/// A proxy that tunnels whatever is asked to one port. Returns its URL and the request lines so far.
async fn tunnel_to(port: u16) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let log = requests.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.is_ok_and(|read| read > 0) {}
            lock(&log).extend(head.lines().next().map(str::to_owned));
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    (url, requests)
}

#[test]
fn an_unknown_ca_is_refused_until_the_bundle_names_it() {
    e2e(async |world| {
        let bridge = private_bridge(world).await;
        let distrustful = world.start(NAME, json!({"apiUrl": bridge.url()})).await;
        let event = world.api.wait_event(&world.system, NAME, "Unreachable").await;
        assert!(event.text("/message").contains("add its CA to --ca-bundle"), "{event}");
        distrustful.stop().await;
        assert!(bridge.calls().is_empty());

        let trusting = world.start(NAME, json!({"apiUrl": bridge.url(), "caBundle": {"configMap": "roots"}})).await;
        registered(world).await;
        assert!(bridge.calls()[0].user_agent.starts_with("bridge-installation/"));
        assert_eq!(trusting.metric(r#"quintet_upstream_calls_total{service="bridge",status="201"}"#).await, Some(1.0));
    });
}

#[test]
fn a_servers_own_certificate_is_trusted_once_it_is_put_in_the_bundle_of_a_running_controller() {
    e2e(async |world| {
        let folder = tempfile::tempdir().unwrap();
        let mut openssl = Command::new(tools::conda("openssl", "openssl", "3.5"));
        let args =
            "req -x509 -newkey rsa:2048 -noenc -subj /CN=own -addext subjectAltName=IP:127.0.0.1 -keyout k -out c";
        openssl.current_dir(&folder).args(args.split(' '));
        daemon::output(openssl).await.unwrap();
        let [cert, key] = ["c", "k"].map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap());
        let own = Pair { cert, key };
        let bridge = Bridge::start_with(world, Options { tls: Some(own.server_config()), ..Options::default() });

        let (metadata, data) =
            (json!({"namespace": world.system, "name": "roots"}), json!({"ca.crt": Ca::new("A").pem()}));
        world.api.apply(&json!({"kind": "ConfigMap", "metadata": metadata, "data": data})).await;
        let controller = world.start(NAME, json!({"apiUrl": bridge.url(), "caBundle": {"configMap": "roots"}})).await;
        world.api.wait_event(&world.system, NAME, "Unreachable").await;
        let flag = controller.launch().args.iter().find_map(|arg| arg.strip_prefix("--ca-bundle=")).unwrap();
        std::fs::write(flag, "half a fi").unwrap();
        controller.wait_log("the last good bundle stays in use").await;
        assert!(bridge.calls().is_empty());
        std::fs::write(flag, &own.cert).unwrap();
        registered(world).await;
    });
}

#[test]
fn https_goes_through_the_proxy_but_what_no_proxy_names_does_not() {
    e2e(async |world| {
        let bridge = private_bridge(world).await;
        let (proxy, requests) = tunnel_to(bridge.server.port).await;
        let host = format!("localhost:{}", bridge.server.port);
        let variables = json!([{"name": "HTTPS_PROXY", "value": proxy}, {"name": "NO_PROXY", "value": "127.0.0.1"}]);
        let values =
            json!({"apiUrl": format!("https://{host}"), "caBundle": {"configMap": "roots"}, "extraEnv": variables});
        world.start(NAME, values).await;
        registered(world).await;
        assert_eq!(*lock(&requests), [format!("CONNECT {host} HTTP/1.1")]);
    });
}

#[test]
fn plain_http_goes_through_its_own_proxy() {
    e2e(async |world| {
        // The double stands in for the proxy, and a direct call would get 404.
        let (proxy, origin) = (Bridge::start(world), Server::http(axum::Router::new()));
        let variables =
            json!([{"name": "HTTP_PROXY", "value": proxy.url()}, {"name": "NO_PROXY", "value": "127.0.0.1"}]);
        world.start(NAME, json!({"apiUrl": format!("http://localhost:{}", origin.port), "extraEnv": variables})).await;
        registered(world).await;
        assert_eq!(proxy.installations(), 1);
    });
}
