//! What a source Secret holds: registry entries, or the means to get one from ECR.

use common::status::whole_seconds;
use common::{secret, text};
use k8s_openapi::api::core::v1::Secret;

use crate::docker::{self, Config, Layout, SECRET_KEY, SECRET_TYPE};
use crate::issuer::{self, Login};

const LEGACY_TYPE: &str = "kubernetes.io/dockercfg";
const LEGACY_KEY: &str = ".dockercfg";
/// token-refresher puts this on its Secrets.
const EXPIRES_AT: &str = "quintet.dev/expires-at";

pub enum Source {
    Static(Config),
    Ecr(Login),
}

/// Reads a Secret. The error completes a sentence that begins with its name.
pub fn parse(secret: &Secret) -> Result<Source, String> {
    let keys: &[&str] = match secret::type_of(secret) {
        SECRET_TYPE => &[SECRET_KEY],
        LEGACY_TYPE => &[LEGACY_KEY],
        "Opaque" => &[SECRET_KEY, LEGACY_KEY],
        issuer::SECRET_TYPE => return Login::parse(secret).map(Source::Ecr),
        other => {
            let fix = format!("use {SECRET_TYPE}, {LEGACY_TYPE}, Opaque or {}", issuer::SECRET_TYPE);
            return Err(format!("has the type {}; {fix}", text::quoted(other)));
        }
    };
    let mut configs = keys.iter().filter_map(|&key| {
        let layout = if key == LEGACY_KEY { Layout::Either } else { Layout::Wrapped };
        let config = docker::parse(secret::value(secret, key)?, layout);
        Some(config.map_err(|cause| format!("has a key {key} that {cause}")))
    });
    let missing = || format!("has no key {}; put the Docker config there", keys.join(" or "));
    let mut config = configs.next().ok_or_else(missing)??;
    if let Some(legacy) = configs.next().transpose()? {
        add_legacy(&mut config, legacy);
    }
    for key in [SECRET_KEY, LEGACY_KEY].into_iter().filter(|key| !keys.contains(key)) {
        let other = secret::value(secret, key).and_then(|bytes| docker::parse(bytes, Layout::Either).ok());
        for registry in other.unwrap_or_default().entries.into_keys() {
            if !config.entries.contains_key(&registry) {
                config.leave_out(
                    &registry,
                    &format!("a Secret of this type is not read at {key}; move it to {}", keys[0]),
                );
            }
        }
    }
    let expires = secret::annotation(secret, EXPIRES_AT).map(|time| time.trim().parse().map(whole_seconds)).transpose();
    config.expires =
        expires.map_err(|_| format!("has an invalid {EXPIRES_AT}; give a time such as 2030-01-31T12:00:00Z"))?;
    Ok(Source::Static(config))
}

fn add_legacy(config: &mut Config, legacy: Config) {
    config.left_out.extend(legacy.left_out);
    config.broken.extend(legacy.broken);
    for (key, entry) in legacy.entries {
        let name = docker::describe(&key);
        if !config.entries.entry(key).or_insert_with(|| entry.clone()).same_login(&entry) {
            config.left_out.push(format!("{name} in {LEGACY_KEY} is left out: {SECRET_KEY} gives another; remove one"));
        }
    }
}

#[cfg(test)]
pub mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    pub fn secret(type_: &str, data: &[(&str, &str)]) -> Secret {
        let data = data.iter().map(|(key, value)| ((*key).to_owned(), ByteString(value.as_bytes().to_vec())));
        Secret { type_: Some(type_.to_owned()), data: Some(data.collect()), ..Secret::default() }
    }

    fn read(type_: &str, data: &[(&str, &str)]) -> Result<(Vec<String>, usize), String> {
        match parse(&secret(type_, data))? {
            Source::Static(config) => Ok((config.entries.into_keys().collect(), config.left_out.len())),
            Source::Ecr(_) => panic!("not static"),
        }
    }

    const NEW: (&str, &str) = (SECRET_KEY, "\u{feff}{\"auths\":\r\n{\"a.io\":{\"auth\":\"dTpw\"}}}\r\n");
    const OLD: (&str, &str) = (LEGACY_KEY, r#"{"a.io":{"auth":"dTpx"},"b.io":{"auth":"dTpx"}}"#);

    #[test]
    fn the_type_says_which_keys_count() {
        assert_eq!(read(SECRET_TYPE, &[NEW, OLD]), Ok((vec!["a.io".into()], 1)));
        assert_eq!(read(LEGACY_TYPE, &[NEW, OLD]), Ok((vec!["a.io".into(), "b.io".into()], 0)));
        assert_eq!(read("Opaque", &[NEW, OLD]), Ok((vec!["a.io".into(), "b.io".into()], 1)));
    }

    #[test]
    fn a_wrong_type_or_key_is_named_with_the_fix() {
        assert!(read("kubernetes.io/tls", &[NEW]).unwrap_err().starts_with("has the type \"kubernetes.io/tls\"; use"));
        let error = read("Opaque", &[("config.json", NEW.1)]).unwrap_err();
        assert!(error.starts_with("has no key .dockerconfigjson or .dockercfg;"));
    }
}
