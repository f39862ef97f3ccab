//! This replica's side: what the folder holds, and the last good pair for when it holds nothing valid.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use common::Problem;
use serde::{Deserialize, Serialize};

use crate::folder::{self, Content, Folder};
use crate::pair::{CA, Pair};
use crate::state::{self, Held, Notes};
use crate::{cert, dynamiclistener};

/// Invalid files may be a copy in progress, so they are left alone for this long.
const SETTLE: Duration = Duration::from_secs(5);

/// What is kept beside the files. This is a stored format; losing it loses no certificate.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    /// The digest of the last pair that was installed. Any other is someone else's work.
    written: Option<String>,
    /// The digest of the last pair that the Secret held too.
    synced: Option<String>,
    notes: Notes,
}

#[derive(Default)]
pub struct Local {
    folder: Folder,
    /// The folder's pair, else the last good one.
    pub held: Option<Held>,
    /// Whether the folder holds that pair.
    in_place: bool,
    /// What is wrong with the files.
    pub damage: Option<String>,
    damaged_since: Option<Instant>,
    contents: Vec<Content>,
    record: Record,
    saved_record: Record,
}

impl Local {
    pub fn new(dir: &Path) -> Self {
        Self { folder: Folder(dir.to_owned()), ..Self::default() }
    }

    /// The folder's pair, if it holds one.
    pub fn served(&self) -> Option<&Pair> {
        self.held.as_ref().filter(|_| self.in_place).map(|held| &held.pair)
    }

    pub fn synced(&self) -> Option<&str> {
        self.record.synced.as_deref()
    }

    /// Reads the folder. Returns how much longer invalid files are to be left to settle, if at all.
    pub fn read(&mut self) -> Option<Duration> {
        self.contents = self.folder.contents().into();
        let saved = self.folder.record().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        // Otherwise memory knows as much, or more if the record could not be written or was deleted.
        if saved != self.saved_record && saved != Record::default() {
            self.record.clone_from(&saved);
        }
        self.saved_record = saved;
        (self.in_place, self.damage) = (false, None);
        if self.contents[..2].iter().any(|content| *content != Ok(None)) {
            self.damage = self.take_in_files().err();
        } else if self.held.is_none() {
            self.damage = self.take_in_predecessor().err();
        }
        self.damaged_since = self.damage.as_ref().map(|_| self.damaged_since.unwrap_or_else(Instant::now));
        SETTLE.checked_sub(self.damaged_since?.elapsed())
    }

    fn take_in_files(&mut self) -> Result<(), String> {
        let (cert, key, trust) = (&self.contents[0], &self.contents[1], &self.contents[2]);
        let mut pair = Pair::parse(cert.as_ref()?.as_deref(), key.as_ref()?.as_deref())?;
        let last = self.held.as_ref().map(|held| &held.pair);
        let mut damage = trust.clone().and_then(|bytes| pair.read_trust(bytes.as_deref(), last));
        // Beside an unchanged leaf, a ca.crt that is gone was lost and not withdrawn.
        if let Some(last) =
            last.filter(|last| last.leaf == pair.leaf && pair.trust.is_empty() && !last.trust.is_empty())
        {
            pair.trust.clone_from(&last.trust);
            if matches!(trust, Ok(Some(_))) {
                damage = Err(format!("{CA} is empty"));
            }
        }
        let is_recorded = [&self.record.written, &self.record.synced].contains(&&Some(pair.digest()));
        let notes = if is_recorded { self.record.notes.clone() } else { Notes::default() };
        (self.held, self.in_place) = (Some(Held { pair, notes }), true);
        damage
    }

    /// Falls back on dynamiclistener's file, which is never changed.
    fn take_in_predecessor(&mut self) -> Result<(), String> {
        let name = dynamiclistener::FILE;
        let Some(bytes) = folder::read(&self.folder.0.join(name))?.filter(|bytes| !bytes.is_empty()) else {
            return Ok(());
        };
        let secret = dynamiclistener::parse_file(&bytes).map_err(|cause| format!("{name} {cause}"))?;
        let (stored, damage) = state::read(Some(&secret), None);
        self.held = stored.held().cloned();
        damage.map_or(Ok(()), |damage| Err(format!("in {name}, {damage}")))
    }

    /// Whether the files hold `pair` in a form that any server reads.
    pub fn shows(&self, pair: &Pair) -> bool {
        let files = self.contents.iter().flatten().flatten().filter(|bytes| !bytes.is_empty());
        let is_plain =
            |bytes: &Vec<u8>| cert::clean(bytes).is_ok_and(|text| text.trim().as_bytes() == bytes.trim_ascii());
        self.served() == Some(pair)
            && self.damage.is_none()
            && files.clone().count() == pair.files().len()
            && files.into_iter().all(is_plain)
    }

    /// Makes the folder hold `held`, and notes whether the Secret does too. Returns the place to which
    /// someone else's files were moved.
    pub fn keep(&mut self, held: &Held, is_shared: bool) -> Result<Option<PathBuf>, Problem> {
        let synced = if is_shared { Some(held.pair.digest()) } else { self.record.synced.clone() };
        let record = Record { synced, notes: held.notes.clone(), written: self.record.written.clone() };
        let result = if self.shows(&held.pair) {
            (self.record, self.held) = (record, Some(held.clone()));
            self.save_record().map(|()| None)
        } else {
            self.install(held, Record { written: Some(held.pair.digest()), ..record })
        };
        result.map_err(|error| unwritable(&self.folder.0, &error))
    }

