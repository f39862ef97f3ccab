//! The folder on disk. Its three files change together, and a crash leaves either the old or the new.
//!
//! ```text
//! tls.crt  -> .current/tls.crt      likewise tls.key and ca.crt
//! .current -> .version-1f3a…        one rename switches all three
//! .version-1f3a…/                   the files, and the record of the last sync
//! set-aside-<time>/                 files that someone else wrote, kept when they were replaced
//! ```

use std::fs::{self, File, OpenOptions, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use k8s_openapi::jiff::Timestamp;

use crate::cert::MAX_BYTES;
use crate::pair::{FILES, KEY};

const CURRENT: &str = ".current";
const VERSION: &str = ".version-";
const SET_ASIDE: &str = "set-aside-";
const RECORD: &str = "sync.json";
const SET_ASIDE_KEPT: usize = 10;

/// A file's content, `None` if it is absent, or why it cannot be read.
pub type Content = Result<Option<Vec<u8>>, String>;

/// Reads at most one byte more than any parser here accepts.
pub fn read(path: &Path) -> Content {
    let attempt = || {
        // Opening a pipe would block.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    match attempt() {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(format!("{} cannot be read: {error}", path.display())),
    }
}

/// A number that changes whenever one of these files does.
pub fn stamp(paths: &[PathBuf]) -> u64 {
    // Content alone would miss a file that a pass read while it was changed, and that was then put back.
    let version = |path| fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
    let files: Vec<_> = paths.iter().map(|path| (version(path), read(path))).collect();
    BuildHasherDefault::<DefaultHasher>::new().hash_one(files)
}

/// Replaces one file, atomically and durably.
pub fn replace(dir: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let draft = dir.join(".draft");
    remove_if_present(&draft)?;
    write_new(&draft, content, 0o644)?;
    fs::rename(draft, dir.join(name))?;
    sync(dir)
}

#[derive(Default)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// The content of each of [`FILES`].
    pub fn contents(&self) -> [Content; 3] {
        FILES.map(|name| read(&self.0.join(name)))
    }

    pub fn record(&self) -> Option<Vec<u8>> {
        read(&self.0.join(CURRENT).join(RECORD)).ok().flatten()
    }

    /// Creates the folder, and keeps other replicas from writing to it until the result is dropped.
    pub fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.0)?;
        let handle = File::open(&self.0)?;
        match handle.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            // Some network file systems have no locks, which matters only if the folder is shared.
            _ => Ok(handle),
        }
    }

    /// Replaces the record and leaves the files as they are.
    pub fn write_record(&self, record: &[u8]) -> io::Result<()> {
        if !self.0.join(CURRENT).is_dir() {
            self.switch_to(&self.write_version(&[], record)?)?;
        }
        replace(&self.0.join(CURRENT), RECORD, record)
    }

    /// Replaces the files and the record in one step. The present files are set aside, and the place is
    /// returned, if `keep` is set or they are not our links.
    pub fn install(&self, files: &[(&str, Vec<u8>)], record: &[u8], keep: bool) -> io::Result<Option<PathBuf>> {
        // A reader may be half-way through the link, so the outgoing version stays until the next change.
        self.prune();
        let version = self.write_version(files, record)?;
        let present: Vec<_> = FILES.into_iter().filter(|name| self.0.join(name).exists()).collect();
        let keep = present.iter().any(|name| keep || !self.is_linked(name));
        let aside = keep.then(|| self.set_aside(&present)).transpose()?;
        let wanted = |name: &str| files.iter().any(|(wanted, _)| *wanted == name);
        for name in FILES.into_iter().filter(|name| (wanted(name) || present.contains(name)) && !self.is_linked(name)) {
            // A link must not bring back a file of the outgoing version that the user has deleted.
            if !present.contains(&name) {
                remove_if_present(&self.0.join(CURRENT).join(name))?;
            }
            self.link(name, &Path::new(CURRENT).join(name))?;
        }
        self.switch_to(&version)?;
        for name in FILES.into_iter().filter(|name| !wanted(name)) {
            remove_if_present(&self.0.join(name))?;
        }
        Ok(aside)
    }

    fn is_linked(&self, name: &str) -> bool {
        fs::read_link(self.0.join(name)).is_ok_and(|target| target == Path::new(CURRENT).join(name))
    }

    fn write_version(&self, files: &[(&str, Vec<u8>)], record: &[u8]) -> io::Result<String> {
        let version = format!("{VERSION}{:016x}", fastrand::u64(..));
        let dir = self.create_dir(&version)?;
        for (name, content) in files {
            write_new(&dir.join(name), content, if *name == KEY { 0o640 } else { 0o644 })?;
        }
        write_new(&dir.join(RECORD), record, 0o644)?;
        sync(&dir)?;
        Ok(version)
    }

    /// Keeps the present files and makes them the current version, so that turning each into a link
    /// changes nothing for a reader.
    fn set_aside(&self, names: &[&str]) -> io::Result<PathBuf> {
        let aside = format!("{SET_ASIDE}{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ"));
        let dir = self.create_dir(&aside)?;
        for name in names {
            let (from, to) = (self.0.join(name), dir.join(name));
            let kept = fs::canonicalize(&from).and_then(|real| match fs::hard_link(&real, &to) {
                Err(_) if real.is_file() => fs::copy(&real, &to).and_then(|_| sync(&to)),
                linked => linked,
            });
            // What can be neither linked nor read, such as another user's key, can still be moved.
            kept.or_else(|_| fs::rename(&from, &to))?;
        }
        if let Some(record) = self.record() {
            write_new(&dir.join(RECORD), &record, 0o644)?;
        }
        sync(&dir)?;
        self.switch_to(&aside)?;
        Ok(dir)
    }

    fn create_dir(&self, name: &str) -> io::Result<PathBuf> {
        let dir = self.0.join(name);
        fs::create_dir(&dir)?;
        // The inherited set-group-ID bit is what gives the key to the Pod's fsGroup.
        let mode = fs::metadata(&dir)?.permissions().mode();
        if mode & 0o755 != 0o755 {
            fs::set_permissions(&dir, Permissions::from_mode(mode | 0o755))?;
        }
        Ok(dir)
    }

    fn switch_to(&self, version: &str) -> io::Result<()> {
        let current = self.0.join(CURRENT);
        // A backup tool that follows links restores this one as a directory.
        if current.is_dir() && !current.is_symlink() {
            fs::rename(&current, self.0.join(format!("{VERSION}{:016x}", fastrand::u64(..))))?;
        }
        sync(&self.0)?;
        self.link(CURRENT, Path::new(version))?;
        sync(&self.0)
    }

    fn link(&self, name: &str, target: &Path) -> io::Result<()> {
        let draft = self.0.join(".draft");
        remove_if_present(&draft)?;
        symlink(target, &draft)?;
        fs::rename(draft, self.0.join(name))
    }

    /// Removes unused versions and the oldest of what was set aside. What stays does no harm.
    fn prune(&self) {
        let current = fs::read_link(self.0.join(CURRENT)).unwrap_or_default();
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        let versions = names.iter().filter(|name| name.starts_with(VERSION));
        let oldest = names.iter().rev().filter(|name| name.starts_with(SET_ASIDE)).skip(SET_ASIDE_KEPT);
        for name in versions.chain(oldest).filter(|name| Path::new(name) != current) {
            let _ = fs::remove_dir_all(self.0.join(name));
        }
    }
}

