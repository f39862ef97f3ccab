//! Where uploaded data lives. A [`Key`] here is a RemoteSecret's namespace and name.
//!
//! Every store keeps these promises:
//! - "No data" is certain. A wrong mount, a denial or an outage is an error, never an absence.
//! - A write is a check-and-set against the [`Stored`] that was read.
//! - Deleted data reads as absent, and an admin can recover it for at least seven days. It never
//!   comes back by itself: a later write under the same name starts from nothing.
//! - A problem's message holds no value, and stays the same while its cause does.

mod aws;
mod kubernetes;
mod layout;
mod vault;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use common::args::{LabelArgs, OutboundArgs};
use common::http::Http;
use common::secret::Data;
use common::{Key, Problem, Process};
use futures::future::LocalBoxFuture;

use layout::Layout;

/// A call to a store.
pub type Call<'a, T> = LocalBoxFuture<'a, Result<T, Problem>>;

pub trait Store {
    /// Reads the current data.
    fn read<'a>(&'a self, key: &'a Key) -> Call<'a, Stored>;

    /// Replaces the data if the store still holds what `read` found, and fails with
    /// [`Problem::stale`] if not. The caller leaves out writes that would change nothing.
    ///
    /// `upload` is 64 hex digits that identify one version of one upload and say nothing about its
    /// values. It is the same on every retry, also after a restart. A retry of a partial upload
    /// may carry other data, but then `read` has another version.
    fn write<'a>(&'a self, key: &'a Key, data: &'a Data, read: &'a Stored, upload: &'a str) -> Call<'a, ()>;

    /// Deletes the data so that an admin can recover it or, with `--purge-on-delete`, erases it. It
    /// succeeds if there is none, and may be repeated.
    fn delete<'a>(&'a self, key: &'a Key) -> Call<'a, ()>;

    /// Whether a write against [`Stored::default`] may stand in for a read that finds nothing. In the
    /// outside stores only a read tells deleted data and a wrong mount from an absence.
    fn creates_unread(&self) -> bool {
        false
    }

    /// The store's own upkeep, which runs for as long as this replica leads.
    fn maintain(&self) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(std::future::pending())
    }
}

/// What one read found. It has no `Debug`, since it holds the values.
#[derive(Clone, Default)]
pub struct Stored {
    /// `None` if nothing was ever stored, or if it was deleted. Stored data may have no keys.
    pub data: Option<Arc<Data>>,
    /// What the store needs for a check-and-set. Only the store that made it looks inside. Deleted
    /// data may have one too.
    pub version: Option<String>,
}

common::reasons! {
    pub enum Refusal {
        /// The write can never succeed, which makes its upload invalid. Every other failed write is retried.
        TooLarge,
        /// Vault has no such engine or login.
        WrongMount,
    }
}

/// Flags of the store.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Store")]
pub struct StoreArgs {
    /// Where uploaded data is kept
    #[arg(long, alias = "tokenstorage", value_name = "STORE", default_value = "kubernetes")]
    store: Kind,

    /// How an outside store's entries are written; both layouts are always read
    #[arg(long, value_name = "LAYOUT", default_value = "plain")]
    store_layout: Layout,

    /// Erase a deleted RemoteSecret's data at once, with no way to recover it
    #[arg(long)]
    purge_on_delete: bool,

    #[command(flatten)]
    labels: LabelArgs,

    #[command(flatten)]
    vault: vault::VaultArgs,

    #[command(flatten)]
    aws: aws::AwsArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Kind {
    /// Secrets in the controller's own namespace
    Kubernetes,
    /// A KV version 2 engine of Vault
    Vault,
    /// AWS Secrets Manager
    Aws,
}

/// Checks the flags and prepares the store that they choose. It calls nothing, so a store that is down
/// does not stop the start.
pub fn open(process: &Process, args: &StoreArgs, outbound: &OutboundArgs) -> anyhow::Result<Box<dyn Store>> {
    let (http, layout, purge) = (|| Http::new(process, outbound), args.store_layout, args.purge_on_delete);
    ensure!(
        args.store == Kind::Vault || args.vault == Default::default(),
        "a --vault-* flag is given for another store; add --store vault, or remove the flag"
    );
    ensure!(
        args.store == Kind::Aws || args.aws == Default::default(),
        "--instance-id is given for another store; add --store aws, or remove the flag"
    );
    ensure!(
        args.store != Kind::Kubernetes || layout == Layout::Plain,
        "--store-layout encoded has no meaning for --store kubernetes; remove it, or choose another store"
    );
    Ok(match args.store {
        Kind::Kubernetes => Box::new(kubernetes::Secrets::new(process, args.labels.labels(), purge)),
        Kind::Vault => Box::new(vault::Vault::new(process, http()?, &args.vault, layout, purge)?),
        Kind::Aws => Box::new(aws::SecretsManager::new(http()?, &args.aws, layout, purge)),
    })
}
