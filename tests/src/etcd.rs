//! The control plane's etcd, and backups of it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::cluster::{self, Setup};
use crate::daemon::{self, Daemon, Signal};
use crate::{lock, tools};

/// A backup: see [`cluster::Cluster::snapshot`].
pub struct Snapshot(PathBuf);

pub(crate) struct Etcd {
    pub url: String,
    folder: PathBuf,
    running: Mutex<(Daemon, Command)>,
}

impl Etcd {
    pub fn start(setup: Setup) -> Self {
        let folder = daemon::scratch("etcd");
        let [url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", daemon::free_port()));
        let mut command = cluster::program("etcd", &folder, setup);
        command.args(["--data-dir=data", "--unsafe-no-fsync", "--logger=zap", "--log-level=warn"]);
        command.args(["--quota-backend-bytes=8589934592", &format!("--initial-cluster=default={peer_url}")]);
        command.args(["listen-client", "advertise-client"].map(|flag| format!("--{flag}-urls={url}")));
        command.args(["listen-peer", "initial-advertise-peer"].map(|flag| format!("--{flag}-urls={peer_url}")));
        let daemon = Daemon::spawn(&mut command, &folder.join("log"));
        Self { url, folder, running: Mutex::new((daemon, command)) }
    }

    /// Copies the data folder while etcd is frozen, as a snapshot of its volume would.
    pub fn snapshot(&self) -> Snapshot {
        let (running, backup) = (lock(&self.running), daemon::scratch("snapshot").join("data"));
        running.0.signal(Signal::STOP);
        copy(&self.folder.join("data"), &backup);
        running.0.signal(Signal::CONT);
        Snapshot(backup)
    }

    pub fn restore(&self, snapshot: &Snapshot) {
        let ((daemon, command), data) = (&mut *lock(&self.running), self.folder.join("data"));
        daemon.kill();
        std::fs::remove_dir_all(&data).unwrap();
        copy(&snapshot.0, &data);
        *daemon = Daemon::spawn(command, &self.folder.join("log"));
    }
}

fn copy(from: &Path, to: &Path) {
    tools::run(Command::new("cp").arg("-Rp").args([from, to]));
}
