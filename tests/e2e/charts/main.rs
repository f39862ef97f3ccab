//! End-to-end tests of what all charts share.
