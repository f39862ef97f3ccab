//! What the five Quintet operators share, as plain functions and small types.
//!
//! A controller calls [`process::run`], starts a [`watch::Watch`] per input, and lets those feed a
//! [`queue::Queue`]. Each pass of the queue reads, plans and writes, and ends in an [`Outcome`].
//! Secrets are written through [`secret`], which enforces ownership.

#![warn(missing_docs)]

pub mod args;
#[cfg(feature = "aws")]
pub mod aws;
pub mod cache;
pub mod client;
pub mod endpoint;
pub mod event;
pub mod finalizer;
pub mod health;
pub mod http;
pub mod key;
pub mod leader;
mod list;
pub mod log;
pub mod metrics;
pub mod problem;
pub mod process;
pub mod queue;
pub mod retry;
pub mod secret;
pub mod status;
pub mod text;
pub mod watch;
pub mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use key::Key;
pub use problem::{Outcome, Problem, Remedy};
pub use process::Process;

/// Changing this annotation on a resource forces a refresh.
pub const REFRESH_ANNOTATION: &str = "quintet.dev/refresh";

/// Locks a mutex without a way to panic. Poisoning is ignored, since release builds abort on a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
