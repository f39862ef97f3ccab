//! The JSON Web Token with which a GitHub App proves who it is.
//!
//! The key is a tenant's input, so it goes straight to aws-lc, whose parser does not recurse.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use crate::schedule::Millis;

/// GitHub refuses a token from the future, or one that ends over ten minutes from now.
const BACKDATE_SECONDS: i64 = 60;
const VALID_SECONDS: i64 = 9 * 60;
const UNUSABLE: &str = "is not an RSA key of 2048 to 8192 bits; generate one in the App's settings";

/// Signs as the App `id` at the time `now` on GitHub's clock. The error follows "a private key that".
pub fn sign(id: &str, private_key: &str, now: Millis) -> Result<String, &'static str> {
    let key = parse(private_key)?;
    let claims = json!({"iss": id, "iat": now / 1000 - BACKDATE_SECONDS, "exp": now / 1000 + VALID_SECONDS});
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let message = parts.join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).map_err(|_| UNUSABLE)?;
    Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

fn parse(text: &str) -> Result<RsaKeyPair, &'static str> {
    if text.contains("ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type:") {
        return Err("is encrypted; store it without a passphrase");
    }
    // Keys come indented from YAML, and with `\n` spelled out from environment files.
    let text = text.replace("\\n", "\n").lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let blocks = pem::parse_many(text).unwrap_or_default();
    let block = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
    let der = block.ok_or("is not PEM; store the whole .pem file, with its BEGIN and END lines")?.contents();
    RsaKeyPair::from_der(der).or_else(|_| RsaKeyPair::from_pkcs8(der)).map_err(|_| UNUSABLE)
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use aws_lc_rs::encoding::AsDer;
    use aws_lc_rs::rsa::KeySize;
    use aws_lc_rs::signature::Ed25519KeyPair;

    use super::*;
    use crate::issuer::tests::mangled;

    static PKCS8: LazyLock<Vec<u8>> =
        LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap().as_ref().to_vec());

    fn pem(tag: &str, der: &[u8]) -> String {
        pem::encode(&pem::Pem::new(tag, der)).replace('\r', "")
    }

    #[test]
    fn a_key_signs_the_same_in_either_format_and_however_it_was_pasted() {
        let clean = pem("PRIVATE KEY", &PKCS8);
        let expected = sign("12", &clean, 0).unwrap();
        // PKCS#8 is PKCS#1 behind a header, of 26 bytes for a key of this size.
        let pkcs1 = pem("RSA PRIVATE KEY", &PKCS8[26..]);
        let after_another_block = pem("PUBLIC KEY", b"x") + &clean;
        let pasted = ["\n    ", "\\n", " "].map(|line_break| pkcs1.replace('\n', line_break));
        for text in [pkcs1, after_another_block].iter().chain(&pasted) {
            assert_eq!(sign("12", text, 0).as_ref(), Ok(&expected));
        }
    }

    #[test]
    fn the_claims_leave_room_for_skew_on_both_sides() {
        let token = sign("Iv23\"li", &pem("PRIVATE KEY", &PKCS8), 1_000_000).unwrap();
        let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
        let claims: serde_json::Value = serde_json::from_slice(&claims).unwrap();
        assert_eq!(claims, json!({"iss": "Iv23\"li", "iat": 940, "exp": 1540}));
    }

    #[test]
    fn a_key_of_no_use_is_refused_with_the_fix() {
        let ed25519 = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap();
        let nested = [0x30, 0x80].repeat(6000);
        for (text, expected) in [
            ("ghp_token".to_owned(), "is not PEM"),
            (pem("PUBLIC KEY", &PKCS8), "is not PEM"),
            (pem("ENCRYPTED PRIVATE KEY", &PKCS8), "is encrypted"),
            (pem("PRIVATE KEY", ed25519.as_ref()), "is not an RSA key"),
            (pem("PRIVATE KEY", &nested), "is not an RSA key"),
        ] {
            assert!(sign("1", &text, 0).unwrap_err().starts_with(expected), "{expected}");
        }
    }

    #[test]
    fn a_damaged_key_is_refused_or_signs_as_the_whole_one() {
        let clean = pem("PRIVATE KEY", &PKCS8);
        let (expected, mut rng) = (sign("1", &clean, 0).unwrap(), fastrand::Rng::with_seed(4));
        let signed: Vec<_> = (0..60).filter_map(|_| sign("1", &mangled(&clean, &mut rng), 0).ok()).collect();
        assert!((5..55).contains(&signed.len()) && signed.iter().all(|token| *token == expected));
    }
}
