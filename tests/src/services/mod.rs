//! Real programs, other than the control plane, that tests install and start on loopback.

pub mod moto;
pub mod relay;
pub mod vault;
