//! Where uploaded data lives. A [`Key`] here is a RemoteSecret's namespace and name.
//!
//! Every store keeps these promises:
//! - "No data" is certain. A wrong mount, a denial or an outage is an error, never an absence.
//! - A write is a check-and-set against the [`Stored`] that was read.
//! - Deleted data reads as absent, and an admin can recover it for at least seven days. It never
//!   comes back by itself: a later write under the same name starts from nothing.
//! - A problem's message holds no value, and stays the same while its cause does.

mod args;
mod aws;
mod kubernetes;
mod layout;
mod vault;

use std::convert::Infallible;

use common::args::OutboundArgs;
use common::http::Http;
use common::secret::Data;
use common::{Key, Problem, Process};

pub use args::StoreArgs;
use args::{Kind, Layout};

/// The reason of a write that can never succeed, which makes its upload invalid. Give it the remedy
/// `AwaitEdit`. Every other failed write is retried, whatever its reason.
pub const TOO_LARGE: &str = "TooLarge";

/// What one read found. It has no `Debug`, since it holds the values.
#[derive(Clone, Default)]
pub struct Stored {
    /// `None` if nothing was ever stored, or if it was deleted. Stored data may have no keys.
    pub data: Option<Data>,
    /// What the store needs for a check-and-set. Only the store that made it looks inside. Deleted
    /// data may have one too.
    pub version: Option<String>,
}

/// The store that `--store` chose.
pub struct Store {
    backend: Backend,
    purge_on_delete: bool,
}

enum Backend {
    Kubernetes(kubernetes::Secrets),
    Vault(Box<vault::Vault>),
    Aws(Box<aws::SecretsManager>),
}

impl Store {
    /// Checks the flags and prepares the client. It calls nothing, so a store that is down does not
    /// stop the start.
    pub async fn open(process: &Process, args: &StoreArgs, outbound: &OutboundArgs) -> anyhow::Result<Self> {
        anyhow::ensure!(
            args.store == Kind::Vault || args.vault == Default::default(),
            "a --vault-* flag is given for another store; add --store vault, or remove the flag"
        );
        anyhow::ensure!(
            args.store == Kind::Aws || args.aws == Default::default(),
            "--instance-id is given for another store; add --store aws, or remove the flag"
        );
        let (http, layout) = (|| Http::new(process, outbound), args.store_layout);
        let backend = match args.store {
            Kind::Kubernetes => {
                anyhow::ensure!(
                    args.store_layout == Layout::Plain,
                    "--store-layout encoded has no meaning for --store kubernetes; remove it, or choose another store"
                );
                Backend::Kubernetes(kubernetes::Secrets::new(process))
            }
            Kind::Vault => Backend::Vault(Box::new(vault::Vault::new(process, http()?, &args.vault, layout)?)),
            Kind::Aws => Backend::Aws(Box::new(aws::SecretsManager::new(http()?, &args.aws, layout))),
        };
        Ok(Self { backend, purge_on_delete: args.purge_on_delete })
    }

    /// Reads the current data.
    pub async fn read(&self, key: &Key) -> Result<Stored, Problem> {
        match &self.backend {
            Backend::Kubernetes(store) => store.read(key).await,
            Backend::Vault(store) => store.read(key).await,
            Backend::Aws(store) => store.read(key).await,
        }
    }

    /// Whether a write against [`Stored::default`] may stand in for a read that finds nothing. In the
    /// outside stores only a read tells deleted data and a wrong mount from an absence.
    pub fn creates_unread(&self) -> bool {
        matches!(self.backend, Backend::Kubernetes(_))
    }

    /// Replaces the data if the store still holds what `read` found, and fails with
    /// [`Problem::stale`] if not. The caller leaves out writes that would change nothing.
    ///
    /// `upload` is 64 hex digits that identify one version of one upload and say nothing about its
    /// values. It is the same on every retry, also after a restart. A retry of a partial upload
    /// may carry other data, but then `read` has another version.
    pub async fn write(&self, key: &Key, data: &Data, read: &Stored, upload: &str) -> Result<(), Problem> {
        match &self.backend {
            Backend::Kubernetes(store) => store.write(key, data, read, upload).await,
            Backend::Vault(store) => store.write(key, data, read).await,
            Backend::Aws(store) => store.write(key, data, read, upload).await,
        }
    }

    /// Deletes the data so that an admin can recover it or, with `--purge-on-delete`, erases it. It
    /// succeeds if there is none, and may be repeated.
    pub async fn delete(&self, key: &Key) -> Result<(), Problem> {
        match &self.backend {
            Backend::Kubernetes(store) => store.delete(key, self.purge_on_delete).await,
            Backend::Vault(store) => store.delete(key, self.purge_on_delete).await,
            Backend::Aws(store) => store.delete(key, self.purge_on_delete).await,
        }
    }

    /// The store's own upkeep, which runs for as long as this replica leads.
    pub async fn maintain(&self) -> Infallible {
        match &self.backend {
            Backend::Kubernetes(store) => store.expire_deleted().await,
            Backend::Vault(store) => store.maintain().await,
            Backend::Aws(_) => std::future::pending().await,
        }
    }
}
