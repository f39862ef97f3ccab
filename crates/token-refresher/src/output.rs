//! The Secret that holds a token: what is written there, and how it is recognised again.
//!
//! The annotations are a stored format. The fingerprint is two MACs, both keyed by the token, so
//! that the metadata alone allows no guessing. The first covers the token's times and shows that
//! neither it nor they were edited. The second covers the inputs that it was issued for.

use std::time::Duration;

use aws_lc_rs::hmac;
use common::secret::{self, Claim, Data, Mark, Owner, Wanted};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;

use crate::api::{Format, Spec, Target};
use crate::order::Inputs;
use crate::schedule::{Known, Life, timestamp};

const EXPIRES_AT: &str = "quintet.dev/expires-at";
const ISSUED_AT: &str = "quintet.dev/issued-at";
const FINGERPRINT: &str = "quintet.dev/fingerprint";
const USERNAME: &str = "x-access-token";

/// A token that the controller issued. It has no `Debug`.
#[derive(Clone)]
pub struct Token {
    value: Vec<u8>,
    pub life: Life,
    /// The second half of the fingerprint.
    issued_for: String,
}

fn mac(token: &[u8], message: &[u8]) -> u128 {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token), message);
    tag.as_ref().first_chunk().map_or(0, |half| u128::from_be_bytes(*half))
}

fn seal(token: &[u8], life: Life) -> u128 {
    mac(token, format!("{} {}", life.issued, life.expires).as_bytes())
}

impl Token {
    /// A token that was just issued for `inputs`.
    pub fn new(value: String, life: Life, inputs: &Inputs) -> Self {
        Self { issued_for: format!("{:032x}", mac(value.as_bytes(), inputs)), value: value.into_bytes(), life }
    }

    /// Stands in for a token, to find out whether one could be written before it is issued.
    pub fn placeholder() -> Self {
        Self { value: b"not issued yet".to_vec(), life: Life { issued: 0, expires: 0 }, issued_for: String::new() }
    }

    /// The token that `owner` wrote to `secret`, under whichever key, if it is as it was written.
    pub fn find(secret: &Secret, owner: &Owner) -> Option<Self> {
        let mark = Mark::of(&secret.metadata).filter(|mark| mark.owner == *owner)?;
        let time = |name| Some(secret::annotation(secret, name)?.parse::<Timestamp>().ok()?.as_millisecond());
        let life = Life { issued: time(ISSUED_AT)?, expires: time(EXPIRES_AT)? };
        let (sealed, issued_for) = secret::annotation(secret, FINGERPRINT)?.split_once('.')?;
        let sealed = u128::from_str_radix(sealed, 16).ok()?;
        let mut values = mark.parts.keys.iter().filter_map(|key| secret::value(secret, key));
        let value = values.find(|value| seal(value, life) == sealed)?;
        Some(Self { value: value.to_vec(), life, issued_for: issued_for.to_owned() })
    }

    /// What planning needs to know of it. The jitter comes from the token, so a restart keeps it.
    pub fn known(&self, inputs: &Inputs, refresh_before: Option<Duration>) -> Known {
        let chance = seal(&self.value, self.life) as f64 / u128::MAX as f64;
        Known {
            issued: self.life.issued,
            refresh_at: self.life.refresh_at(refresh_before, chance),
            current: self.issued_for == format!("{:032x}", mac(&self.value, inputs)),
        }
    }

    /// The Secret that `spec` asks for, with this token in it.
    pub fn wanted(&self, owner: &Owner, spec: &Spec) -> Wanted {
        let target = spec.secret.as_deref().cloned().unwrap_or_default();
        let claim = if target.create == Some(false) { Claim::Existing } else { Claim::Usual };
        let data = self.data(&target, spec.github_runner.is_some());
        let mut annotations = target.annotations.unwrap_or_default();
        let expiry = timestamp(self.life.expires).to_string();
        annotations.extend(target.expires_at_annotation.map(|name| (name, expiry.clone())));
        annotations.extend([
            (EXPIRES_AT.to_owned(), expiry),
            (ISSUED_AT.to_owned(), timestamp(self.life.issued).to_string()),
            (FINGERPRINT.to_owned(), format!("{:032x}.{}", seal(&self.value, self.life), self.issued_for)),
        ]);
        let labels = target.labels.unwrap_or_default();
        Wanted { labels, annotations, ..Wanted::new(spec.output(&owner.key), owner.clone(), claim, data) }
    }

    fn data(&self, target: &Target, for_runners: bool) -> Data {
        let extra = target.extra_data.iter().flatten();
        let mut data: Data = extra.map(|(key, value)| (key.clone(), value.clone().into_bytes())).collect();
        let key = if target.format == Some(Format::BasicAuth) {
            data.entry("username".to_owned()).or_insert_with(|| USERNAME.into());
            "password"
        } else {
            target.key.as_deref().unwrap_or(if for_runners { "runnertoken" } else { "token" })
        };
        data.insert(key.to_owned(), self.value.clone());
        data
    }
}

