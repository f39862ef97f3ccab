//! The command line.

use std::time::Duration;

use clap::Parser;
use common::args::{LabelArgs, OutboundArgs, SharedArgs};
use common::endpoint::Endpoint;

/// Registers once with the Bridge API, and keeps that identity alive in one Secret
#[derive(Clone, Parser)]
#[command(name = crate::NAME, version)]
pub struct Args {
    /// Base URL of the service. A path in it is kept as a prefix
    #[arg(long, value_name = "URL")]
    pub api_url: Endpoint,

    /// The Secret, in the controller's own namespace. pgo-config takes over an existing identity
    #[arg(long, value_name = "NAME", default_value = crate::NAME, value_parser = common::key::name)]
    pub secret: String,

    /// Path of the call that registers
    #[arg(long, value_name = "PATH", default_value = "/vendor/operator/installations", value_parser = path)]
    pub register_path: String,

    /// Path of the call that refreshes the token
    #[arg(long, value_name = "PATH", default_value = "/vendor/operator/auth-objects", value_parser = path)]
    pub refresh_path: String,

    /// Register again once the token has got 401 for this long, or `never`
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = patience)]
    pub revoked_after: Duration,

    #[command(flatten)]
    pub labels: LabelArgs,

    #[command(flatten)]
    pub outbound: OutboundArgs,

    #[command(flatten)]
    pub shared: SharedArgs,
}

/// Returns the path without its leading slash.
fn path(text: &str) -> Result<String, String> {
    let is_segment = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~:@".contains(&byte))
    };
    let path = text.trim().strip_prefix('/').unwrap_or(text.trim());
    if path.strip_suffix('/').unwrap_or(path).split('/').all(is_segment) {
        return Ok(path.to_owned());
    }
    Err("give a path below --api-url, such as /v1/installations, made of letters, digits and -._~:@".to_owned())
}

fn patience(text: &str) -> Result<Duration, String> {
    if text.trim() == "never" {
        return Ok(Duration::MAX);
    }
    match common::args::duration(text) {
        Ok(duration) if duration >= Duration::from_secs(1) => Ok(duration),
        _ => Err("give a duration of at least 1s, such as 30m or 1h, or the word never".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_below_the_base_url() {
        assert_eq!(path("/v1/agents:enroll/\n").as_deref(), Ok("v1/agents:enroll/"));
        for bad in ["", "/", "//other.example", "/../x", "/a?b", "/a#b", "/a%2Fb", "https://other.example/a"] {
            assert!(path(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_accepted_path_reaches_the_url_unchanged() {
        let base: Endpoint = "https://bridge.example/api".parse().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let texts = (0..5000).map(|_| {
            (0..rng.usize(1..7)).map(|_| rng.choice(b"//..ab:@~%?\\ ").map(|&byte| char::from(byte))).collect()
        });
        let accepted: Vec<_> = texts.filter_map(|text: Option<String>| path(&text?).ok()).collect();
        assert!(accepted.len() > 500);
        for path in accepted {
            assert_eq!(base.join(path.split('/')).as_str(), format!("https://bridge.example/api/{path}"));
        }
    }

    #[test]
    fn one_401_can_never_be_enough() {
        assert_eq!(patience("never"), Ok(Duration::MAX));
        assert_eq!(patience("90s"), Ok(Duration::from_secs(90)));
        assert!(patience("0s").is_err() && patience("60").is_err());
    }
}
