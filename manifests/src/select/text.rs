//! The text syntax of label selectors, as in `kubectl --selector`.

use super::{LabelSelector, Operator, Requirement};

/// A term of a selector that has none of the known forms.
#[derive(Debug, thiserror::Error)]
#[error("{term:?} is not KEY=VALUE, KEY!=VALUE, KEY or !KEY, nor KEY in (A,B) or KEY notin (A,B)")]
pub struct SelectorError {
    term: String,
}

/// Parses a selector such as `env=prod,region notin (eu,us),gpu,!legacy`. Empty text selects everything.
pub fn parse_selector(text: &str) -> Result<LabelSelector, SelectorError> {
    let mut is_in_set = false;
    let is_separator = |character| {
        is_in_set = character == '(' || (is_in_set && character != ')');
        character == ',' && !is_in_set
    };
    let terms = text.split(is_separator).map(str::trim).filter(|term| !term.is_empty());
    let parse_term = |term: &str| parse_requirement(term).ok_or_else(|| SelectorError { term: term.into() });
    Ok(LabelSelector { match_expressions: terms.map(parse_term).collect::<Result<_, _>>()?, ..Default::default() })
}

fn parse_requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((prefix, values)) = term.split_once('(') {
        let values = values.strip_suffix(')')?.split(',').collect();
        match prefix.trim().split_once(char::is_whitespace).map(|(key, operator)| (key, operator.trim()))? {
            (key, "in") => (key, Operator::In, values),
            (key, "notin") => (key, Operator::NotIn, values),
            _ => return None,
        }
    } else {
        match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
            (Some((key, value)), ..) => (key, Operator::NotIn, vec![value]),
            (_, Some((key, value)), _) => (key, Operator::In, vec![value.strip_prefix('=').unwrap_or(value)]),
            (.., Some(key)) => (key, Operator::DoesNotExist, Vec::new()),
            _ => (term, Operator::Exists, Vec::new()),
        }
    };
    let is_valid = |text: &str| text.trim().chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
    (!key.trim().is_empty() && is_valid(key) && values.iter().copied().all(is_valid)).then(|| Requirement {
        key: key.trim().into(),
        operator,
        values: values.iter().map(|value| value.trim().into()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_parsed_and_any_other_is_rejected() {
        let labels = [("env".to_owned(), "prod".to_owned())].into();
        for (text, expected) in [
            ("", Some(true)),
            ("env==prod, !gpu, env, tier!=web", Some(true)),
            ("env in (dev, prod),tier notin (a,b)", Some(true)),
            ("env notin(prod)", Some(false)),
            ("env in (prod", None),
            ("env has (prod)", None),
            ("=prod", None),
        ] {
            assert_eq!(parse_selector(text).ok().map(|selector| selector.matches(&labels)), expected, "{text}");
        }
    }
}
