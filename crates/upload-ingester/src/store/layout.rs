//! How data is spelled in an outside store. Whatever is written reads back byte for byte.
//!
//! - Plain: a JSON object of text values, which other tools can read.
//! - Encoded, remote-secret's: a JSON object of base64 values. Secrets Manager holds that as a
//!   binary value, and Vault holds it in base64 once more, under the single key `bytes`.
//!
//! No error quotes an entry, not even a key: one that cannot be read may hold anything anywhere.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use common::secret::Data;
use common::{Key, Problem, text};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::names;

const TOO_LARGE: &str = super::Refusal::TooLarge.word();
/// Vault's default limits on one string and on one stored entry are 1 MiB, and it adds a little.
const VAULT_MAX_SIZE: usize = 1_000_000;
/// Vault's default limit on the members of a JSON object.
const VAULT_MAX_KEYS: usize = 10_000;
const AWS_MAX_SIZE: usize = 65_536;
/// The key that marks the encoded layout in Vault.
const BYTES: &str = "bytes";

/// The forms in which an outside store holds data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Layout {
    /// Keys and values as text, wherever that loses nothing
    Plain,
    /// Always as remote-secret wrote it, which keeps the way back open
    Encoded,
}

/// A value of Secrets Manager. It has no `Debug`, since it holds the data.
pub enum AwsValue {
    /// A `SecretString`, in the plain layout.
    Text(String),
    /// A `SecretBinary`, in the encoded layout.
    Binary(Vec<u8>),
}

/// The JSON object that Vault is to hold.
pub fn to_vault(key: &Key, data: &Data, layout: Layout) -> Result<String, Problem> {
    let plain = plain(data, layout).filter(|_| !data.contains_key(BYTES) && data.len() <= VAULT_MAX_KEYS);
    let encoded = || json!({BYTES: STANDARD.encode(encoded(data))}).to_string();
    match plain {
        Some(entry) if size_in_vault(&entry) <= VAULT_MAX_SIZE => Ok(entry),
        _ => Some(encoded())
            .filter(|entry| entry.len() <= VAULT_MAX_SIZE)
            .ok_or_else(|| too_large(key, "Vault", "1,000,000 bytes as JSON, or about 560,000 of encoded data")),
    }
}

/// The data in a JSON object from Vault. The error follows "it", as in "it is not text".
pub fn from_vault(entry: &str) -> Result<Data, String> {
    let mut data = from_plain(entry)?;
    let Some(mut wrapped) = data.remove(BYTES) else { return Ok(data) };
    if !data.is_empty() {
        return Err(format!("has other keys beside \"{BYTES}\", which marks the encoded layout"));
    }
    wrapped.retain(|byte| !byte.is_ascii_whitespace());
    from_encoded(&STANDARD.decode(wrapped).map_err(|_| format!("has no base64 under \"{BYTES}\""))?)
}

/// The value that Secrets Manager is to hold.
pub fn to_aws(key: &Key, data: &Data, layout: Layout) -> Result<AwsValue, Problem> {
    match plain(data, layout) {
        Some(value) if value.len() <= AWS_MAX_SIZE => Ok(AwsValue::Text(value)),
        _ => Some(encoded(data).into_bytes())
            .filter(|value| value.len() <= AWS_MAX_SIZE)
            .map(AwsValue::Binary)
            .ok_or_else(|| too_large(key, "Secrets Manager", "65,536 bytes as JSON, or about 49,000 of encoded data")),
    }
}

/// The data in a value from Secrets Manager. The error follows "it", as in "it is not text".
pub fn from_aws(value: &AwsValue) -> Result<Data, String> {
    match value {
        AwsValue::Text(value) => from_plain(value.trim_start_matches('\u{feff}')),
        AwsValue::Binary(value) => from_encoded(value),
    }
}

/// The problem of an entry that holds neither layout. It is never overwritten, since it is not ours.
pub fn unreadable(place: &str, cause: &str) -> Problem {
    let fix = "have an admin store a JSON object of keys and text values there, or delete it";
    Problem::retry("Unreadable", format!("cannot read {place}: it {cause}; {fix}"))
}

fn too_large(key: &Key, store: &str, limit: &str) -> Problem {
    Problem::await_edit(TOO_LARGE, format!("the data of {key} is over {store}'s limit of {limit}; upload less"))
}

fn plain(data: &Data, layout: Layout) -> Option<String> {
    if layout == Layout::Encoded {
        return None;
    }
    let members = data.iter().map(|(name, value)| Some((name.clone(), str::from_utf8(value).ok()?.into())));
    members.collect::<Option<Map<_, _>>>().map(|members| Value::Object(members).to_string())
}

fn encoded(data: &Data) -> String {
    Value::Object(data.iter().map(|(name, value)| (name.clone(), STANDARD.encode(value).into())).collect()).to_string()
}

/// An upper bound. Vault stores and returns these characters as six-byte escapes, so an entry that
/// is small as sent could otherwise be too large to read back.
fn size_in_vault(entry: &str) -> usize {
    entry.len() + 5 * entry.matches(['<', '>', '&', '\u{2028}', '\u{2029}']).count()
}

/// A value that another tool wrote as a number, a Boolean, an array or an object reads as its JSON.
fn from_plain(json: &str) -> Result<Data, String> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(not_an_object)?;
    let value = |raw: &RawValue| match raw.get() {
        "null" => Err("has a value that is null".to_owned()),
        quoted if quoted.starts_with('"') => {
            serde_json::from_str::<String>(quoted).map_err(|_| "has a value that is not Unicode text".to_owned())
        }
        other => Ok(other.to_owned()),
    };
    members.into_iter().map(|(name, raw)| Ok((checked(name)?, value(raw)?.into_bytes()))).collect()
}

/// Go writes `null` for a map that was never filled, and for a value likewise.
fn from_encoded(payload: &[u8]) -> Result<Data, String> {
    let members: Option<BTreeMap<String, Option<String>>> =
        serde_json::from_str(&text::decode(payload).map_err(|_| "is not text")?).map_err(not_an_object)?;
    let decoded = |(name, value): (String, Option<String>)| {
        let value = STANDARD.decode(value.unwrap_or_default()).map_err(|_| "has a value that is not base64")?;
        Ok((checked(name)?, value))
    };
    members.into_iter().flatten().map(decoded).collect()
}

fn not_an_object(error: serde_json::Error) -> String {
    format!("is not the JSON object expected ({})", text::json_error(&error))
}

/// Key names are published in the status, so only what a Secret can hold may pass.
fn checked(name: String) -> Result<String, String> {
    Some(name)
        .filter(|name| names::is_key(name))
        .ok_or_else(|| format!("has a key that a Secret cannot hold ({})", names::KEY_RULE))
}

#[cfg(test)]
mod tests;
