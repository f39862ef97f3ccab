//! Flags, variables, logs and the three pages, with no cluster at all.

use quintet_tests::world::block_on;
use quintet_tests::{Controller, Launch, Object, World, daemon, e2e};

use crate::{ALL, ELECTING, json_log, wait_problem};

/// A controller with what it cannot start without, given as variables.
fn launch(name: &str) -> Launch {
    let launch = Launch::new(name, &[]);
    match name {
        "bridge-installation" => launch.env("QUINTET_API_URL", format!("http://127.0.0.1:{}", daemon::free_port())),
        "tls-storage" => {
            launch.env("QUINTET_SECRET", "tls").env("QUINTET_DIR", daemon::scratch("tls").to_string_lossy())
        }
        _ => launch,
    }
}

/// What a controller prints as it refuses to start.
async fn refusal(launch: Launch) -> String {
    let args = launch.args.clone();
    let printed = launch.output().await.err().unwrap_or_else(|| panic!("{args:?} was accepted"));
    assert!(!printed.contains("panicked"), "{printed}");
    printed
}

async fn started(world: &World, launch: Launch) -> Controller {
    let controller = world.spawn(launch);
    controller.wait_log("is listening").await;
    controller
}

#[test]
fn every_interface_means_both_address_families() {
    e2e(async |world| {
        let launch = Launch::new("token-refresher", &[]).env("QUINTET_LISTEN", ":0").env("QUINTET_LOG_FORMAT", "json");
        let controller = started(world, launch).await;
        let address =
            crate::json_log(&controller).into_iter().find_map(|line| Some(line["address"].as_str()?.to_owned()));
        let port: u16 = address.unwrap().rsplit(':').next().unwrap().parse().unwrap();
        for host in ["127.0.0.1", "::1"] {
            let is_there = std::net::TcpListener::bind((host, 0)).is_ok();
            assert_eq!(std::net::TcpStream::connect((host, port)).is_ok(), is_there, "{host}");
        }
        controller.kill();
    });
}

#[test]
fn help_gives_each_flag_its_variable() {
    block_on(async {
        for name in ALL {
            let version = Launch::new(name, &["--version"]).output().await.unwrap();
            assert_eq!(version.trim(), format!("{name} {}", env!("CARGO_PKG_VERSION")));
            let help = Launch::new(name, &["--help"]).output().await.unwrap();
            let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next());
            let flags: Vec<_> = flags.collect();
            for flag in &flags {
                let variable = format!("[env: QUINTET_{}]", flag.to_uppercase().replace(['-', '.'], "_"));
                assert!(help.contains(&variable), "{name} --{flag} lacks {variable}");
            }
            assert!(
                ["listen", "namespace", "log-level", "log-format"].iter().all(|flag| flags.contains(flag)),
                "{help}"
            );
            assert_eq!(flags.contains(&"lease-duration"), ELECTING.contains(&name), "{name}");
        }
    });
}

#[test]
fn a_bad_flag_or_variable_is_refused_with_its_name_and_what_would_do() {
    block_on(async {
        for name in ALL {
            let mut cases = vec![
                ("listen", "8080", "0.0.0.0:8080"),
                ("namespace", "../other", "lower-case letters"),
                ("log-level", "loud", "debug"),
                ("log-format", "xml", "text, json"),
            ];
            cases.extend(ELECTING.contains(&name).then_some(("lease-duration", "15", "such as 90s")));
            for (flag, value, fix) in cases {
                let variable = format!("QUINTET_{}", flag.to_uppercase().replace('-', "_"));
                for launch in [launch(name).arg(format!("--{flag}={value}")), launch(name).env(&variable, value)] {
                    let printed = refusal(launch).await;
                    assert!(printed.contains(&format!("--{flag}")) && printed.contains(fix), "{name}: {printed}");
                }
            }
            assert!(refusal(launch(name).arg("--log-levle=info")).await.contains("--log-level"), "{name}");
        }
    });
}

#[test]
fn a_taken_port_or_a_bad_ca_bundle_stops_it_with_the_fix() {
    block_on(async {
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let folder = daemon::scratch("bundles");
        std::fs::write(folder.join("empty.pem"), "no certificate here\n").unwrap();
        for name in ALL {
            let printed = refusal(launch(name).arg(format!("--listen={}", taken.local_addr().unwrap()))).await;
            assert!(printed.contains("pass a free address as --listen"), "{name}: {printed}");
        }
        for name in ALL.into_iter().filter(|&name| name != "tls-storage") {
            for (file, cause) in [("absent.pem", "cannot read --ca-bundle"), ("empty.pem", "holds no PEM certificate")]
            {
                let flag = format!("--ca-bundle={}", folder.join(file).display());
                let printed = refusal(launch(name).arg("--listen=127.0.0.1:0").arg(flag)).await;
                assert!(printed.contains(cause) && printed.contains(file), "{name}: {printed}");
            }
        }
    });
}

#[test]
fn without_a_cluster_it_says_so_in_json_and_serves_its_pages() {
    e2e(async |world| {
        for name in ALL {
            let controller = started(world, launch(name)).await;
            wait_problem(&controller, "NoCluster", "set KUBECONFIG").await;
            let pages = ["/healthz", "/readyz", "/metrics", "/other"].map(|path| controller.fetch(path));
            let statuses: Vec<_> =
                futures::future::join_all(pages).await.into_iter().map(|page| page.unwrap().0).collect();
            assert_eq!(statuses, [200, 503, 200, 404], "{name}");
            let metrics = controller.metrics().await;
            let mut series = metrics.lines().filter(|line| !line.starts_with('#')).peekable();
            assert!(series.peek().is_some() && series.all(|line| line.starts_with("quintet_")), "{metrics}");
            controller.stop().await;
        }
    });
}

#[test]
fn a_flag_beats_its_variable_which_beats_the_pods_and_the_kubeconfigs_namespace() {
    e2e(async |world| {
        let kubeconfig = daemon::scratch("kubeconfig").join("config");
        let nowhere = format!("https://127.0.0.1:{}", daemon::free_port());
        std::fs::write(&kubeconfig, world.cluster.kubeconfig_for(&nowhere, &world.marker(), "kubeconfig")).unwrap();
        for name in ALL {
            let configured = launch(name).env("KUBECONFIG", kubeconfig.to_string_lossy());
            let in_pod = configured.clone().env("POD_NAMESPACE", "pod");
            let variable = in_pod.clone().env("QUINTET_NAMESPACE", "variable");
            let flag = variable.clone().arg("--namespace=flag");
            for (launch, expected) in
                [(configured, "kubeconfig"), (in_pod, "pod"), (variable, "variable"), (flag, "flag")]
            {
                let controller = started(world, launch).await;
                controller.stop().await;
                assert_eq!(json_log(&controller)[0].text("/namespace"), expected, "{name}");
            }
        }
    });
}

#[test]
fn the_log_can_be_text_and_leave_out_lower_levels() {
    e2e(async |world| {
        for name in ALL {
            let controller = world.spawn(launch(name).env("QUINTET_LOG_FORMAT", "text").arg("--log-level=warn"));
            let line = controller.wait_log("set KUBECONFIG").await;
            controller.stop().await;
            assert!(line.contains(" WARN ") && !line.starts_with('{') && !line.contains('\u{1b}'), "{line}");
            assert!(!controller.log().contains("is listening"), "{name}");
        }
    });
}
