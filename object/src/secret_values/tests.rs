use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use super::*;
use crate::text_operator;

fn create_lookup(key: &str, secrets: &[(&str, bool)]) -> Lookup {
    let to_reference = |&(name, is_optional): &(&str, bool)| SecretReference {
        namespace: "shop".into(),
        name: name.into(),
        is_optional,
    };
    Lookup { secrets: secrets.iter().map(to_reference).collect(), key: key.into() }
}

fn create_variable(key: &str) -> SecretValue {
    Source::Variable(create_lookup(key, &[("base", false)])).into()
}

fn read_entry(secret: &ObjectKey, key: &str) -> Result<Option<Vec<u8>>, ResolveError> {
    match (secret.name(), key) {
        ("base", "DOMAIN") => Ok(Some(b"shop.example\n".into())),
        ("local", "DOMAIN") => Ok(Some(b"local.example".into())),
        ("base" | "local" | "empty", _) => Ok(None),
        _ => Err(ResolveError::MissingSecret(secret.clone())),
    }
}

#[test]
fn a_placeholder_becomes_its_alias_and_then_its_value_in_every_encoding() {
    let encodings: [fn(&str) -> String; 5] = [
        |text| text.into(),
        |text| format!("https://a{text}z/{text}{text}"),
        |text| STANDARD.encode(text),
        |text| format!("auth={}\n", STANDARD.encode(format!("user:{text}"))),
        |text| STANDARD.encode(format!("{{\"{text}\": \"{}\"}}", STANDARD.encode(text))),
    ];
    for value in ["A", "DB_PASSWORD", "a.very-long_key.with-many-words"].map(create_variable) {
        assert!(STANDARD.decode(value.to_placeholder()).is_ok() && crate::names::is_dns_label(&value.to_alias()));
        for encode in encodings {
            let text = encode(&value.to_placeholder());
            assert_eq!(list_occurrences(&json!([text]))[0].value.as_ref(), Some(&value));
            let aliased = replace_placeholders(&text, |value| value.to_alias());
            assert_eq!(aliased, encode(&value.to_alias()));
            let real_value = format!("p\"{}\n", value.to_alias());
            let replacements = BTreeMap::from([(value.to_alias(), real_value.clone())]);
            assert_eq!(replace_aliases(&aliased, &replacements), encode(&real_value));
        }
    }
}

#[test]
fn an_incomplete_placeholder_is_listed_without_a_value() {
    let occurrences = list_occurrences(&json!({"name": create_variable("A").to_placeholder()[..63]}));
    assert!(matches!(&occurrences[..], [Occurrence { value: None, .. }]));
    assert!(list_occurrences(&json!({"name": "mustersecrets-are-fine"})).is_empty());
}

#[test]
fn a_lookup_takes_the_last_secret_that_has_the_key() {
    let resolve =
        |secrets: &[_]| SecretValue::from(Source::Variable(create_lookup("DOMAIN", secrets))).resolve(&read_entry);
    assert_eq!(resolve(&[("base", false), ("local", false)]).unwrap(), "local.example");
    assert_eq!(resolve(&[("base", false), ("empty", false), ("gone", true)]).unwrap(), "shop.example");
    assert!(matches!(resolve(&[("base", false), ("gone", false)]), Err(ResolveError::MissingSecret(_))));
    assert!(matches!(resolve(&[("empty", false)]), Err(ResolveError::MissingEntry(_))));

    let assert_absent =
        |key| SecretValue::from(Source::Absent(create_lookup(key, &[("base", false)]))).resolve(&read_entry);
    assert_eq!(assert_absent("OTHER").unwrap(), "");
    assert!(matches!(assert_absent("DOMAIN"), Err(ResolveError::UnexpectedEntry(_))));
}

#[test]
fn operators_apply_to_the_text_around_a_value_and_have_a_size_limit() {
    let replace_all = Operator::Replace(text_operator::Occurrence::All);
    let host = format!("www.{}", create_variable("DOMAIN").to_placeholder());
    let value = SecretValue::from_operation(replace_all, [host.as_str(), ".", "-"].into_iter());
    assert_eq!(value.resolve(&read_entry).unwrap(), "www-shop-example");

    let replacement = "e".repeat(500);
    let grow = |input: String, _| {
        SecretValue::from_operation(replace_all, [&*input, "e", &*replacement].into_iter()).to_placeholder()
    };
    let large = (0..3).fold(host, grow);
    let error = SecretValue::from_operation(Operator::Length, [&*large].into_iter()).resolve(&read_entry).unwrap_err();
    assert!(matches!(error, ResolveError::Operator { cause: OperatorError::TooLarge, .. }));
}

#[test]
fn features_are_found_only_in_texts_that_have_them() {
    use TextFeature::*;
    let cases: [(TextFeature, &[&str], &[&str]); 5] = [
        (NonString, &["8080", "-1.5", "1e3", "0x1F", "1_000", "Off", "~", ".inf"], &["10.0.0.1", "1a", "nope", "info"]),
        (YamlPrefix, &["*a", "\"a\"", "- a", "-", "{a}", "@a"], &["-a", "a*", "$a", "/a"]),
        (YamlSeparator, &["a: b", "a:", "a #b", "#a", " a", "a\t"], &["a:b", "a#b", "a b"]),
        (SetSyntax, &["a,b", "a\\b", "{a}", "'a'"], &["a=b", "a{"]),
        (Special, &["a b", "a&b", "é", "*a", "a:"], &["https://u:p@h/a?b=c", "aB_c+/=="]),
    ];
    for (feature, with_feature, without_feature) in cases {
        assert!(with_feature.iter().all(|text| feature.is_in(text)), "{feature}");
        assert!(!without_feature.iter().any(|text| feature.is_in(text)), "{feature}");
    }
}
