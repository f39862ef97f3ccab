//! The one door to the YAML library, whose errors quote their input and so stay in here.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Every non-empty document of a YAML (or JSON) text. The error gives a position and nothing else.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(text) {
        match Value::deserialize(document) {
            Ok(Value::Null) => {}
            Ok(value) => documents.push(value),
            Err(error) => {
                return Err(match error.location() {
                    Some(at) => format!("invalid YAML at line {}, column {}", at.line(), at.column()),
                    None => "invalid YAML".to_owned(),
                });
            }
        }
    }
    Ok(documents)
}

/// Writes one of our own values, such as a CRD, as YAML.
pub fn to_string(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_yaml::to_string(value)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_documents_are_skipped() {
        assert_eq!(documents("---\n---\na: 1\n---\n").unwrap(), [serde_json::json!({"a": 1})]);
    }

    #[test]
    fn an_error_gives_only_a_position() {
        assert_eq!(documents("a: b: hunter2").unwrap_err(), "invalid YAML at line 1, column 5");
    }
}
