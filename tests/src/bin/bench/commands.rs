//! The commands for people, each beside kubectl's nearest one, in a cluster with 500 credentials and with 5,000.

use std::process::{Command, Stdio};
use std::time::Instant;

use quintet_tests::doubles::bridge::Bridge;
use quintet_tests::doubles::github::GitHub;
use quintet_tests::plugin::{self, Person};
use quintet_tests::{Release, World, api, json};

use crate::measure::{self, for_each};
use crate::namespaces::{self, PULL};
use crate::table::{Race, Samples, Table};
use crate::{tokens, uploads};

const SIZES: [usize; 2] = [500, 5000];
/// One credential in so many is a RemoteSecret, and the others are ManagedTokens.
const REMOTE_SECRET_EVERY: usize = 5;

const CREATE_SECRET: &str = "create secret generic plain-{n} --from-literal=password={n}";
const ANNOTATE: &str = "annotate secret spare --overwrite round={n}";

/// Each command, kubectl's nearest, and the target for their ratio. `{n}` is a number that no earlier round had.
const COMMANDS: [(&str, &str, Option<f64>); 14] = [
    ("status -A --check", "get managedtokens,remotesecrets,imagepullsecrets,tokenissuers -A", None),
    ("why managedtoken/c1", "describe managedtoken c1", None),
    ("history c0", "get remotesecret c0 -o json", Some(0.5)),
    ("put c0 --from-literal=password={n}", CREATE_SECRET, Some(1.0)),
    ("undo c0", CREATE_SECRET, None),
    ("import import-{n}", ANNOTATE, None),
    ("explain shop", "get imagepullsecrets -o json", Some(0.5)),
    ("plan -f rule.json", "apply --server-side --dry-run=server -f rule.json", None),
    ("merge source.json", "create --dry-run=client -o json -f source.json", None),
    ("refresh managedtoken/c1", ANNOTATE, None),
    ("refresh secret/bridge-installation -n {system}", ANNOTATE, None),
    ("revoke managedtoken/c1 --yes", ANNOTATE, None),
    ("enroll enroll-{n}", "create rolebinding plain-{n} --clusterrole=view --user=auditor", None),
    ("version", "version", None),
];

/// The seconds that a command line takes. It must succeed.
pub async fn time(person: &Person<'_>, line: &str) -> f64 {
    let mut words = line.split_whitespace();
    // Without a full path this process would be forked, which can take longer than the command.
    let (program, folders) = (words.next().unwrap(), plugin::search_path());
    let program = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.exists());
    let mut command = Command::new(program.unwrap());
    command.args(words).current_dir(&person.home).stdin(Stdio::null());
    command.env_clear().env("PATH", folders).env("HOME", &person.home);
    let started = Instant::now();
    let output = tokio::process::Command::from(command).output().await.unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    started.elapsed().as_secs_f64()
}

pub async fn run(world: &World, table: &mut Table, rounds: u8) {
    let admin = Person::admin(world);
    let github = GitHub::start(world);
    let releases = start_controllers(world, &github).await;
    add_rule(world, &admin).await;
    world.api.create(&api::secret(&world.namespace, "spare", &[("password", "spare")])).await;

    let mut created = 0;
    for count in SIZES {
        for_each(created..count, async |index| add_credential(world, &github, index).await).await;
        created = count;
        for release in &releases {
            measure::rest(release).await;
        }
        for (ours, nearest, limit) in COMMANDS {
            let rounds = if limit.is_some() { rounds.saturating_mul(3) } else { rounds };
            let (race, through_kubectl) = race(world, &admin, ours, nearest, rounds).await;
            let what = format!("`{ours}` among {count} credentials");
            let measured = format_args!("{race}; {:.3} s through kubectl", through_kubectl.median());
            match limit {
                Some(limit) => table.check(&what, measured, &format!("{limit} times"), race.ratio() <= limit),
                None => table.report(&what, measured),
            }
        }
        table.report(
            "A bare list of the resources that `status` reads",
            format_args!("{} s", bare_lists(world, rounds).await),
        );
    }
}

/// Times the plugin's program against kubectl, and also when kubectl starts it.
async fn race(world: &World, admin: &Person<'_>, ours: &str, nearest: &str, rounds: u8) -> (Race, Samples) {
    let run = async |program: &str, words: &str| {
        let number = fastrand::u32(..).to_string();
        if words.starts_with("import") {
            let secret = api::secret(&world.namespace, &format!("import-{number}"), &[("password", &number)]);
            world.api.create(&secret).await;
        } else if words.starts_with("enroll") {
            world.api.create(&json!({"kind": "Namespace", "metadata": {"name": format!("enroll-{number}")}})).await;
        }
        // What the last command set off must not be counted against this one.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        let words = words.replace("{n}", &number).replace("{system}", &world.system);
        time(admin, &format!("{program} {words}")).await
    };
    // kubectl keeps what it discovers about the cluster, as it would for a user.
    run("kubectl", nearest).await;
    let (mut race, mut through_kubectl) = (Race::default(), Samples::default());
    for _ in 0..rounds {
        race.push(run("kubectl-quintet", ours).await, run("kubectl", nearest).await);
        through_kubectl.push(run("kubectl quintet", ours).await);
    }
    (race, through_kubectl)
}

/// The seconds that the API server needs to send both large kinds at once. Nothing is decoded.
async fn bare_lists(world: &World, rounds: u8) -> Samples {
    let list = async |kind| {
        let reply = world.api.raw(http::Method::GET, &api::path(kind, "", "")).send().await.unwrap();
        reply.error_for_status().unwrap().bytes().await.unwrap()
    };
    let mut samples = Samples::default();
    for _ in 0..rounds {
        let started = Instant::now();
        tokio::join!(list("ManagedToken"), list("RemoteSecret"));
        samples.push(started.elapsed().as_secs_f64());
    }
    samples
}

async fn start_controllers(world: &World, github: &GitHub) -> Vec<Release> {
    let bridge = Bridge::start(world);
    let releases = vec![
        tokens::install(world, github).await,
        measure::install(world, "upload-ingester", json!({})).await,
        measure::install(world, "pullsecret-merger", json!({})).await,
        measure::install(world, "bridge-installation", json!({"apiUrl": bridge.url()})).await,
    ];
    for release in &releases {
        world.replica(release).await;
    }
    plugin::report_pods_ready(world, "bridge-installation").await;
    releases
}

/// Applies a rule for the namespace `shop`, and saves it and its source as files.
async fn add_rule(world: &World, admin: &Person<'_>) {
    world.api.create(&namespaces::selected("shop")).await;
    for (file, api_version, mut object) in [
        ("source.json", "v1", namespaces::source(world)),
        ("rule.json", "images.banzaicloud.io/v1alpha1", namespaces::rule(world, PULL)),
    ] {
        object["apiVersion"] = api_version.into();
        world.api.apply(&object).await;
        std::fs::write(admin.home.join(file), object.to_string()).unwrap();
    }
    world.api.wait_ready("ImagePullSecret", "", PULL).await;
}

async fn add_credential(world: &World, github: &GitHub, index: usize) {
    let (api, namespace, name) = (&world.api, &world.namespace, format!("c{index}"));
    if index.is_multiple_of(REMOTE_SECRET_EVERY) {
        api.create(&uploads::remote_secret(namespace, &name)).await;
        api.create(&uploads::upload(namespace, &name)).await;
    } else {
        api.create(&tokens::token(github, namespace, &name)).await;
    }
}
