//! The only reader: the folder first, then the Secret, the CA and the bundles.

use std::time::Duration;

use common::secret::{self, value};
use common::{Key, Problem, Problems, Remedy, problem};
use k8s_openapi::api::core::v1::Secret;
use kube::api::GetParams;
use serde_json::Value;

use crate::bundle::{self, Target};
use crate::cert::{self, Cert, Time};
use crate::config::{Origin, Settings};
use crate::context::Context;
use crate::folder;
use crate::given::{self, Given};
use crate::memory::Memory;
use crate::name::Names;
use crate::pair::{CERT, KEY, Pair};
use crate::state::{self, Held, Stored};

/// How often an unreachable API server is tried, at the least: a watch that resumes reports nothing.
const RECONNECT: Duration = Duration::from_secs(15);

pub struct Observed<'a> {
    pub settings: &'a Settings,
    pub key: Key,
    pub names: Names,
    /// The folder's pair, else the last good one.
    pub local: Option<Held>,
    pub synced: Option<String>,
    pub secret: Option<Secret>,
    pub stored: Stored,
    /// What is wrong with the Secret's values.
    pub damage: Option<String>,
    pub given: Option<Given>,
    /// The CA Secret, if it is absent or empty.
    pub vacancy: Option<(Key, Option<Secret>)>,
    /// Each target of `--inject-ca`, or why it could not be read.
    pub targets: Vec<(&'a Target, Result<Option<Bundles>, Problem>)>,
}

pub struct Bundles {
    pub object: Value,
    pub each: Vec<Vec<Cert>>,
    /// When they or the Secret's `ca.crt` were last seen to change.
    pub since: Time,
}

/// Reads the folder. Returns how much longer invalid files are to be left to settle, if at all.
pub fn folder(context: &Context, memory: &mut Memory) -> Option<Duration> {
    memory.files_seen = Some(folder::stamp(&context.settings().files()));
    memory.local.read()
}

pub async fn observe<'a>(context: &'a Context, memory: &mut Memory, problems: &mut Problems) -> Observed<'a> {
    let (settings, key, client) = (context.settings(), context.key(), &context.process().client);
    if let Some(Origin::Files([cert, key])) = settings.origin() {
        let pair = folder::read(cert).and_then(|cert| {
            Pair::parse_named(
                ("the file", cert.as_deref()),
                (&key.display().to_string(), folder::read(key)?.as_deref()),
            )
        });
        problems.extend(given::accept(&mut memory.given, &cert.display().to_string(), pair, cert::now()).err());
    }
    let (local, synced) = (memory.local.held.clone(), memory.local.synced().map(str::to_owned));
    let (mut vacancy, mut targets) = (None, Vec::new());
    let ((stored, damage), secret) = match memory.in_time(secret::get(client, &key)).await {
        Ok(secret) => (state::read(secret.as_ref(), local.as_ref()), secret),
        Err(problem) => {
            problems.wake_in((problem.remedy == Remedy::Retry).then_some(RECONNECT));
            problems.add(problem);
            ((Stored::Unknown, None), None)
        }
    };
    if !matches!(stored, Stored::Unknown) {
        // Read after the serving Secret, the CA is no older than the leaf's.
        if let Some(Origin::Secret(name)) = settings.origin() {
            let read = ca_secret(context, memory, Key::new(&key.namespace, name)).await;
            vacancy = read.map_err(|problem| problems.add(problem)).ok().flatten();
        }
        for target in &settings.targets {
            targets.push((target, bundles(context, memory, target, &stored).await));
        }
    }
    let (names, given) = (context.names(), memory.given.clone());
    Observed { settings, key, names, local, synced, secret, stored, damage, given, vacancy, targets }
}

async fn ca_secret(context: &Context, memory: &mut Memory, key: Key) -> Result<Option<(Key, Option<Secret>)>, Problem> {
    let secret = memory.in_time(secret::get(&context.process().client, &key)).await?;
    let values = [CERT, KEY].map(|name| secret.as_ref().and_then(|secret| value(secret, name)));
    if values.iter().flatten().all(|value| value.is_empty()) {
        return Ok(Some((key, secret)));
    }
    given::accept(&mut memory.given, &format!("Secret {key}"), Pair::parse(values[0], values[1]), cert::now())?;
    Ok(None)
}

async fn bundles(
    context: &Context,
    memory: &mut Memory,
    target: &Target,
    stored: &Stored,
) -> Result<Option<Bundles>, Problem> {
    let request = target.requests().get(&target.name, &GetParams::default()).map_err(kube::Error::BuildRequest);
    let read = async {
        match async { context.process().client.request(request?).await }.await {
            Err(error) if problem::is_not_found(&error) => Ok(None),
            reply => reply.map(Some).map_err(|error| Problem::kube(format_args!("read {target}"), &error)),
        }
    };
    let Some(object) = memory.in_time(read).await? else { return Ok(None) };
    let (each, (seen, since)) = (bundle::bundles(&object), &mut memory.targets.entry(target.clone()).or_default().seen);
    let present: Vec<_> = each.iter().chain(stored.held().map(|held| &held.pair.trust)).cloned().collect();
    if *seen != present {
        (*seen, *since) = (present, cert::now());
    }
    Ok(Some(Bundles { object, each, since: *since }))
}
