//! tls-storage, end to end.

mod authorities;
mod chains;
mod cluster;
mod handshakes;
mod issuing;
mod mirroring;
mod promises;
mod rotation;
mod servers;
mod serving;
mod support;
mod takeover;
mod webhooks;
