//! tls-storage, end to end.

mod authorities;
mod issuing;
mod mirroring;
mod promises;
mod serving;
mod support;
mod takeover;
mod webhooks;
