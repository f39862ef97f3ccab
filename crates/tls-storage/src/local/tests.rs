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

#[test]
fn a_chain_that_is_out_of_order_is_written_anew() {
    let dir = tempfile::tempdir().unwrap();
    let (mut local, held) = filled(dir.path());
    let reversed: Vec<_> = held.pair.certs().into_iter().rev().collect();
    fs::write(dir.path().join("tls.crt"), cert::to_pem(&reversed)).unwrap();
    assert!(local.read().is_none() && local.served() == Some(&held.pair));
    local.keep(&held, true).unwrap();
    assert_eq!(fs::read(dir.path().join("tls.crt")).unwrap(), cert::to_pem(&held.pair.certs()));
}

#[test]
fn stores_follow_the_password_and_damage_and_stay_without_a_password() {
    let dir = tempfile::tempdir().unwrap();
    let (_, mut held) = filled(dir.path());
    let restart = |password: Option<&str>, held: &Held| {
        let mut local = Local { wants_stores: true, password: password.map(str::to_owned), ..Local::new(dir.path()) };
        local.read();
        local.keep(held, true).unwrap();
        local.is_complete().then(|| STORES.map(|name| fs::read(dir.path().join(name)).unwrap()))
    };
    assert_eq!(restart(None, &held), None);
    let first = restart(Some("one"), &held).unwrap();
    assert!(restart(Some("one"), &held).unwrap() == first && restart(Some("two"), &held).unwrap() != first);
    fs::write(dir.path().join(STORES[1]), "").unwrap();
    let repaired = restart(Some("two"), &held).unwrap();
    held.pair = fixtures::leaf(&fixtures::ca(0), "web", 0);
    assert!(!repaired[1].is_empty() && restart(None, &held).unwrap() == repaired);
}
