//! What the user asks for, and the checks that turn it into [`Settings`]. No setting is accepted
//! that would have no effect.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::args::{DEFAULT_MAX_SANS, Flags};
use crate::bundle::Target;
use crate::name::{MAX_NAMES, Name, Names};

const DAY: u64 = 24 * 3600;
const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * DAY);
const LIFETIMES: std::ops::RangeInclusive<u64> = 10..=36_600 * DAY;

/// Where a certificate is kept and how it is issued. Each method matches the program's flag of the
/// same name, and [`Config::start`] checks them all.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) flags: Flags,
    pub(crate) namespace: Option<String>,
}

impl Config {
    /// Mirrors the Secret named `secret` and the folder `dir`, which is created if absent.
    pub fn new(secret: impl Into<String>, dir: impl Into<PathBuf>) -> Self {
        Self { flags: Flags { secret: secret.into(), dir: dir.into(), ..Flags::default() }, namespace: None }
    }

    /// The namespace of the Secrets. The default is `POD_NAMESPACE`, else the kubeconfig's or the Pod's.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Follows the Secret and never writes it. This rules out a CA.
    pub fn read_only(self) -> Self {
        Self { flags: Flags { read_only: true, ..self.flags }, ..self }
    }

    /// Issues from the CA in this Secret, which is created for ten years if absent.
    pub fn ca_secret(self, name: impl Into<String>) -> Self {
        Self { flags: Flags { ca_secret: Some(name.into()), ..self.flags }, ..self }
    }

    /// Issues from the CA in these PEM files (`--ca-cert` and `--ca-key`), also without an API server.
    pub fn ca_files(self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { flags: Flags { ca_cert: Some(cert.into()), ca_key: Some(key.into()), ..self.flags }, ..self }
    }

    /// Adds a DNS name, wildcard or IP address that the certificate must cover. A CA needs at least one.
    pub fn san(mut self, name: impl Into<String>) -> Self {
        self.flags.san.push(name.into());
        self
    }

    /// How long an issued certificate lasts: 90 days by default, and at least ten seconds.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { flags: Flags { lifetime: Some(lifetime), ..self.flags }, ..self }
    }

    /// The most names in an issued certificate, over all replicas: 100 by default, and at most 400.
    pub fn max_sans(self, count: usize) -> Self {
        Self { flags: Flags { max_sans: Some(count), ..self.flags }, ..self }
    }

    /// Keeps the `caBundle` of a webhook configuration current: `validating/NAME` or `mutating/NAME`.
    pub fn inject_ca(mut self, target: impl Into<String>) -> Self {
        self.flags.inject_ca.push(target.into());
        self
    }

    pub(crate) fn check(self) -> Result<Settings, Error> {
        common::key::name(&self.flags.secret).map_err(about("--secret"))?;
        self.namespace.as_deref().map(common::key::namespace).transpose().map_err(about("--namespace"))?;
        if self.flags.dir.as_os_str().is_empty() {
            return Err(Error("--dir is empty; give the folder for the certificate".into()));
        }
        let targets = self.flags.inject_ca.iter().map(|text| Target::parse(text));
        let targets = targets.collect::<Result<_, _>>().map_err(about("--inject-ca"))?;
        Ok(Settings { targets, issuing: self.issuing()?, flags: self.flags })
    }

    fn origin(&self) -> Result<Option<Origin>, Error> {
        let is_output = |path: &PathBuf| crate::pair::FILES.iter().any(|name| *path == self.flags.dir.join(name));
        match (&self.flags.ca_secret, self.flags.ca_cert.as_ref().zip(self.flags.ca_key.as_ref())) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(Error("--ca-secret and --ca-cert each name a CA; give only one".into())),
            (Some(name), _) if *name == self.flags.secret => {
                Err(Error("--ca-secret names the Secret of --secret; give the CA a Secret of its own".into()))
            }
            (Some(name), _) => Ok(Some(Origin::Secret(common::key::name(name).map_err(about("--ca-secret"))?))),
            (_, Some((cert, key))) if is_output(cert) || is_output(key) => {
                Err(Error("--ca-cert or --ca-key is one of the files written to --dir; keep the CA elsewhere".into()))
            }
            (_, Some((cert, key))) => Ok(Some(Origin::Files([cert.clone(), key.clone()]))),
        }
    }

    fn issuing(&self) -> Result<Option<Issuing>, Error> {
        let Some(origin) = self.origin()? else {
            if self.flags.san.is_empty() && self.flags.lifetime.is_none() && self.flags.max_sans.is_none() {
                return Ok(None);
            }
            return Err(Error("--san, --lifetime and --max-sans need a CA; add --ca-secret or --ca-cert".into()));
        };
        let names = self.flags.san.iter().map(|text| Name::parse(text));
        let names: Names = names.collect::<Result<_, _>>().map_err(about("--san"))?;
        let lifetime = self.flags.lifetime.unwrap_or(DEFAULT_LIFETIME).as_secs();
        let max_names = self.flags.max_sans.unwrap_or(DEFAULT_MAX_SANS);
        Err(Error(if self.flags.read_only {
            "--read-only cannot save what a CA issues; drop one of the two".to_owned()
        } else if names.is_empty() {
            "a CA needs a name to issue for; add --san".to_owned()
        } else if !LIFETIMES.contains(&lifetime) {
            "--lifetime is out of range; give from 10s to 100 years".to_owned()
        } else if !(names.len()..=MAX_NAMES).contains(&max_names) {
            format!(
                "--max-sans is {max_names}; it must hold the {} given names and be at most {MAX_NAMES}",
                names.len()
            )
        } else {
            return Ok(Some(Issuing { origin, names, lifetime: lifetime.cast_signed(), max_names }));
        }))
    }
}

