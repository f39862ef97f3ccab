//! Telling the server that its files changed.
//!
//! The folder records which pair was last announced, so a signal is neither lost in a crash nor
//! repeated by a restart.

use std::path::Path;

use common::Problem;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::pair::Pair;
use crate::{folder, local};

const RECORD: &str = ".reloaded";

#[derive(Default)]
pub struct Reloader {
    announced: Option<Vec<u8>>,
}

impl Reloader {
    /// Sends SIGHUP to the process in `pid_file`, unless it was told of `pair` already.
    pub fn announce(&mut self, pid_file: &Path, dir: &Path, pair: &Pair) -> Result<(), Problem> {
        let digest = pair.digest().into_bytes();
        let before = self.announced.clone().or_else(|| folder::read(&dir.join(RECORD)).ok().flatten());
        if before.as_ref() == Some(&digest) {
            self.announced = before;
            return Ok(());
        }
        let content = folder::read(pid_file);
        // A server that waits for its first certificate has no process id yet, and needs no signal.
        if before.is_some() || content != Ok(None) {
            let pid = content.and_then(|bytes| signal(bytes.as_deref())).map_err(|cause| {
                Problem::retry("ReloadFailed", format!("cannot signal the server in {}: {cause}", pid_file.display()))
            })?;
            tracing::info!(pid = pid.as_raw_pid(), "sent SIGHUP");
        }
        let digest = self.announced.insert(digest);
        folder::replace(dir, RECORD, digest).map_err(|error| local::unwritable(dir, &error))
    }
}

fn signal(content: Option<&[u8]>) -> Result<Pid, String> {
    let pid = parse(content.ok_or("the file does not exist; have the server write it to a shared volume")?)?;
    match kill_process(pid, Signal::HUP) {
        Ok(()) => Ok(pid),
        Err(Errno::PERM) => Err("the signal is not permitted; run both containers as one user".to_owned()),
        Err(_) => Err("no such process runs; start the server, and set shareProcessNamespace on the Pod".to_owned()),
    }
}

/// Zero and negative numbers are refused: they would address whole groups of processes.
fn parse(content: &[u8]) -> Result<Pid, &'static str> {
    let text = common::text::trimmed(content).unwrap_or_default();
    let number = text.lines().next().and_then(|line| line.trim().parse::<i32>().ok());
    match number.filter(|number| *number > 0).and_then(Pid::from_raw) {
        None => Err("the file holds no process id; point --reload-pid-file at the server's pid file"),
        Some(pid) if pid == getpid() => Err("that is this process's own id; set shareProcessNamespace on the Pod"),
        Some(pid) => Ok(pid),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_other_process_can_be_named() {
        for text in ["4194305", "4194305\n", "\u{feff} 4194305\r\n", "4194305\n/var/lib/data\n"] {
            assert_eq!(parse(text.as_bytes()).unwrap().as_raw_pid(), 4_194_305);
        }
        for text in ["", "0", "-1", "-4242", "12 34", "99999999999", "nginx", &std::process::id().to_string()] {
            assert!(parse(text.as_bytes()).is_err(), "{text}");
        }
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..rng.usize(..5)).map(|_| *rng.choice(b"-+019 \n\xff").unwrap()).collect();
            assert!(parse(&bytes).ok().is_none_or(|pid| pid.as_raw_pid() > 0));
        }
    }
}
