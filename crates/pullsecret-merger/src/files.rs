//! The `merge` subcommand: the controller's merge, applied to files.
//!
//! If a file cannot be used it prints no result, so that a script never goes on with half of one.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use common::{text, yaml};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::docker::{self, Config, Layout};
use crate::merge::merge;
use crate::rule::MAX_SOURCES;
use crate::source::{self, Source};

/// Room for a full Secret in base64, twice over as `kubectl get` prints it.
const MAX_FILE: usize = 4 * 1024 * 1024;
/// A parsed value takes far more memory than its text.
const MAX_VALUES: usize = 100_000;

/// A source and what to call it.
type Named = (String, Config);

pub fn run(paths: &[PathBuf]) -> anyhow::Result<()> {
    let (mut sources, mut warnings, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for path in paths {
        let name = name_of(path);
        match read(path)
            .map_err(|cause| format!("{name} {cause}"))
            .and_then(|bytes| parse(&name, &bytes, &mut warnings))
        {
            Ok(found) => sources.extend(found),
            Err(error) => errors.push(error),
        }
        ensure!(sources.len() <= MAX_SOURCES, "there are more than {MAX_SOURCES} sources; merge them in steps");
    }
    ensure!(errors.is_empty(), "{}", errors.join("\nerror: "));
    let entries: Vec<_> = sources.iter().map(|(name, config)| (name.clone(), &config.entries)).collect();
    let merged = merge(&entries).map_err(|problem| anyhow!(problem.message))?;
    for ((name, config), share) in sources.iter().zip(&merged.shares) {
        warnings.extend(config.left_out.iter().chain(&share.lost).map(|note| format!("{name}: {note}")));
    }
    warnings.iter().try_for_each(|warning| writeln!(std::io::stderr(), "warning: {warning}"))?;
    writeln!(std::io::stdout(), "{}", merged.json).context("cannot write the result")
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { format!("{path:?}") }
}

pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("cannot be read: {error}; check the path");
    let input: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path).map_err(unreadable)?),
    };
    let mut bytes = Vec::new();
    input.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > MAX_FILE {
        return Err("is over 4 MiB; split it".to_owned());
    }
    Ok(bytes)
}

/// The sources in one file. Manifests of other kinds beside them add to `warnings`. The error names the file.
fn parse(file: &str, bytes: &[u8], warnings: &mut Vec<String>) -> Result<Vec<Named>, String> {
    let (objects, mut sources) = (objects(bytes).map_err(|cause| format!("{file} {cause}"))?, Vec::new());
    // A file that is one JSON object is read as it stands, so that a repeated key shows.
    let whole = Some(bytes)
        .filter(|_| objects.len() == 1 && text::decode(bytes).is_ok_and(|it| it.trim_start().starts_with('{')));
    for (index, object) in objects.iter().enumerate() {
        let name = match object["metadata"]["name"].as_str() {
            Some(name) if common::key::name(name).is_ok() => format!("{name} in {file}"),
            _ if objects.len() > 1 => format!("item {} in {file}", index + 1),
            _ => file.to_owned(),
        };
        match object["kind"].as_str() {
            Some(kind) if !kind.trim().eq_ignore_ascii_case("Secret") => {
                warnings.push(format!("{name} is not a Secret, and is skipped"));
            }
            _ => sources.push((name.clone(), config(object, whole).map_err(|cause| format!("{name} {cause}"))?)),
        }
    }
    if sources.is_empty() {
        return Err(format!("{file} holds no Docker config and no Secret manifest; give one of those"));
    }
    Ok(sources)
}

/// The documents of a file, with the items of each list in its place.
pub fn objects(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let items = |mut document: Value| match document {
        Value::Array(items) => items,
        _ if document["kind"].is_string() && document["items"].is_array() => {
            serde_json::from_value(document["items"].take()).unwrap_or_default()
        }
        _ => vec![document],
    };
    Ok(documents(bytes)?.into_iter().flat_map(items).collect())
}

fn documents(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let text = text::decode(bytes)?;
    let separators = text.bytes().filter(|byte| b"\n,[{".contains(byte)).count();
    if separators + text.matches("- ").count() + text.matches("? ").count() > MAX_VALUES {
        return Err(format!("has more than {MAX_VALUES} lines or values; split it"));
    }
    if text.trim_start().starts_with(['{', '[']) {
        let values = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
        return values.map_err(|error| format!("holds {}; {}", text::json_error(&error), docker::syntax_fix(&text)));
    }
    yaml::documents(&text).map_err(|cause| format!("holds {cause}; {}", docker::syntax_fix(&text)))
}