fn about(flag: &str) -> impl Fn(String) -> Error {
    move |cause| Error(format!("{flag}: {cause}"))
}

/// A [`Config`] that has passed its checks.
pub(crate) struct Settings {
    pub flags: Flags,
    pub issuing: Option<Issuing>,
    pub targets: BTreeSet<Target>,
}

impl Settings {
    pub fn origin(&self) -> Option<&Origin> {
        self.issuing.as_ref().map(|issuing| &issuing.origin)
    }

    /// The files whose change brings a pass.
    pub fn files(&self) -> Vec<PathBuf> {
        let ca = if let Some(Origin::Files(paths)) = self.origin() { &paths[..] } else { &[] };
        [&crate::pair::FILES.map(|name| self.flags.dir.join(name)), ca].concat()
    }
}

pub(crate) enum Origin {
    Secret(String),
    /// The certificate and the key.
    Files([PathBuf; 2]),
}

pub(crate) struct Issuing {
    pub origin: Origin,
    pub names: Names,
    /// In seconds.
    pub lifetime: i64,
    pub max_names: usize,
}

/// What went wrong. Its text gives the cause and the fix, and never holds a key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_is_invalid_or_idle_is_refused_by_name() {
        let mirror = || Config::new("web", "/tls");
        let issue = || mirror().ca_secret("ca").san("web");
        let cases = [
            (Config::new("a/b", "/tls"), "--secret: "),
            (Config::new("web", ""), "--dir is empty"),
            (mirror().namespace("A"), "--namespace: "),
            (mirror().san("web"), "need a CA"),
            (mirror().lifetime(DEFAULT_LIFETIME), "need a CA"),
            (mirror().max_sans(5), "need a CA"),
            (mirror().ca_secret("ca"), "add --san"),
            (mirror().ca_secret("web"), "a Secret of its own"),
            (mirror().ca_files("/tls/ca.crt", "/ca.key"), "keep the CA elsewhere"),
            (mirror().inject_ca("web"), "validating/NAME"),
            (mirror().inject_ca("mutating/../x"), "--inject-ca: "),
            (issue().ca_files("a", "b"), "only one"),
            (issue().read_only(), "--read-only"),
            (issue().san("https://web"), "--san: \"https://web\""),
            (issue().lifetime(Duration::from_secs(9)), "--lifetime"),
            (issue().lifetime(Duration::MAX), "--lifetime"),
            (issue().san("other").max_sans(1), "the 2 given names"),
            (issue().max_sans(401), "at most 400"),
        ];
        for (config, expected) in cases {
            let error = config.check().err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn issuing_defaults_to_ninety_days_and_a_hundred_names() {
        let issuing = Config::new("web", "/tls").ca_secret("ca").san("web").check().unwrap().issuing.unwrap();
        assert_eq!((issuing.lifetime, issuing.max_names), (90 * 86_400, 100));
    }
}
