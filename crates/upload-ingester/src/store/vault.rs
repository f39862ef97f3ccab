//! The `vault` store: one entry of a KV version 2 engine per RemoteSecret, at `<namespace>/<name>`.
//!
//! Deleting hides the latest version. Vault keeps only ten, so a reused name could soon push that
//! one out: a hidden copy is saved first, at `<name>@deleted`, where no RemoteSecret can reach.

mod api;
mod args;
mod login;

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use common::http::{Http, Reply};
use common::secret::Data;
use common::{Key, Problem, Process};
use futures::future::LocalBoxFuture;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::layout::{self, Layout};
use super::{Call, Refusal, Store, Stored};
use api::Api;
pub use args::VaultArgs;
use login::Login;

/// The store.
pub struct Vault {
    api: Api,
    login: Login,
    mount: String,
    layout: Layout,
    purge: bool,
    mount_is_checked: AtomicBool,
}

/// The latest version of an entry.
#[derive(Default, Deserialize)]
struct Entry {
    /// `None` if that version is deleted or destroyed.
    data: Option<Box<RawValue>>,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    /// 0 if the entry was never written.
    version: u64,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

impl Store for Vault {
    fn read<'a>(&'a self, key: &'a Key) -> Call<'a, Stored> {
        Box::pin(async move {
            let path = self.path(key);
            let entry = self.get(&path).await?;
            let data = entry.data.map(|data| layout::from_vault(data.get()).map(Into::into)).transpose();
            let data = data.map_err(|cause| layout::unreadable(&format!("{path} in Vault"), &cause))?;
            Ok(Stored { data, version: Some(entry.metadata.version.to_string()) })
        })
    }

    fn write<'a>(&'a self, key: &'a Key, data: &'a Data, read: &'a Stored, _: &'a str) -> Call<'a, ()> {
        Box::pin(async move {
            let version = read.version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0);
            self.put(&self.path(key), &layout::to_vault(key, data, self.layout)?, version).await
        })
    }

    fn delete<'a>(&'a self, key: &'a Key) -> Call<'a, ()> {
        Box::pin(async move {
            if self.purge {
                self.check_mount().await?;
                let metadata = format!("{}/metadata/{key}", self.mount);
                self.remove(&format!("{metadata}@deleted")).await?;
                return self.remove(&metadata).await;
            }
            let path = self.path(key);
            let Some(data) = self.get(&path).await?.data else { return Ok(()) };
            let copy = format!("{path}@deleted");
            match self.put(&copy, data.get(), self.get(&copy).await?.metadata.version).await {
                // An entry from before Vault's limits were lowered must still be deletable.
                Err(problem) if Refusal::of(&problem) != Some(Refusal::TooLarge) => return Err(problem),
                _ => self.remove(&copy).await?,
            }
            self.remove(&path).await
        })
    }

    /// Keeps the token alive.
    fn maintain(&self) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(self.login.keep_alive(&self.api))
    }
}

impl Vault {
    pub fn new(process: &Process, http: Http, args: &VaultArgs, layout: Layout, purge: bool) -> anyhow::Result<Self> {
        let host = args.vault_host.clone().context("--store vault needs --vault-host; pass Vault's URL")?;
        Ok(Self {
            api: Api { http, host, namespace: args.vault_namespace.clone() },
            login: Login::new(args.method(&process.namespace)?, process.client.clone()),
            mount: args.vault_data_path_prefix.clone().unwrap_or_else(|| "spi".to_owned()),
            layout,
            purge,
            mount_is_checked: AtomicBool::new(false),
        })
    }

    fn path(&self, key: &Key) -> String {
        format!("{}/data/{key}", self.mount)
    }

    async fn get(&self, path: &str) -> Result<Entry, Problem> {
        let reply = self.call(Method::GET, path, None).await?;
        let entry = entry_in(&reply).ok_or_else(|| api::refusal(&format!("read {path}"), &reply));
        // A version 1 engine answers for an absent entry exactly as version 2 does.
        match &entry {
            Ok(entry) if entry.metadata.version == 0 => self.check_mount().await?,
            Err(problem) if Refusal::of(problem) == Some(Refusal::WrongMount) => {
                self.mount_is_checked.store(false, Ordering::Relaxed)
            }
            Err(_) if reply.status.is_success() => self.check_mount().await?,
            _ => {}
        }
        entry
    }