    fn save_record(&mut self) -> io::Result<()> {
        if self.record != self.saved_record {
            let _lock = self.folder.lock()?;
            self.folder.write_record(&serde_json::to_vec(&self.record)?)?;
            self.saved_record = self.record.clone();
        }
        Ok(())
    }

    fn install(&mut self, held: &Held, record: Record) -> io::Result<Option<PathBuf>> {
        let _lock = self.folder.lock()?;
        if self.contents != self.folder.contents() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let is_ours = self.damage.is_none() && self.record.written == self.held.as_ref().map(|held| held.pair.digest());
        let aside = self.folder.install(&held.pair.files(), &serde_json::to_vec(&record)?, !is_ours)?;
        (self.held, self.in_place, self.damage, self.damaged_since) = (Some(held.clone()), true, None, None);
        (self.saved_record, self.record) = (record.clone(), record);
        let (not_after, fingerprint) = (cert::show(held.pair.leaf.not_after), &held.pair.leaf.fingerprint);
        tracing::info!(dir = %self.folder.0.display(), not_after, fingerprint, "wrote the certificate to the folder");
        Ok(aside)
    }
}

pub fn unwritable(dir: &Path, error: &io::Error) -> Problem {
    let fix = match error.kind() {
        io::ErrorKind::WouldBlock => return Problem::stale(format_args!("folder {}", dir.display())),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => "make room there",
        io::ErrorKind::ReadOnlyFilesystem => "mount the volume without readOnly",
        io::ErrorKind::PermissionDenied => "let this user write there, as the Pod's fsGroup does",
        _ => "check --dir and its volume",
    };
    Problem::retry("FolderUnwritable", format!("cannot write to folder {}: {error}; {fix}", dir.display()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::fixtures;

    fn filled(dir: &Path) -> (Local, Held) {
        let mut held = Held::from(fixtures::leaf(&fixtures::ca(0), "web", 0));
        (held.pair.trust, held.notes.is_static) = (held.pair.chain.clone(), true);
        let mut local = Local::new(dir);
        local.read();
        assert_eq!(local.keep(&held, true), Ok(None));
        (local, held)
    }

    #[test]
    fn a_restart_finds_the_pair_its_notes_and_the_last_sync() {
        let dir = tempfile::tempdir().unwrap();
        let (_, held) = filled(dir.path());
        let mut local = Local::new(dir.path());
        assert_eq!(local.read(), None);
        assert!(local.shows(&held.pair) && local.synced() == Some(&held.pair.digest()) && local.held == Some(held));
    }

    #[test]
    fn the_last_good_pair_outlasts_any_damaged_file() {
        for (name, content) in crate::pair::FILES.into_iter().flat_map(|name| [(name, "-----BEGIN"), (name, "")]) {
            let dir = tempfile::tempdir().unwrap();
            let (mut local, held) = filled(dir.path());
            fs::write(dir.path().join(name), content).unwrap();
            assert!(local.read().is_some() && local.held.as_ref() == Some(&held), "{name}");
            assert!(local.damage.as_ref().unwrap().starts_with(name));
            let aside = local.keep(&held, true).unwrap().unwrap();
            assert_eq!(fs::read(aside.join(name)).unwrap(), content.as_bytes());
            assert!(local.read().is_none() && local.shows(&held.pair));
        }
    }

    #[test]
    fn a_deleted_ca_crt_comes_back() {
        let dir = tempfile::tempdir().unwrap();
        let (mut local, held) = filled(dir.path());
        fs::remove_file(dir.path().join("ca.crt")).unwrap();
        assert!(local.read().is_none() && local.held.as_ref() == Some(&held));
        local.keep(&held, true).unwrap();
        assert_eq!(fs::read(dir.path().join("ca.crt")).unwrap(), cert::to_pem(&held.pair.trust));
    }

    #[test]
    fn files_that_change_during_a_pass_are_not_overwritten() {
        let dir = tempfile::tempdir().unwrap();
        let (mut local, _) = filled(dir.path());
        local.read();
        fs::write(dir.path().join("tls.crt"), "the user's").unwrap();
        assert!(local.keep(&fixtures::leaf(&fixtures::ca(0), "web", 0).into(), true).unwrap_err().is_stale());
        assert_eq!(fs::read(dir.path().join("tls.crt")).unwrap(), b"the user's");
    }

    #[test]
    fn a_full_or_read_only_disk_is_reported_with_its_cause_and_fix() {
        use rustix::io::Errno;
        let cases = [(Errno::NOSPC, "No space left", "make room"), (Errno::ROFS, "Read-only", "without readOnly")];
        for (errno, cause, fix) in cases {
            let message = unwritable(Path::new("/tls"), &errno.into()).message;
            assert!(message.contains("/tls") && message.contains(cause) && message.contains(fix), "{message}");
        }
    }
}