fn write_new(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    // The umask must not take away the group's right to read.
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(content)?;
    file.sync_all()
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        other => other,
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    fn install(folder: &Folder, text: &str, count: usize) -> Option<PathBuf> {
        let files = FILES.map(|name| (name, text.as_bytes().to_vec()));
        folder.install(&files[..count], text.as_bytes(), false).unwrap()
    }

    fn text(folder: &Folder, name: &str) -> String {
        fs::read_to_string(folder.0.join(name)).unwrap()
    }

    #[test]
    fn a_reader_never_finds_a_key_older_than_the_certificate_that_it_just_read() {
        let (dir, done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let folder = Folder(dir.path().into());
        FILES.iter().for_each(|name| fs::write(dir.path().join(name), "00").unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (1..20).for_each(|round| drop(install(&folder, &format!("{round:02}"), 3)));
                done.store(true, Ordering::Relaxed);
            });
            while !done.load(Ordering::Relaxed) {
                // A reader that is paused for two whole changes may miss a file, but never sees a mixture.
                let seen: Vec<_> = folder.contents().into_iter().flatten().flatten().collect();
                assert!(seen.is_sorted() && seen.iter().all(|content| content.len() == 2), "{seen:?}");
            }
        });
        assert_eq!((text(&folder, KEY), folder.record().unwrap()), ("19".to_owned(), b"19".to_vec()));
        assert_eq!(fs::metadata(dir.path().join(KEY)).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 7, "3 files, a link, 2 versions, 1 set aside");
    }

    #[test]
    fn whatever_else_stood_there_is_set_aside() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder(dir.path().into());
        assert_eq!(install(&folder, "first", 3), None);
        fs::remove_file(dir.path().join(KEY)).unwrap();
        fs::create_dir(dir.path().join(KEY)).unwrap();
        assert!(folder.contents()[1].as_ref().unwrap_err().contains("not a regular file"));
        let aside = install(&folder, "second", 2).unwrap();
        assert!(aside.join(KEY).is_dir() && fs::read(aside.join("tls.crt")).unwrap() == b"first");
        assert_eq!(text(&folder, KEY), "second");
        assert!(!dir.path().join("ca.crt").is_symlink());
    }

    #[test]
    fn a_write_that_fails_half_way_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder(dir.path().into());
        install(&folder, "good", 3);
        let files = [("tls.crt", b"new".to_vec()), ("no/such/place", Vec::new())];
        assert!(folder.install(&files, b"new", false).is_err());
        assert_eq!(FILES.map(|name| text(&folder, name)), ["good"; 3]);
    }

    #[test]
    fn a_file_that_was_changed_and_put_back_counts_as_changed() {
        let dir = tempfile::tempdir().unwrap();
        let paths = [dir.path().join(KEY)];
        replace(dir.path(), KEY, b"same").unwrap();
        // An open file keeps its inode from being used again.
        let (_first, seen) = (File::open(&paths[0]).unwrap(), stamp(&paths));
        assert_eq!(stamp(&paths), seen);
        replace(dir.path(), KEY, b"same").unwrap();
        assert_ne!(stamp(&paths), seen);
    }

    #[test]
    fn two_replicas_do_not_write_one_folder_at_once() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder(dir.path().join("made/on/demand"));
        let _held = folder.lock().unwrap();
        assert_eq!(folder.lock().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}
