//! The pair as PKCS#12 stores, for Java.

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::signature::{self, EcdsaKeyPair, RsaKeyPair};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rustls::pki_types::PrivateKeyDer;

use crate::cert::MAX_BYTES;
use crate::pair::Pair;

pub const KEYSTORE: &str = "keystore.p12";
pub const STORES: [&str; 2] = [KEYSTORE, "truststore.p12"];
/// OpenSSL's default. More would protect nothing, since the plain key lies beside the store.
const ITERATIONS: u32 = 2048;

pub type Stores = Vec<(&'static str, Vec<u8>)>;

/// Reads a password file. The error completes a sentence that begins with its name.
pub fn password(content: Option<&[u8]>) -> Result<String, &'static str> {
    match common::text::trimmed(content.ok_or("does not exist")?)? {
        text if text.is_empty() => Err("is empty"),
        text if text.len() > 1024 => Err("is over the limit of 1024 characters"),
        text if text.chars().all(|c| matches!(c, ' '..='~')) => Ok(text),
        _ => Err("holds more than one line of ASCII, which Java refuses"),
    }
}

/// The key with its chain under the alias `tls`, and each CA of `ca.crt`, if there are any.
pub fn stores(pair: &Pair, password: &str) -> Option<Stores> {
    let (mut keys, mut trusted) = (KeyStore::new(), KeyStore::new());
    let chain = pair.certs().iter().map(|cert| Certificate::from_der(&cert.der).ok()).collect::<Option<Vec<_>>>()?;
    let key = PrivateKey::from_der(&pkcs8(&pair.key)?).ok()?;
    keys.add_entry("tls", KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new("tls", key, chain)));
    for ca in &pair.trust {
        let alias = format!("ca-{:.16}", ca.fingerprint);
        trusted.add_entry(&alias, KeyStoreEntry::Certificate(Certificate::from_der(&ca.der).ok()?));
    }
    let write =
        |store: KeyStore| store.writer(password).encryption_iterations(ITERATIONS).mac_iterations(ITERATIONS).write();
    let filled = STORES.into_iter().zip([keys, trusted]).filter(|(_, store)| store.entries_len() > 0);
    filled.map(|(name, store)| Some((name, write(store).ok()?))).collect()
}

/// Ties `stores` to what they were made from, since no two writes give the same bytes. The key goes in,
/// so this allows no guess at the password.
pub fn seal(pair: &Pair, password: &str, stores: &Stores) -> String {
    let mut all = [pair.key.secret_der(), password.as_bytes(), pair.digest().as_bytes()].concat();
    all.extend(stores.iter().flat_map(|(_, content)| content.iter().take(MAX_BYTES)));
    common::text::sha256_hex(&all)
}

fn pkcs8(key: &PrivateKeyDer<'_>) -> Option<Vec<u8>> {
    let curves = [
        &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
        &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
        &signature::ECDSA_P521_SHA512_ASN1_SIGNING,
    ];
    let der = key.secret_der();
    Some(match key {
        PrivateKeyDer::Pkcs1(_) => {
            AsDer::<Pkcs8V1Der<'_>>::as_der(&RsaKeyPair::from_der(der).ok()?).ok()?.as_ref().to_vec()
        }
        PrivateKeyDer::Sec1(_) => {
            let key = curves.into_iter().find_map(|curve| EcdsaKeyPair::from_private_key_der(curve, der).ok())?;
            key.to_pkcs8v1().ok()?.as_ref().to_vec()
        }
        _ => der.to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_reads_the_same_however_it_was_saved_or_is_refused() {
        for text in ["change it", "change it\n", "\u{feff}change it\r\n"] {
            assert_eq!(password(Some(text.as_bytes())).as_deref(), Ok("change it"));
        }
        for (text, cause) in
            [("\n", "is empty"), ("pässword", "ASCII"), ("a\nb", "one line"), (&"a".repeat(1025), "limit")]
        {
            assert!(password(Some(text.as_bytes())).unwrap_err().contains(cause), "{cause}");
        }
    }
}
