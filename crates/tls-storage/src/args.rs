//! The program's flags. The library's `Config` fills in the same [`Flags`].

use std::path::PathBuf;
use std::time::Duration;

use common::args::{SharedArgs, duration};

pub const DEFAULT_MAX_SANS: usize = 100;

/// Keeps one serving certificate in a folder and in a Kubernetes Secret.
///
/// With a CA it issues and renews the certificate. Without one it mirrors whichever side changes.
#[derive(clap::Parser)]
#[command(name = crate::NAME, version)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,

    /// Sync and exit, for an init container
    #[arg(long)]
    pub once: bool,

    #[command(flatten)]
    pub shared: SharedArgs,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// The Secret that holds the certificate, in the controller's own namespace
    #[arg(long, value_name = "NAME")]
    pub secret: String,

    /// The folder for tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "PATH")]
    pub dir: PathBuf,

    /// Follow the Secret and never write it
    #[arg(long)]
    pub read_only: bool,

    /// Send SIGHUP after a change to the process whose id is in this file
    #[arg(long, value_name = "FILE")]
    pub reload_pid_file: Option<PathBuf>,

    /// Issue from the CA in this Secret, which is created if absent
    #[arg(long, value_name = "NAME")]
    pub ca_secret: Option<String>,

    /// Issue from the CA in this PEM file: the signing certificate, then its chain
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    pub ca_cert: Option<PathBuf>,

    /// The key of --ca-cert
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    pub ca_key: Option<PathBuf>,

    /// A DNS name or IP address that the certificate must cover; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub san: Vec<String>,

    /// How long an issued certificate lasts, at least 10s [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub lifetime: Option<Duration>,

    #[arg(long, value_name = "COUNT", help = format!("The most names in an issued certificate [default: {DEFAULT_MAX_SANS}]"))]
    pub max_sans: Option<usize>,

    /// Keep the caBundle of validating/NAME or mutating/NAME current; repeatable
    #[arg(long, value_name = "KIND/NAME", value_delimiter = ',')]
    pub inject_ca: Vec<String>,
}
