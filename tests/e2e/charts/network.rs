//! The NetworkPolicy, and clusters without IPv4. Nothing here enforces a policy or routes a packet.

use std::net::Ipv4Addr;

use quintet_tests::world::block_on;
use quintet_tests::{Object, Value, json};

use crate::jobs::ALL;
use crate::{extras, merged, only, render};

#[test]
fn a_network_policy_lets_in_only_those_that_it_names() {
    let policy = |values| only(&block_on(render("tls-storage", values)).unwrap(), "NetworkPolicy")["spec"].clone();
    let closed = policy(json!({"networkPolicy": {"enabled": true, "egress": []}}));
    assert_eq!(closed["policyTypes"], json!(["Ingress", "Egress"]));
    assert_eq!((&closed["ingress"], &closed["egress"]), (&Value::Null, &Value::Null));
    assert_eq!(policy(extras())["ingress"][0]["from"], extras()["networkPolicy"]["metricsFrom"]);
}

/// The outward ports of each protocol, in order.
fn open_ports(chart: &str, values: Value) -> [Vec<u64>; 2] {
    let objects = block_on(render(chart, merged(json!({"networkPolicy": {"enabled": true}}), values))).unwrap();
    let ports = only(&objects, "NetworkPolicy").items("/spec/egress").iter().flat_map(|rule| rule.items("/ports"));
    ["UDP", "TCP"].map(|protocol| {
        let ours = ports.clone().filter(|port| port["protocol"] == protocol);
        let mut numbers: Vec<_> = ours.map(|port| port["port"].as_u64().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    })
}

#[test]
fn a_network_policy_opens_the_port_of_each_url_that_is_called_and_no_other() {
    let endpoints =
        ["https://git.example:8443/api:1", "http://idp.example", "https://[fd00::1]", "https://[fd00::2]:444"];
    let vault = json!({
        "store": "vault", "vaultHost": "https://vault.example:8200", "vaultAuthMethod": "kubernetes",
        "vaultK8sRole": "quintet", "vaultK8sAudience": "https://vault.example:1",
    });
    let extra = json!({
        "extraEnv": [{"name": "HTTPS_PROXY", "value": "HTTP://user:2@proxy.example:3128"}],
        "extraArgs": ["--allow-endpoint=https://a.example:9000,https://b.example:9000?c=:3"],
    });
    let uncalled = json!({
        "prometheusRule": {"runbookUrl": "http://docs.example"}, "podAnnotations": {"docs": "http://docs.example"},
        "global": {"site": "http://shop.example"}, "allowEndpoints": ["http://127.0.0.1:4", "http://[::1]:5/"],
    });
    for (chart, values, added) in [
        ("token-refresher", json!({"allowEndpoints": endpoints}), &[80, 444, 8443][..]),
        ("token-refresher", extra, &[3128, 9000]),
        ("token-refresher", uncalled, &[]),
        ("upload-ingester", vault, &[8200]),
        ("bridge-installation", json!({"apiUrl": "https://bridge.example:7443/"}), &[7443]),
    ] {
        let mut expected = [&[53, 443, 6443], added].concat();
        expected.sort_unstable();
        assert_eq!(open_ports(chart, values.clone()), [vec![53], expected], "{values}");
    }
}

#[test]
fn openshift_adds_its_dns_port_and_an_admins_own_rules_are_never_widened() {
    let chart = "token-refresher";
    assert_eq!(open_ports(chart, json!({"openshift": true})), [vec![53, 5353], vec![53, 443, 5353, 6443]]);
    let own = json!([{"to": [{"ipBlock": {"cidr": "fd00::/64"}}], "ports": [{"protocol": "TCP", "port": 80}]}]);
    let extended = json!({"networkPolicy": {"enabled": true, "extraEgress": own}});
    assert_eq!(open_ports(chart, extended), [vec![53], vec![53, 80, 443, 6443]]);
    for (egress, tcp) in [(own, vec![80]), (Value::Null, vec![])] {
        let policy = json!({"enabled": true, "egress": egress});
        let values =
            json!({"networkPolicy": policy, "openshift": true, "allowEndpoints": ["https://git.example:8443"]});
        assert_eq!(open_ports(chart, values), [vec![], tcp]);
    }
}

#[test]
fn nothing_is_tied_to_one_address_family() {
    for chart in ALL {
        let objects = block_on(render(chart, extras())).unwrap();
        for kind in ["Deployment", "Service", "NetworkPolicy"] {
            let text = only(&objects, kind)["spec"].to_string();
            for tie in ["--listen", "QUINTET_LISTEN", "ipFamil", "ipBlock", "\"host\""] {
                assert!(!text.contains(tie), "the {kind} of {chart} has {tie}");
            }
            let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
            assert_eq!(numbers.find(|number| number.parse::<Ipv4Addr>().is_ok()), None, "the {kind} of {chart}");
        }
    }
}
