//! The program's flags. They fill in the same [`Config`] that the library's users do.

use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use common::args::{SharedArgs, duration};

use crate::config::{Config, DEFAULT_MAX_SANS, Settings};

/// Keeps one serving certificate in a folder and in a Kubernetes Secret.
///
/// With a CA it issues and renews the certificate. Without one it mirrors whichever side changes.
#[derive(Parser)]
#[command(name = crate::NAME, version)]
pub struct Args {
    /// The Secret that holds the certificate, in the controller's own namespace
    #[arg(long, value_name = "NAME")]
    secret: String,

    /// The folder for tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "PATH")]
    dir: PathBuf,

    /// Sync and exit, for an init container
    #[arg(long)]
    pub once: bool,

    /// Follow the Secret and never write it
    #[arg(long)]
    read_only: bool,

    /// Send SIGHUP after a change to the process whose id is in this file
    #[arg(long, value_name = "FILE")]
    reload_pid_file: Option<PathBuf>,

    /// Issue from the CA in this Secret, which is created if absent
    #[arg(long, value_name = "NAME")]
    ca_secret: Option<String>,

    /// Issue from the CA in this PEM file: the signing certificate, then its chain
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    ca_cert: Option<PathBuf>,

    /// The key of --ca-cert
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    ca_key: Option<PathBuf>,

    /// A DNS name or IP address that the certificate must cover; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    san: Vec<String>,

    /// How long an issued certificate lasts, at least 10s [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    lifetime: Option<Duration>,

    #[arg(long, value_name = "COUNT", help = format!("The most names in an issued certificate [default: {DEFAULT_MAX_SANS}]"))]
    max_sans: Option<usize>,

    /// Keep the caBundle of validating/NAME or mutating/NAME current; repeatable
    #[arg(long, value_name = "KIND/NAME", value_delimiter = ',')]
    inject_ca: Vec<String>,

    #[command(flatten)]
    pub shared: SharedArgs,
}

/// Reads the command line and the environment, or exits with the reason.
pub fn parse() -> (Args, Settings) {
    let args: Args = common::args::parse();
    let config = Config {
        read_only: args.read_only,
        reload_pid_file: args.reload_pid_file.clone(),
        ca_secret: args.ca_secret.clone(),
        ca_files: args.ca_cert.clone().zip(args.ca_key.clone()),
        sans: args.san.clone(),
        lifetime: args.lifetime,
        max_sans: args.max_sans,
        inject_ca: args.inject_ca.clone(),
        ..Config::new(&args.secret, &args.dir)
    };
    match config.check() {
        Ok(settings) => (args, settings),
        Err(error) => Args::command().error(clap::error::ErrorKind::ValueValidation, error).exit(),
    }
}