fn config(object: &Value, whole: Option<&[u8]>) -> Result<Config, String> {
    match object["kind"].as_str() {
        Some(_) => match source::parse(&secret(object)?)? {
            Source::Static(config) => Ok(config),
            Source::Ecr(_) => Err("is an ECR login, which only the controller can exchange; leave it out".to_owned()),
        },
        None if object.get("data").or(object.get("stringData")).is_some() => {
            Err("has no kind; add `kind: Secret`".to_owned())
        }
        None if object.is_object() => docker::parse(whole.unwrap_or(object.to_string().as_bytes()), Layout::Either),
        None => Err("is neither a Docker config nor a Secret manifest; give one of those".to_owned()),
    }
}

/// The Secret that the API server would make of a manifest.
pub fn secret(manifest: &Value) -> Result<Secret, String> {
    let mut secret = Secret { type_: manifest["type"].as_str().map(str::to_owned), ..Secret::default() };
    for field in ["data", "stringData"] {
        for (key, value) in manifest[field].as_object().into_iter().flatten() {
            let place =
                if key.starts_with(".docker") { format!("{field} key {}", text::quoted(key)) } else { field.into() };
            let text =
                value.as_str().ok_or(format!("has a value in {place} that is not a string; put it in quotes"))?;
            let bytes = match field {
                "data" => STANDARD
                    .decode(text.split_whitespace().collect::<String>())
                    .map_err(|_| format!("has a value in {place} that is not base64; encode it, or use stringData"))?,
                _ => text.as_bytes().to_vec(),
            };
            secret.data.get_or_insert_default().insert(key.clone(), ByteString(bytes));
        }
    }
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::docker::tests::mutate;

    const CONFIG: &str = r#"{"auths":{"a.io":{"password":"hunter2","username":"u"}}}"#;

    fn manifest() -> String {
        format!("kind: Secret\nmetadata:\n  name: hub\nstringData:\n  .dockerconfigjson: |\n    {CONFIG}\n")
    }

    fn rendered(bytes: &[u8]) -> Result<Vec<String>, String> {
        Ok(parse("file", bytes, &mut Vec::new())?.iter().map(|(_, config)| docker::render(&config.entries)).collect())
    }

    #[test]
    fn every_form_of_a_config_reads_the_same() {
        let encoded = STANDARD.encode(CONFIG);
        let (head, tail) = encoded.split_at(30);
        for form in [
            CONFIG.to_owned(),
            r#"{"a.io":{"username":"u","password":"hunter2"}}"#.to_owned(),
            manifest(),
            format!("# a comment\n---\n{}---\n", manifest()),
            format!("kind: Secret\ndata:\n  .dockerconfigjson: >\n    {head}\n    {tail}\n"),
            format!(r#"{{"kind":"List","items":[{{"kind":"Secret","data":{{".dockercfg":"{encoded}"}}}}]}}"#),
        ] {
            let windows = format!("\u{feff}{}\r\n", form.replace('\n', "\r\n"));
            let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [form.as_bytes(), windows.as_bytes(), &utf16] {
                assert_eq!(rendered(bytes), Ok(vec![CONFIG.to_owned()]), "{form}");
            }
        }
    }

    #[test]
    fn what_cannot_be_merged_is_named_with_the_fix() {
        for (text, message) in [
            ("", "file holds no Docker config"),
            ("hunter2", "file is neither a Docker config nor a Secret manifest"),
            ("kind: ConfigMap\nmetadata: {name: x}", "file holds no Docker config and no Secret manifest"),
            (
                "kind: Secret\ndata: {.dockercfg: '{}'}",
                "file has a value in data key \".dockercfg\" that is not base64",
            ),
            ("a: &a [x]\nb: [*a,*a]", "file holds YAML aliases"),
            (&format!("a: {}", "[".repeat(1000)), "file holds YAML that nests more than 64 levels"),
            (&"[".repeat(1000), "file holds invalid JSON at line 1"),
        ] {
            let error = rendered(text.as_bytes()).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn the_usual_slips_of_syntax_are_named() {
        for (text, fix) in [
            (format!("```json\n{CONFIG}\n```"), "remove the Markdown fence"),
            ("{\n// ours\n\"auths\": {}}".to_owned(), "remove the comments"),
            (CONFIG.replace("}}}", "},\n}}"), "remove the comma"),
            (CONFIG.replace('"', "“"), "curly quotes"),
            (manifest().replace("kind: ", "kind:\u{a0}"), "no-break spaces"),
            (manifest().replace("\n  name", "\n\tname"), "not tabs"),
        ] {
            let error = rendered(text.as_bytes()).unwrap_err();
            assert!(error.contains(" at line ") && error.contains(fix), "{error}");
        }
    }

    #[test]
    fn a_damaged_manifest_is_read_or_refused_without_being_quoted() {
        let mut rng = fastrand::Rng::with_seed(5);
        let errors: Vec<_> = (0..2000).filter_map(|_| rendered(&mutate(&mut rng, &manifest())).err()).collect();
        assert!((200..1900).contains(&errors.len()));
        assert!(errors.iter().all(|error| error.contains("file") && !error.contains("hunter2")));
    }
}
