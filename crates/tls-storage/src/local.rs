//! This replica's side: what the folder holds, and the last good pair for when it holds nothing valid.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use common::Problem;
use serde::{Deserialize, Serialize};

use crate::folder::{self, Content, Folder};
use crate::pair::{CA, Pair};
use crate::pkcs12::{self, STORES, Stores};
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
    /// The seal of the PKCS#12 stores.
    stores: Option<String>,
}

#[derive(Default)]
pub struct Local {
    pub folder: Folder,
    /// Whether there are to be PKCS#12 stores, and their last good password.
    pub wants_stores: bool,
    pub password: Option<String>,
    stores: Stores,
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
        Self { folder: Folder { path: dir.to_owned(), key_mode: None }, ..Self::default() }
    }

    /// The folder's pair, if it holds one.
    pub fn served(&self) -> Option<&Pair> {
        self.held.as_ref().filter(|_| self.in_place).map(|held| &held.pair)
    }

    /// Whether the folder also holds every other file that the server needs.
    pub fn is_complete(&self) -> bool {
        self.in_place && !(self.wants_stores && self.stores.is_empty())
    }

    /// Tells apart all that a server has to be told of.
    pub fn edition(&self) -> Option<String> {
        Some(self.served()?.digest() + self.record.stores.as_deref().unwrap_or_default())
    }

    pub fn synced(&self) -> Option<&str> {
        self.record.synced.as_deref()
    }

    /// Reads the folder. Returns how much longer invalid files are to be left to settle, if at all.
    pub fn read(&mut self) -> Option<Duration> {
        self.contents = self.folder.contents().into();
        let store = |name| Some((name, folder::read(&self.folder.path.join(name)).ok()??));
        self.stores = STORES.into_iter().filter(|_| self.wants_stores).filter_map(store).collect();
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
        let Some(bytes) = folder::read(&self.folder.path.join(name))?.filter(|bytes| !bytes.is_empty()) else {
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
        let is_in_order = |bytes: &Vec<u8>| cert::parse_all(bytes).is_ok_and(|certs| certs == pair.certs());
        let is_sealed = |password: &String| self.record.stores == Some(pkcs12::seal(pair, password, &self.stores));
        self.served() == Some(pair)
            && files.clone().next().is_some_and(is_in_order)
            && self.password.as_ref().is_none_or(is_sealed)
            && self.damage.is_none()
            && files.clone().count() == pair.files().len()
            && files.into_iter().all(is_plain)
    }

    /// Makes the folder hold `held`, and notes whether the Secret does too. Returns the place to which
    /// someone else's files were moved.
    pub fn keep(&mut self, held: &Held, is_shared: bool) -> Result<Option<PathBuf>, Problem> {
        let synced = if is_shared { Some(held.pair.digest()) } else { self.record.synced.clone() };
        let record = Record { synced, notes: held.notes.clone(), ..self.record.clone() };
        let result = if self.shows(&held.pair) {
            (self.record, self.held) = (record, Some(held.clone()));
            self.save_record().and_then(|()| self.folder.restore_key_mode()).map(|()| None)
        } else {
            self.install(held, Record { written: Some(held.pair.digest()), ..record })
        };
        result.map_err(|error| unwritable(&self.folder.path, &error))
    }

    fn save_record(&mut self) -> io::Result<()> {
        if self.record != self.saved_record {
            let _lock = self.folder.lock()?;
            self.folder.write_record(&serde_json::to_vec(&self.record)?)?;
            self.saved_record = self.record.clone();
        }
        Ok(())
    }

    fn install(&mut self, held: &Held, mut record: Record) -> io::Result<Option<PathBuf>> {
        let _lock = self.folder.lock()?;
        if self.contents != self.folder.contents() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let is_ours = self.damage.is_none() && self.record.written == self.held.as_ref().map(|held| held.pair.digest());
        // Without a password, the stores that are there stay.
        let mut stores = self.stores.clone();
        if let Some(password) = &self.password {
            let unfit = || io::Error::other("the key or a certificate cannot be put in a PKCS#12 store");
            stores = pkcs12::stores(&held.pair, password).ok_or_else(unfit)?;
        }
        record.stores = self.password.as_ref().map(|password| pkcs12::seal(&held.pair, password, &stores));
        let files = [held.pair.files(), stores.clone()].concat();
        let aside = self.folder.install(&files, &serde_json::to_vec(&record)?, !is_ours)?;
        (self.held, self.in_place, self.damage, self.damaged_since) = (Some(held.clone()), true, None, None);
        (self.saved_record, self.record, self.stores) = (record.clone(), record, stores);
        let (not_after, fingerprint) = (cert::show(held.pair.leaf.not_after), &held.pair.leaf.fingerprint);
        tracing::info!(dir = %self.folder.path.display(), not_after, fingerprint, "wrote the certificate to the folder");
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
mod tests;
