//! What one ManagedToken's passes hand on to each other. All of it may be lost at any time, which
//! costs at most one more call to the issuer. At rest it holds no token and no credential.

use common::retry::Backoff;

use crate::issuer::Learned;
use crate::output::{Inputs, Token};
use crate::schedule::Life;

/// The memory of one ManagedToken.
#[derive(Default)]
pub struct Memory {
    inputs: Inputs,
    /// The failures of whole passes.
    pub passes: Backoff,
    /// The issuer's failures, whose wait holds whatever else wakes a pass.
    pub calls: Backoff,
    /// A token that is issued but not yet in the Secret.
    pub unsaved: Option<Box<Token>>,
    /// The life of the token that was last seen in the Secret. To replace any other is a repair.
    pub placed: Option<Life>,
    /// The names of the Secrets that were written, since a write may land without a reply and the watch may be late.
    pub written: Vec<String>,
    /// What spares the issuer a call next time.
    pub learned: Learned,
}

impl Memory {
    /// Starts afresh if the inputs have changed, which is what makes an edit retry at once.
    pub fn expect(&mut self, inputs: Inputs) {
        if self.inputs != inputs {
            *self = Self { inputs, written: std::mem::take(&mut self.written), ..Self::default() };
        }
    }
}