    async fn put(&self, path: &str, entry: &str, version: u64) -> Result<(), Problem> {
        let body = format!(r#"{{"options":{{"cas":{version}}},"data":{entry}}}"#);
        let reply = self.call(Method::POST, path, Some(&body)).await?;
        // The upload is deleted on the strength of this reply, so a bare 200 is not enough.
        if reply.status.is_success() && reply.json::<Envelope<Metadata>>().is_ok() {
            Ok(())
        } else if api::says(&reply, "check-and-set parameter did not match") {
            Err(Problem::stale(format_args!("{path} in Vault")))
        } else if is_too_large(&reply) {
            let message =
                format!("cannot write {path}: it is over a size limit set in Vault or its proxy; upload less");
            Err(Problem::await_edit(Refusal::TooLarge.word(), message))
        } else {
            Err(api::refusal(&format!("write {path}"), &reply))
        }
    }

    async fn remove(&self, path: &str) -> Result<(), Problem> {
        let reply = self.call(Method::DELETE, path, None).await?;
        let done = reply.status == StatusCode::NO_CONTENT
            || (reply.status.is_success() && (reply.body.is_empty() || reply.json::<Envelope<Value>>().is_ok()));
        if done { Ok(()) } else { Err(api::refusal(&format!("delete {path}"), &reply)) }
    }

    /// Asks what is mounted, as Vault's own CLI does. Any policy for the mount allows that.
    async fn check_mount(&self) -> Result<(), Problem> {
        if self.mount_is_checked.load(Ordering::Relaxed) {
            return Ok(());
        }
        let reply = self.call(Method::GET, &format!("sys/internal/ui/mounts/{}", self.mount), None).await?;
        let found = reply.json::<Envelope<Value>>().ok().filter(|_| reply.status.is_success());
        let found = found.ok_or_else(|| api::refusal(&format!("look up the mount {}", self.mount), &reply))?.data;
        if found["options"]["version"] != "2" || found["path"] != format!("{}/", self.mount) {
            let fix = "correct --vault-data-path-prefix, or run `vault kv enable-versioning` on it";
            let message = format!("{} is not the mount of a KV version 2 engine in Vault; {fix}", self.mount);
            return Err(Problem::retry(Refusal::WrongMount.word(), message));
        }
        self.mount_is_checked.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// A 403 may only mean that the token ran out, so it is tried once more with a new one.
    async fn call(&self, method: Method, path: &str, body: Option<&str>) -> Result<Reply, Problem> {
        let token = self.login.token(&self.api).await?;
        let reply = self.api.call(method.clone(), path, Some(&token), body).await?;
        if reply.status == StatusCode::FORBIDDEN
            && let Some(token) = self.login.replace(&self.api, &token, &reply).await?
        {
            return self.api.call(method, path, Some(&token), body).await;
        }
        Ok(reply)
    }
}

/// The entry that a read's reply describes. Vault has three kinds of 404: for an entry that was
/// never written, for one whose latest version is deleted, and for a path that nothing serves.
fn entry_in(reply: &Reply) -> Option<Entry> {
    let entry = reply.json::<Envelope<Entry>>().ok().map(|envelope| envelope.data);
    match reply.status {
        StatusCode::OK => entry.filter(|entry| entry.data.is_some()),
        StatusCode::NOT_FOUND if api::errors(reply).is_some_and(|errors| errors.is_empty()) => Some(Entry::default()),
        StatusCode::NOT_FOUND => entry.filter(|entry| entry.data.is_none()),
        _ => None,
    }
}

/// Vault reports most of its size limits as 500.
fn is_too_large(reply: &Reply) -> bool {
    let phrases = ["exceeds allowed", "value being too large"];
    reply.status == StatusCode::PAYLOAD_TOO_LARGE || phrases.iter().any(|phrase| api::says(reply, phrase))
}

#[cfg(test)]
mod tests {
    use super::api::tests::reply;
    use super::*;

    #[test]
    fn only_vaults_own_words_for_it_mean_no_data() {
        let found = |status, body| entry_in(&reply(status, body)).map(|it| (it.data.is_some(), it.metadata.version));
        assert_eq!(found(200, r#"{"data":{"data":{},"metadata":{"version":3}}}"#), Some((true, 3)));
        assert_eq!(found(404, r#"{"data":{"data":null,"metadata":{"version":3}}}"#), Some((false, 3)));
        assert_eq!(found(404, r#"{"errors":[]}"#), Some((false, 0)));
        for (status, body) in [
            (404, r#"{"errors":["no handler for route"]}"#),
            (404, r#"{"data":null,"warnings":["Invalid path for a versioned K/V secrets engine."]}"#),
            (404, "<html>"),
            (404, "{}"),
            (404, ""),
            (200, r#"{"data":{"data":{"a":"b"}}}"#),
            (200, r#"{"errors":[]}"#),
            (403, r#"{"errors":[]}"#),
        ] {
            assert_eq!(found(status, body), None, "{status} {body}");
        }
    }

    #[test]
    fn a_size_limit_is_told_from_an_outage() {
        assert!(is_too_large(&reply(413, "<html>")));
        assert!(is_too_large(&reply(500, r#"{"errors":["JSON string value exceeds allowed length"]}"#)));
        assert!(!is_too_large(&reply(500, r#"{"errors":["internal error"]}"#)));
    }
}
