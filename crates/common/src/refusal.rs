//! Which webhook, policy or quota stood in a request's way.

/// How the API server introduces each, what it is called, and the fix.
const OBSTACLES: [(&str, &str, &str); 6] = [
    ("failed calling webhook \"", "admission webhook", "cannot be called; repair it, or remove its configuration"),
    ("admission webhook \"", "admission webhook", "refuses it; allow it there"),
    ("ValidatingAdmissionPolicy '", "ValidatingAdmissionPolicy", "refuses it; allow it there"),
    ("policy '", "admission policy", "refuses it; allow it there"),
    ("exceeded quota: ", "ResourceQuota", "is used up; raise it"),
    ("failed quota: ", "ResourceQuota", "refuses it; allow it there"),
];

/// The cause and the fix, if the API server's `message` names an obstacle. Only the name is taken from
/// it: the rest is the obstacle's own text, which may quote the request.
pub(crate) fn obstacle(message: &str) -> Option<String> {
    let message = message.strip_prefix("Internal error occurred: ").unwrap_or(message);
    let message = match message.split_once("\" is forbidden: ") {
        Some((object, rest)) if object.matches('"').count() == 1 => rest,
        _ => message,
    };
    OBSTACLES.iter().find_map(|(start, kind, fix)| {
        let name = message.strip_prefix(start)?.split(['"', '\'', ',', ':']).next()?;
        let is_name =
            name.len() <= 253 && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
        is_name.then(|| format!("{kind} {name} {fix}"))
    })
}

#[cfg(test)]
mod tests {
    use super::obstacle;

    #[test]
    fn an_obstacle_is_named_and_never_quoted() {
        let named = [
            r#"Internal error occurred: failed calling webhook "guard.example": Post "hunter2": refused"#,
            r#"admission webhook "guard.example" denied the request: "x" is forbidden: exceeded quota: hunter2"#,
            r#"secrets "a" is forbidden: ValidatingAdmissionPolicy 'guard.example' with binding 'b' denied: hunter2"#,
            r#"secrets "a" is forbidden: exceeded quota: guard.example, requested: secrets=1"#,
        ];
        for message in named {
            let said = obstacle(message).unwrap();
            assert!(said.contains(" guard.example ") && !said.contains("hunter2"), "{said}");
        }
        assert_eq!(obstacle(r#"Secret "a" is invalid: Invalid value: "admission webhook "hunter2"""#), None);
    }
}
