//! How replies are judged.

use std::time::Duration;

use common::Remedy;

use super::*;
use crate::identity::tests::identity;

const TOKEN: &str = r#"{"id":"b","expires_at":"1970-01-01T01:00:00Z","secret":"hunter2","more":1}"#;

fn answer(status: u16, body: &str) -> Answer {
    answer_to(Some(&identity("one", "old", 9)), Some("old"), status, body)
}

/// The answer to a call, a year after the time that the reply's `Date` gives.
fn answer_to(refreshed: Option<&Identity>, bearer: Option<&str>, status: u16, body: &str) -> Answer {
    let headers = [(header::DATE, "Thu, 01 Jan 1970 00:10:00 GMT"), (header::RETRY_AFTER, "7")];
    let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
    let reply = Reply { status: status.try_into().unwrap(), headers, body: body.into() };
    let now = Timestamp::from_second(365 * 86400).unwrap();
    let url = &"https://bridge.example/r".parse().unwrap();
    let keep = &["region", "limits", "none", "absent", "huge"].map(str::to_owned);
    judge(&reply, &Sent { url, refreshed, bearer, key: "the-key", keep }, now)
}

#[test]
fn a_refresh_keeps_the_id_and_measures_life_by_the_services_clock() {
    let Answer::Granted { identity, life } = answer(201, TOKEN) else { panic!("no token") };
    assert_eq!((&*identity.id, &*identity.token.secret, life), ("one", "hunter2", Some(3000)));
}

#[test]
fn a_success_without_a_usable_token_is_an_error_that_quotes_nothing() {
    for (body, cause) in [
        (TOKEN.replace("\"b\"", "\"\""), "has no id"),
        (TOKEN.replace("hunter2", ""), "empty id or secret"),
        (TOKEN.replace("secret", "other"), "missing field"),
        (TOKEN.replace("T01:00", "T00:10"), "already expired"),
        (TOKEN.replace("hunter2", &"hunter2".repeat(3000)), "16 KiB"),
        ("<html>hunter2".to_owned(), "HTML page"),
        ("[".repeat(100_000), "line 1"),
    ] {
        let Answer::Denied(problem) = answer(200, &body) else { panic!("accepted: {cause}") };
        assert!(problem.message.contains(cause) && !problem.message.contains("hunter2"), "{problem}");
    }
}

#[test]
fn only_a_final_answer_spends_the_key() {
    for (status, reason, spent) in [
        (307, "RedirectRefused", false),
        (401, "TokenRefused", true),
        (404, "Rejected", true),
        (409, "Unavailable", false),
        (429, "RateLimited", true),
        (503, "Unavailable", false),
    ] {
        let (problem, was_spent) = match answer(status, TOKEN) {
            Answer::Granted { .. } => panic!("{status} gave a token"),
            Answer::Denied(problem) | Answer::Refused(problem) => (problem, true),
            Answer::Unknown(problem) | Answer::Unusable(problem) => (problem, false),
        };
        assert_eq!((problem.reason, was_spent), (reason, spent));
        assert_eq!(problem.remedy, Remedy::RetryAfter(Duration::from_secs(7)));
    }
}

#[test]
fn only_the_named_fields_are_kept_and_none_costs_the_identity() {
    let huge = "x".repeat(identity::MAX_SIZE);
    let more = format!(r#""region":" eu\n","limits":{{"a":1}},"none":null,"huge":"{huge}","kept_fields":7"#);
    let body = format!(r#"{{"id":"one","auth_object":{TOKEN},{more}}}"#);
    let Answer::Granted { identity, .. } = answer_to(None, None, 201, &body) else { panic!("no identity") };
    assert_eq!(serde_json::json!(identity.kept_fields), serde_json::json!({"region": " eu\n", "limits": "{\"a\":1}"}));
    let Answer::Granted { identity: next, .. } = answer_to(Some(&identity), None, 200, TOKEN) else { panic!() };
    assert_eq!(next.kept_fields, identity.kept_fields);
    assert!(matches!(answer_to(None, None, 201, TOKEN), Answer::Unusable(_)));
}

#[test]
fn a_refusal_shows_the_vendors_code_and_nothing_else() {
    for (bearer, status, body, reason, text) in [
        (None, 403, r#"{"code":"account_suspended"}"#, "Rejected", "403 (account_suspended); ask the vendor"),
        (None, 402, r#"{"error":{"code":1207,"message":"hunter2"}}"#, "Rejected", "402 (1207); ask the vendor"),
        (None, 404, r#"{"error":"not_found"}"#, "Rejected", "404 (not_found); check --api-url"),
        (None, 400, r#"{"error":"hunter2 is wrong"}"#, "Rejected", "400; check --api-url"),
        (None, 400, r#"{"code":"the-key"}"#, "Rejected", "withheld"),
        (None, 401, "", "Rejected", "401; give --enrollment-secret"),
        (Some("hunter2"), 401, r#"{"code":"bad:hunter2"}"#, "EnrollmentRefused", "withheld"),
        (Some("hunter2"), 403, r#"{"code":"used"}"#, "EnrollmentRefused", "403 (used); put a valid token"),
    ] {
        let Answer::Denied(problem) = answer_to(None, bearer, status, body) else { panic!("{body}") };
        assert!(problem.message.contains(text) && !problem.message.contains("hunter2"), "{problem}");
        assert_eq!(problem.reason, reason);
    }
}
