//! Label and annotation selectors, and the little that is kept of an object to match them against.

use std::collections::BTreeMap;

use common::{key, text};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::api::{Expression, Selectors};

/// The longest annotation value that a selector can ask for.
const MAX_VALUE: usize = 256;
const MAX_SELECTORS: usize = 100;

/// An object's labels and annotations, packed tightly: there is one for every namespace.
#[derive(Default, PartialEq)]
pub struct Traits(Box<[Trait]>);

/// A name and its value.
type Trait = (Side, Box<str>, Option<Box<str>>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Label,
    Annotation,
}

impl Traits {
    /// Of a value that is too long for any selector, only its presence is kept.
    pub fn of(metadata: ObjectMeta) -> Self {
        let side = |side, map: Option<BTreeMap<String, String>>| {
            let pairs = map.into_iter().flatten();
            pairs.map(move |(name, value)| (side, name.into(), (value.len() <= MAX_VALUE).then(|| value.into())))
        };
        Self(side(Side::Label, metadata.labels).chain(side(Side::Annotation, metadata.annotations)).collect())
    }
}

/// Selectors, of which one must match. Within one, every term must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher(Vec<Vec<Term>>);

#[derive(Clone, Debug, PartialEq)]
struct Term {
    side: Side,
    key: String,
    /// Empty if any value will do.
    values: Vec<String>,
    negated: bool,
}

impl Matcher {
    /// Checks the selectors found at `path` of a spec. The error names the one at fault.
    pub fn new(path: &str, selectors: &Selectors) -> Result<Self, String> {
        if selectors.labels.len().max(selectors.annotations.len()) > MAX_SELECTORS {
            return Err(format!("{path} has more than {MAX_SELECTORS} selectors; combine them with the operator In"));
        }
        let labels = selectors.labels.iter().enumerate().map(|(index, selector)| {
            terms(Side::Label, &selector.match_labels, &selector.match_expressions)
                .map_err(|cause| format!("{path}.labels[{index}]: {cause}"))
        });
        let annotations = selectors.annotations.iter().enumerate().map(|(index, selector)| {
            terms(Side::Annotation, &selector.match_annotations, &selector.match_expressions)
                .map_err(|cause| format!("{path}.annotations[{index}]: {cause}"))
        });
        labels.chain(annotations).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, traits: &Traits) -> bool {
        self.0.iter().any(|terms| terms.iter().all(|term| term.holds(traits)))
    }
}

impl Term {
    fn holds(&self, traits: &Traits) -> bool {
        let found = traits.0.iter().find(|(side, name, _)| *side == self.side && **name == *self.key);
        let fits = found.is_some_and(|(_, _, value)| {
            self.values.is_empty() || self.values.iter().any(|wanted| Some(wanted.as_str()) == value.as_deref())
        });
        fits != self.negated
    }

    fn checked(self) -> Result<Self, String> {
        check_key(&self.key)?;
        for value in &self.values {
            match self.side {
                Side::Label => check_label_value(value)?,
                Side::Annotation if value.len() <= MAX_VALUE => {}
                Side::Annotation => return Err(format!("a value is over {MAX_VALUE} bytes; select by a shorter one")),
            }
        }
        Ok(self)
    }
}

fn terms(side: Side, equal: &BTreeMap<String, String>, expressions: &[Expression]) -> Result<Vec<Term>, String> {
    let term = |key: &String, values, negated| Term { side, key: key.clone(), values, negated }.checked();
    let equal = equal.iter().map(|(key, value)| term(key, vec![value.clone()], false));
    let expressions =
        expressions.iter().map(|Expression { key, operator, values }| match (operator.as_str(), values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {
                term(key, values.clone(), operator.contains("Not"))
            }
            ("In" | "NotIn", true) => Err(format!("{operator} needs values; list some, or use Exists")),
            ("Exists" | "DoesNotExist", false) => Err(format!("{operator} takes no values; remove them, or use In")),
            _ => Err(format!("{} is not an operator; use In, NotIn, Exists or DoesNotExist", text::quoted(operator))),
        });
    equal.chain(expressions).collect()
}

/// Checks the name of a label or annotation.
pub fn check_key(text: &str) -> Result<(), String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    if is_word(name) && prefix.is_none_or(|prefix| key::name(&prefix.to_ascii_lowercase()).is_ok()) {
        return Ok(());
    }
    Err(format!("{} is not a label or annotation name; use one such as team or example.com/team", text::quoted(text)))
}