#[cfg(test)]
mod tests {
    use common::Key;
    use common::secret::Step;
    use k8s_openapi::ByteString;
    use serde_json::{Value, json};

    use super::*;

    const INPUTS: Inputs = [7; 32];
    const LIFE: Life = Life { issued: 1_800_000_000_250, expires: 1_800_003_600_000 };

    fn owner() -> Owner {
        Owner::new("ManagedToken", Key::new("ci", "runners"))
    }

    fn wanted(token: &Token, mut spec: Value) -> Wanted {
        spec["credentialsSecret"] = "c".into();
        token.wanted(&owner(), &serde_json::from_value(spec).unwrap())
    }

    fn written(spec: Value) -> Secret {
        match secret::plan(&wanted(&Token::new("T".into(), LIFE, &INPUTS), spec), None) {
            Ok(Step::Create { secret, .. }) => *secret,
            _ => panic!("no Secret would be created"),
        }
    }

    #[test]
    fn keys_follow_the_issuer_and_the_format() {
        let basic = |extra| json!({"secret": {"format": "BasicAuth", "extraData": extra}});
        for (spec, expected) in [
            (json!({"githubRunner": {}}), "runnertoken=T"),
            (json!({"githubApp": {"owner": "a"}}), "token=T"),
            (json!({"githubRunner": {}, "secret": {"key": "k"}}), "k=T"),
            (basic(json!({"url": "u"})), "password=T url=u username=x-access-token"),
            (basic(json!({"username": "oauth2"})), "password=T username=oauth2"),
        ] {
            let data = written(spec).data.unwrap();
            let pairs: Vec<_> = data.iter().map(|(key, value)| format!("{key}={}", value.0.escape_ascii())).collect();
            assert_eq!(pairs.join(" "), expected);
        }
    }

    #[test]
    fn the_stored_format_stays_as_it_is() {
        let secret = written(json!({"secret": {"expiresAtAnnotation": "meows.cybozu.com/expires-at"}}));
        let annotation = |name| secret::annotation(&secret, name).unwrap();
        assert_eq!(annotation("quintet.dev/issued-at"), "2027-01-15T08:00:00.25Z");
        assert_eq!(annotation("quintet.dev/expires-at"), "2027-01-15T09:00:00Z");
        assert_eq!(annotation("meows.cybozu.com/expires-at"), "2027-01-15T09:00:00Z");
        // From another implementation of HMAC-SHA-256.
        assert_eq!(
            annotation("quintet.dev/fingerprint"),
            "af4bdbe82f5aae2e39ea4349cda762bc.6da83fed49d114666da640bc73865897"
        );
    }

    #[test]
    fn a_token_that_is_read_back_needs_no_write_and_keeps_its_refresh_time() {
        let spec = json!({"secret": {"format": "BasicAuth", "extraData": {"a": "b"}, "labels": {"c": "d"}}});
        let secret = written(spec.clone());
        let found = Token::find(&secret, &owner()).unwrap();
        assert!(secret::plan(&wanted(&found, spec), Some(&secret)) == Ok(Step::Nothing));
        let known = found.known(&INPUTS, None);
        assert!(known.current && !found.known(&[8; 32], None).current);
        assert_eq!(known.refresh_at, Token::new("T".into(), LIFE, &INPUTS).known(&INPUTS, None).refresh_at);
        assert_ne!(known.refresh_at, Token::new("U".into(), LIFE, &INPUTS).known(&INPUTS, None).refresh_at);
        assert!(Token::find(&secret, &Owner::new("ManagedToken", Key::new("ci", "other"))).is_none());
    }

    #[test]
    fn no_edit_to_the_token_or_its_annotations_passes_for_something_else() {
        let mut rng = fastrand::Rng::with_seed(3);
        let original = written(json!({}));
        let mut noticed = 0;
        for _ in 0..1000 {
            let mut secret = original.clone();
            let name = [EXPIRES_AT, ISSUED_AT, FINGERPRINT][rng.usize(..3)];
            let text = secret.metadata.annotations.as_mut().unwrap().get_mut(name).unwrap();
            let at = rng.usize(..text.len());
            text.replace_range(at..=at, ["", "0", "9", ".", "-", "é", "99"][rng.usize(..7)]);
            match Token::find(&secret, &owner()).filter(|token| token.known(&INPUTS, None).current) {
                Some(token) => assert!(token.life == LIFE && token.value == b"T"),
                None => noticed += 1,
            }
        }
        assert!(noticed > 800, "{noticed}");
        let mut secret = original;
        secret.data.as_mut().unwrap().insert("token".into(), ByteString(b"T\n".to_vec()));
        assert!(Token::find(&secret, &owner()).is_none());
    }
}
