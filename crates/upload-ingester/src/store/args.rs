//! The flags that choose and configure a store.

use clap::{Args, ValueEnum};

use super::aws::AwsArgs;
use super::vault::VaultArgs;

/// Flags of the store.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Store")]
pub struct StoreArgs {
    /// Where uploaded data is kept
    #[arg(long, alias = "tokenstorage", value_name = "STORE", default_value = "kubernetes")]
    pub store: Kind,

    /// How an outside store's entries are written; both layouts are always read
    #[arg(long, value_name = "LAYOUT", default_value = "plain")]
    pub store_layout: Layout,

    /// Erase a deleted RemoteSecret's data at once, with no way to recover it
    #[arg(long)]
    pub purge_on_delete: bool,

    #[command(flatten)]
    pub vault: VaultArgs,

    #[command(flatten)]
    pub aws: AwsArgs,
}

/// The stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Secrets in the controller's own namespace
    Kubernetes,
    /// A KV version 2 engine of Vault
    Vault,
    /// AWS Secrets Manager
    Aws,
}

/// The forms in which an outside store holds data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Layout {
    /// Keys and values as text, wherever that loses nothing
    Plain,
    /// Always as remote-secret wrote it, which keeps the way back open
    Encoded,
}