pub fn check_label_value(text: &str) -> Result<(), String> {
    if text.is_empty() || is_word(text) {
        return Ok(());
    }
    Err(format!("{} is not a label value; use up to 63 letters, digits and inner '-', '_' or '.'", text::quoted(text)))
}

fn is_word(text: &str) -> bool {
    let solid = |c: char| c.is_ascii_alphanumeric();
    let plain = text.chars().all(|c| solid(c) || "-_.".contains(c));
    text.len() <= 63 && plain && text.starts_with(solid) && text.ends_with(solid)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
    use kube::core::{Selector, SelectorExt};
    use serde_json::{Value, from_value, json};

    use super::*;

    fn matcher(selectors: Value) -> Result<Matcher, String> {
        Matcher::new("here", &from_value(selectors).unwrap())
    }

    fn traits(metadata: Value) -> Traits {
        Traits::of(from_value(metadata).unwrap())
    }

    #[test]
    fn no_selector_matches_nothing_and_an_empty_one_everything() {
        assert!(!matcher(json!({})).unwrap().matches(&Traits::default()));
        assert!(matcher(json!({"labels": [{}]})).unwrap().matches(&Traits::default()));
    }

    #[test]
    fn labels_and_annotations_are_told_apart_and_one_selector_is_enough() {
        let either =
            json!({"labels": [{"matchLabels": {"a": "1"}}], "annotations": [{"matchAnnotations": {"b": "x/y"}}]});
        let either = matcher(either).unwrap();
        assert!(either.matches(&traits(json!({"labels": {"a": "1"}}))));
        assert!(either.matches(&traits(json!({"annotations": {"b": "x/y"}}))));
        assert!(!either.matches(&traits(json!({"annotations": {"a": "1"}, "labels": {"b": "x/y"}}))));
    }

    #[test]
    fn a_long_annotation_exists_but_equals_nothing() {
        let long = traits(json!({"annotations": {"a": "x".repeat(5000)}}));
        let by = |term| matcher(json!({"annotations": [{"matchExpressions": [term]}]})).unwrap().matches(&long);
        assert!(by(json!({"key": "a", "operator": "Exists"})));
        assert!(!by(json!({"key": "a", "operator": "In", "values": [""]})));
    }

    #[test]
    fn a_bad_selector_is_named_with_its_fault() {
        for (term, cause) in [
            (json!({"key": "a", "operator": "in", "values": ["b"]}), "\"in\" is not an operator"),
            (json!({"key": "a", "operator": "NotIn"}), "NotIn needs values"),
            (json!({"key": "a", "operator": "Exists", "values": ["b"]}), "Exists takes no values"),
            (json!({"key": "a b", "operator": "Exists"}), "\"a b\" is not a label or annotation name"),
            (json!({"key": "a", "operator": "In", "values": ["b/c"]}), "\"b/c\" is not a label value"),
        ] {
            let error = matcher(json!({"labels": [{}, {"matchExpressions": [term]}]})).unwrap_err();
            assert!(error.starts_with(&format!("here.labels[1]: {cause}")), "{error}");
        }
    }

    #[test]
    fn matching_agrees_with_the_kube_crate() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
        let (names, mut matched) = (["a", "b", "c"], 0);
        for _ in 0..2000 {
            let expressions = [(); 2].map(|()| match pick(&["In", "NotIn", "Exists", "DoesNotExist"]) {
                operator if operator.ends_with("In") => {
                    json!({"key": pick(&names), "operator": operator, "values": [pick(&names), pick(&names)]})
                }
                operator => json!({"key": pick(&names), "operator": operator}),
            });
            let selector = json!({"matchLabels": {pick(&names): pick(&names)}, "matchExpressions": expressions});
            let labels = json!({pick(&names): pick(&names), pick(&names): pick(&names)});
            let reference = Selector::try_from(from_value::<LabelSelector>(selector.clone()).unwrap()).unwrap();
            let ours = matcher(json!({"labels": [selector]})).unwrap().matches(&traits(json!({"labels": labels})));
            assert_eq!(ours, reference.matches(&from_value(labels).unwrap()));
            matched += usize::from(ours);
        }
        assert!(matched > 20);
    }
}
