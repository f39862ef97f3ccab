//! A certificate with its key. A [`Pair`] is valid by construction: the certificate parses and the key
//! belongs to it. Nothing here has `Debug`, and no error quotes its input.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::sign::{CertifiedKey, SigningKey};

use crate::cert::{self, Cert};

pub const CERT: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const CA: &str = "ca.crt";
/// The names of the files in the folder, which are also the keys in the Secret.
pub const FILES: [&str; 3] = [CERT, KEY, CA];

#[derive(Clone)]
pub struct Pair {
    pub leaf: Cert,
    /// What follows the leaf in `tls.crt`.
    pub chain: Vec<Cert>,
    /// `ca.crt`: what clients are to trust.
    pub trust: Vec<Cert>,
    pub key: Arc<PrivateKeyDer<'static>>,
    signer: Arc<dyn SigningKey>,
}

/// The key follows from the leaf, however it is encoded.
impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        (&self.leaf, &self.chain, &self.trust) == (&other.leaf, &other.chain, &other.trust)
    }
}

impl Pair {
    /// Reads `tls.crt` and `tls.key`. The error names the one at fault.
    pub fn parse(cert: Option<&[u8]>, key: Option<&[u8]>) -> Result<Self, String> {
        Self::parse_named((CERT, cert), (KEY, key))
    }

    pub fn parse_named(cert: (&str, Option<&[u8]>), key: (&str, Option<&[u8]>)) -> Result<Self, String> {
        const MISSING: &str = "is missing";
        let certs = cert.1.ok_or(MISSING).and_then(cert::parse_all);
        let certs = certs.map_err(|cause| format!("{} {cause}", cert.0))?;
        let pair = key.1.ok_or(MISSING).and_then(parse_key).and_then(|key| Self::new(certs, key));
        pair.map_err(|cause| format!("{} {cause}", key.0))
    }

    /// The leaf is the certificate that `key` belongs to. Its issuers follow it in order, and then the rest.
    pub fn new(mut certs: Vec<Cert>, key: PrivateKeyDer<'static>) -> Result<Self, &'static str> {
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key)
            .map_err(|_| "is not a usable key (RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519)")?;
        // rustls's own comparison refuses version 1 certificates, which `openssl x509 -req` still makes.
        let own = signer.public_key();
        let matches =
            |cert: &Cert| own.as_ref().zip(cert.x509()).is_some_and(|(own, it)| **own == *it.public_key().raw);
        let leaf = certs.remove(certs.iter().position(matches).ok_or("does not belong to any of the certificates")?);
        let ancestors = leaf.ancestors(&certs);
        certs.sort_by_key(|cert| ancestors.iter().position(|ancestor| ancestor == cert).unwrap_or(usize::MAX));
        Ok(Self { leaf, chain: certs, trust: Vec::new(), key: Arc::new(key), signer: signer.clone() })
    }

    /// Completes the chain from `ca.crt`. Of two certificates for one root, the longer-lived counts.
    pub fn add_roots(&mut self) {
        let mut roots = self.trust.clone();
        roots.sort_by_key(|root| std::cmp::Reverse(root.not_after));
        self.chain = cert::union(&[&self.leaf.ancestors(&[&self.chain[..], &roots].concat()), &self.chain]);
    }

    /// Takes in `ca.crt`, which may be absent or empty. If it is damaged, `fallback` stands in for it.
    pub fn read_trust(&mut self, bytes: Option<&[u8]>, fallback: Option<&Self>) -> Result<(), String> {
        let Some(bytes) = bytes.filter(|bytes| !bytes.trim_ascii().is_empty()) else { return Ok(()) };
        let parsed = cert::parse_all(bytes);
        self.trust = parsed.clone().unwrap_or_else(|_| fallback.map(|pair| pair.trust.clone()).unwrap_or_default());
        parsed.map(drop).map_err(|cause| format!("{CA} {cause}"))
    }

    /// The certificate that signed the leaf, if `tls.crt` holds it.
    pub fn issuer(&self) -> Option<&Cert> {
        self.chain.first().filter(|issuer| self.leaf.is_signed_by(issuer))
    }

    /// Tells pairs apart. It is made of certificates alone, so it is no secret.
    pub fn digest(&self) -> String {
        let served = [&self.leaf].into_iter().chain(&self.chain).map(|cert| cert.fingerprint.as_str());
        let trusted = self.trust.iter().map(|cert| cert.fingerprint.as_str());
        common::text::sha256_hex(served.chain(["/"]).chain(trusted).collect::<String>().as_bytes())
    }

    /// The leaf, then its chain.
    pub fn certs(&self) -> Vec<Cert> {
        [&self.leaf].into_iter().chain(&self.chain).cloned().collect()
    }

    /// Each file's name and content. `ca.crt` is left out if there is nothing to trust.
    pub fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let label = match *self.key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        let key = cert::pem_block(label, self.key.secret_der());
        let files = [(CERT, cert::to_pem(&self.certs())), (KEY, key), (CA, cert::to_pem(&self.trust))];
        files.into_iter().filter(|(_, content)| !content.is_empty()).collect()
    }

    pub fn for_rustls(&self) -> CertifiedKey {
        CertifiedKey::new(self.certs().iter().map(|cert| cert.der.clone()).collect(), self.signer.clone())
    }
}

