//! Telling the server that its files changed.
//!
//! The folder records what was last announced, so a reload is neither lost in a crash nor repeated by
//! a restart.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::Problem;
use http::{Request, Uri, header};
use hyper_util::rt::TokioIo;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::net::TcpStream;

use crate::{folder, local};

const RECORD: &str = ".reloaded";
const DEADLINE: Duration = Duration::from_secs(10);
const SIGNALS: [(&str, Signal); 7] = [
    ("HUP", Signal::HUP),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("TERM", Signal::TERM),
    ("WINCH", Signal::WINCH),
];

pub enum Reload {
    Signal { pid_file: PathBuf, name: &'static str, signal: Signal },
    Post { url: Uri, addresses: Vec<SocketAddr> },
}

/// Why the server was not told.
enum Failure {
    /// There is no sign of it yet.
    NotStarted(String),
    Failed(String),
}

impl Reload {
    pub fn signal(pid_file: &Path, name: &str) -> Result<Self, String> {
        let upper = name.trim().to_ascii_uppercase();
        let found = SIGNALS.into_iter().find(|(name, _)| *name == upper.strip_prefix("SIG").unwrap_or(&upper));
        let unknown = || format!("{} is none of {}", common::text::quoted(name), SIGNALS.map(|it| it.0).join(", "));
        found.map(|(name, signal)| Self::Signal { pid_file: pid_file.to_owned(), name, signal }).ok_or_else(unknown)
    }

    /// The error does not quote the URL, whose query may hold a token.
    pub fn post(text: &str) -> Result<Self, String> {
        let checked = || {
            let url: Uri = text.trim().parse().ok().filter(|url: &Uri| url.scheme_str() == Some("http"))?;
            let (authority, host) = (url.authority()?.as_str(), url.host()?);
            let port = match authority.strip_prefix(host)? {
                "" => 80,
                rest => rest.strip_prefix(':')?.parse().ok()?,
            };
            // No name is looked up, so none can lead elsewhere.
            let hosts: Vec<IpAddr> = match host.trim_matches(['[', ']']) {
                "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
                address => vec![address.parse().ok().filter(IpAddr::is_loopback)?],
            };
            Some(Self::Post { addresses: hosts.into_iter().map(|host| (host, port).into()).collect(), url })
        };
        checked()
            .ok_or("give an http URL on loopback and without a login, such as http://127.0.0.1:9090/-/reload".into())
    }

    async fn send(&self) -> Result<(), Failure> {
        match self {
            Self::Signal { pid_file, name, signal } => {
                let content = folder::read(pid_file);
                let failure = if content == Ok(None) { Failure::NotStarted } else { Failure::Failed };
                let pid = content.and_then(|bytes| kill(bytes.as_deref(), *signal));
                let pid =
                    pid.map_err(|cause| failure(format!("signal the server in {}: {cause}", pid_file.display())))?;
                tracing::info!(pid = pid.as_raw_pid(), "sent SIG{name}");
            }
            Self::Post { url, addresses } => {
                let about = |cause: String| format!("POST to --reload-url: {cause}; check the URL and the server");
                let exchange = async {
                    let stream = TcpStream::connect(&addresses[..]).await;
                    let stream = stream.map_err(|error| Failure::NotStarted(about(error.to_string())))?;
                    post(stream, url).await.map_err(|error| Failure::Failed(about(error.to_string())))
                };
                let late = |_| Failure::Failed(about(format!("no reply within {DEADLINE:?}")));
                tokio::time::timeout(DEADLINE, exchange).await.map_err(late)??;
                tracing::info!("asked the server to reload");
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Reloader {
    announced: Option<Vec<u8>>,
}

impl Reloader {
    /// Tells the server of this `edition` of the folder, unless it was told already.
    pub async fn announce(&mut self, reload: &Reload, dir: &Path, edition: String) -> Result<(), Problem> {
        let before = self.announced.clone().or_else(|| folder::read(&dir.join(RECORD)).ok().flatten());
        if before.as_deref() == Some(edition.as_bytes()) {
            self.announced = before;
            return Ok(());
        }
        match reload.send().await {
            Ok(()) => {}
            // A server that waits for its first certificate needs no reload.
            Err(Failure::NotStarted(_)) if before.is_none() => {}
            Err(Failure::NotStarted(attempt) | Failure::Failed(attempt)) => {
                return Err(Problem::retry("ReloadFailed", format!("cannot {attempt}")));
            }
        }
        let edition = self.announced.insert(edition.into_bytes());
        folder::replace(dir, RECORD, edition).map_err(|error| local::unwritable(dir, &error))
    }
}

/// One request on this connection: no proxy and no redirect can take it off loopback.
async fn post(stream: TcpStream, url: &Uri) -> io::Result<()> {
    let request = Request::post(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, url.authority().map_or("", |authority| authority.as_str()))
        .header(header::CONTENT_LENGTH, 0);
    let request = request.body(String::new()).map_err(io::Error::other)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    match sender.send_request(request).await.map_err(io::Error::other)?.status() {
        status if status.is_success() => Ok(()),
        status => Err(io::Error::other(format!("it answered {status}"))),
    }
}

fn kill(content: Option<&[u8]>, signal: Signal) -> Result<Pid, String> {
    let pid = parse(content.ok_or("the file does not exist; have the server write it to a shared volume")?)?;
    match kill_process(pid, signal) {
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
    fn only_loopback_can_be_posted_to() {
        let address = |text: &str| match Reload::post(text) {
            Ok(Reload::Post { addresses, .. }) => Some(addresses[0].to_string()),
            _ => None,
        };
        let good = ["http://localhost", "http://127.0.0.2:9/a?b", "http://[::1]:9/"].map(|url| address(url).unwrap());
        assert_eq!(good, ["127.0.0.1:80", "127.0.0.2:9", "[::1]:9"]);
        let hosts =
            ["web", "192.0.2.1", "localhost.example", "localhost@web.example", "me@localhost", "localhost:99999"];
        for url in
            hosts.map(|host| format!("http://{host}/")).into_iter().chain(["https://localhost".into(), "/a".into()])
        {
            assert_eq!(address(&url), None, "{url}");
        }
    }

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
