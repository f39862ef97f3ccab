//! Checks calls to the double against GitHub's own OpenAPI description, so that the double cannot
//! drift into agreeing with a controller's mistake.
//!
//! It is stricter than JSON Schema: a property that the description does not list is an error, since
//! that is what a misspelling looks like.

use std::fs;

use serde_json::{Value, json};

use super::Call;
use crate::services::npm;
use crate::{Object, tools};

const VERSION: &str = "24.0.0";
/// Only Enterprise Cloud's description has the paths of enterprises. It has the others too.
const FILE: &str = "ghec.json";

/// GitHub's description of its API.
pub struct Description(Value);

impl Description {
    /// Reads it from the npm package `@octokit/openapi`, which is installed the first time.
    pub fn load() -> Self {
        let folder = tools::installed(&format!("octokit-openapi-{VERSION}"), |folder| {
            npm::install(folder, "@octokit/openapi", VERSION);
            // The rest is 400 MB.
            fs::rename(folder.join("node_modules/@octokit/openapi/generated").join(FILE), folder.join(FILE)).unwrap();
            fs::remove_dir_all(folder.join("node_modules")).unwrap();
        });
        Self(serde_json::from_slice(&fs::read(folder.join(FILE)).unwrap()).unwrap())
    }

    /// Checks a call's path, method, body and reply, and returns the id of its operation.
    pub fn check(&self, call: &Call) -> Result<&str, String> {
        const SCHEMA: &str = "/content/application~1json/schema";
        let operation = self.operation(call).ok_or("no such operation")?;
        if !call.body.is_null() {
            let schema = self.resolved(&operation["requestBody"]).pointer(SCHEMA).ok_or("it takes no body")?;
            self.conforms(&call.body, schema, "body")?;
        }
        let any_error = json!({"$ref": "#/components/schemas/basic-error"});
        let schema = match self.resolved(&operation["responses"][call.status.to_string()]).pointer(SCHEMA) {
            Some(schema) => schema,
            None if call.status == 204 && operation["responses"]["204"].is_object() => {
                return Ok(operation.text("/operationId"));
            }
            // Operations leave out the redirects and refusals that the whole API shares.
            None if call.status >= 300 => &any_error,
            None => return Err(format!("it does not answer {}", call.status)),
        };
        self.conforms(&call.reply, schema, "reply")?;
        Ok(operation.text("/operationId"))
    }

    fn operation(&self, call: &Call) -> Option<&Value> {
        let mut segments: Vec<_> = call.path.split('/').collect();
        // The target of a renamed repository's redirect is documented only in prose.
        if segments.get(1) == Some(&"repositories") {
            segments.splice(1..2, ["repos", "owner"]);
        }
        let fits = |template: &str| {
            let same = |(ours, theirs): (&&str, &str)| *ours == theirs || theirs.starts_with('{') && !ours.is_empty();
            template.split('/').count() == segments.len() && segments.iter().zip(template.split('/')).all(same)
        };
        let paths = self.0["paths"].as_object()?.iter().filter(|(template, _)| fits(template));
        paths.min_by_key(|(template, _)| template.matches('{').count())?.1.get(call.method.to_lowercase())
    }

    fn resolved<'a>(&'a self, node: &'a Value) -> &'a Value {
        node["$ref"].as_str().map_or(node, |pointer| self.0.pointer(&pointer[1..]).expect("a reference that resolves"))
    }

    fn conforms(&self, value: &Value, schema: &Value, at: &str) -> Result<(), String> {
        let schema = self.resolved(schema);
        if schema["enum"].is_array() && !schema.items("/enum").contains(value) {
            return Err(format!("{at} is not one of {}", schema["enum"]));
        }
        match (schema.text("/type"), value) {
            (_, Value::Null) if schema["nullable"] == true => Ok(()),
            ("string", Value::String(text)) if schema["format"] == "date-time" => {
                text.parse::<jiff::Timestamp>().map(drop).map_err(|_| format!("{at} is not a time"))
            }
            ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => Ok(()),
            ("integer", Value::Number(number)) if !number.is_f64() => Ok(()),
            ("array", Value::Array(items)) => {
                items.iter().try_for_each(|item| self.conforms(item, &schema["items"], at))
            }
            ("object", Value::Object(fields)) => {
                if let Some(name) = schema.items("/required").iter().find(|name| !fields.contains_key(name.text(""))) {
                    return Err(format!("{at} lacks {name}"));
                }
                fields.iter().try_for_each(|(name, field)| {
                    let property = schema["properties"].get(name).ok_or(format!("{at}.{name} is not described"))?;
                    self.conforms(field, property, &format!("{at}.{name}"))
                })
            }
            (type_, _) => Err(format!("{at} is not of type {type_:?}")),
        }
    }
}