fn parse_key(bytes: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    let text = cert::clean(bytes)?;
    if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("is encrypted (remove the passphrase with openssl pkey)");
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => "holds no PEM private key",
        _ => "is truncated or damaged",
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{self, texts};

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let pair = fixtures::leaf(&fixtures::ca(0), "web", 0);
        let forms: [fn(&str) -> Vec<u8>; 6] = [
            |text| text.trim_end().into(),
            |text| text.replace('\n', "\r\n").into(),
            |text| format!("\u{feff}{text}\n\n").into(),
            |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| text.replace('\n', " \n    ").into(),
            |text| format!("Bag Attributes\n    friendlyName: web\n{text}").into(),
        ];
        for form in forms {
            let [cert, key, _] = texts(&pair).map(|text| form(&text));
            assert_eq!(Pair::parse(Some(&cert), Some(&key)).unwrap().files(), pair.files());
        }
    }

    #[test]
    fn a_chain_reads_the_same_in_any_order_and_however_it_was_joined() {
        let (ca, other) = (fixtures::ca(0), fixtures::ca(1));
        let pair = fixtures::leaf(&ca, "web", 0);
        let ([_, key, _], whole) = (texts(&pair), [pair.leaf.clone(), ca.cert().clone(), other.cert().clone()]);
        let parts = whole.clone().map(|cert| String::from_utf8(cert::to_pem(&[cert])).unwrap());
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            for joint in ["\n", "", " ", "\n\u{feff}", "\u{feff}"] {
                let text = order.map(|index| parts[index].trim()).join(joint);
                let read = Pair::parse(Some(text.as_bytes()), Some(key.as_bytes())).unwrap();
                assert!(read.certs() == whole, "{order:?} {joint:?}");
            }
        }
        for odd in [parts[1].replace("CERTIFICATE", "TRUSTED CERTIFICATE"), format!("ca: {}", parts[1])] {
            let error = cert::parse_all((parts[0].clone() + &odd).as_bytes()).err().unwrap();
            assert!(error.contains("not plain PEM"), "{error}");
        }
    }

    #[test]
    fn each_fault_is_named_with_its_file() {
        let ca = fixtures::ca(0);
        let ([cert, key, _], [_, other, _]) =
            (texts(&fixtures::leaf(&ca, "a", 0)), texts(&fixtures::leaf(&ca, "a", 0)));
        let one = String::from_utf8(cert::to_pem(std::slice::from_ref(ca.cert()))).unwrap();
        let cases: [(&str, &str, &str); 10] = [
            ("\n", &key, "tls.crt is empty"),
            (&cert[..cert.len() - 40], &key, "tls.crt is truncated"),
            (&key, &key, "tls.crt holds no PEM certificate"),
            (&key.replace("PRIVATE KEY", "CERTIFICATE"), &key, "tls.crt holds a certificate that is not X.509"),
            (&one.repeat(401), &key, "tls.crt is over the limit of 400 certificates"),
            (&"x".repeat(cert::MAX_BYTES + 1), &key, "tls.crt is over the limit of 300 KiB"),
            (&cert, &other, "tls.key does not belong"),
            (&cert, &key[..100], "tls.key is truncated"),
            (&cert, &cert, "tls.key holds no PEM private key"),
            (&cert, &key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "tls.key is encrypted"),
        ];
        for (cert, key, expected) in cases {
            let error = Pair::parse(Some(cert.as_bytes()), Some(key.as_bytes())).err().unwrap();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_chain_that_was_cut_is_refused_unless_the_cut_falls_between_certificates() {
        let [cert, ..] = texts(&fixtures::leaf(&fixtures::ca(0), "web", 0));
        for cut in (0..cert.len()).map(|length| &cert[..length]) {
            assert_eq!(
                cert::parse_all(cut.as_bytes()).is_ok(),
                cut.trim_end().ends_with("END CERTIFICATE-----"),
                "{cut}"
            );
        }
    }

    #[test]
    fn damaged_input_never_panics_and_is_never_quoted() {
        let pair = fixtures::leaf(&fixtures::ca(0), "web,::1", 0);
        let [cert, key, _] = texts(&pair);
        let mut rng = fastrand::Rng::with_seed(2);
        let mut errors = std::collections::BTreeSet::new();
        for _ in 0..2000 {
            let mut files = [cert.clone().into_bytes(), key.clone().into_bytes()];
            let file = &mut files[rng.usize(..2)];
            let at = rng.usize(..file.len());
            match rng.u8(..4) {
                0 => file.truncate(at),
                1 => file[at] = rng.u8(..),
                _ => file[at] = rng.alphanumeric() as u8,
            }
            errors.extend(Pair::parse(Some(&files[0]), Some(&files[1])).err());
        }
        assert!((5..=12).contains(&errors.len()), "errors come from a short fixed list: {errors:?}");
    }
}
