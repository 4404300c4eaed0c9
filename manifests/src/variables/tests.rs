use proptest::prelude::*;

use super::*;

const VALUES: [(&str, &str); 5] = [("v", "a/b.c/b.d"), ("w", "Wö"), ("empty", ""), ("two", "2"), ("slash", "/")];

#[test]
fn every_operator_gives_the_result_of_flux() {
    for (text, expected) in [
        ("$v ${v} $${v} $$${two} $$ $", "$v a/b.c/b.d ${v} $2 $ $"),
        ("${unset:=d} ${unset:-d} ${unset=d} ${empty=d} ${two:=d} ${unset:=}", "d d d d 2 "),
        ("${unset:+d} ${two:+d} ${unset:?d}", "d 2 d"),
        ("${unset:=x${two}y${unset:-$$}}", "x2y$$"),
        ("${#v} ${#w}", "9 3"),
        ("${v^} ${w^^} ${w,} ${w,,} ${w,^}", "A/b.c/b.d WÖ wö wö Wö"),
        ("${v:2} ${v:2:3} ${v:${two}:-2} ${v:20} ${v:x} ${v: -1}", "b.c/b.d b.c b.c/b  a/b.c/b.d a/b.c/b.d"),
        ("${v/b/X} ${v//b/X} ${v//b/} ${v/#a/X} ${v/%d/X}", "a/X.c/b.d a/X.c/X.d a/.c/.d X/b.c/b.d a/b.c/b.X"),
        (r"${v//\//-} ${v//${slash}/$$} ${v/#a/} ${v/*/X}", "a-b.c-b.d a$b.c$b.d a/b.c/b.d a/b.c/b.d"),
        ("${v#*/} ${v##*/} ${v%.*} ${v%%.*} ${v#[a-c]?} ${v#[^a]}", "b.c/b.d b.d a/b.c/b a/b b.c/b.d a/b.c/b.d"),
        ("${v#[} ${v%[d]} ${v#*}", "a/b.c/b.d a/b.c/b.d /b.c/b.d"),
    ] {
        assert_eq!(substitute_text(text, &VALUES).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn invalid_expressions_and_unset_variables_are_errors() {
    let nested = "${a:=".repeat(10_000) + &"}".repeat(10_000);
    let exponential = "${v//b/".repeat(31) + "b" + &"}".repeat(31);
    for text in [
        "${unset}",
        "${unset^^}",
        "${#unset}",
        "${two:=${unset}}",
        "${",
        "${}",
        "${v",
        "${v-d}",
        "${v.x}",
        "${v:}",
        "${v#}",
        "${v/a}",
        "${v/a/b${two}}",
        "${v^^^}",
        "${w:0:2}",
        &nested,
        &exponential,
    ] {
        assert_eq!(substitute_text(text, &VALUES), None, "{text:.40}");
    }
}

fn substitute_value(mut object: Value, text: &str, may_inject: bool) -> Result<Value, String> {
    let variables = Variables::from([("v".into(), Variable { text: text.into(), may_inject })]);
    let result = substitute_object(&mut object, &variables);
    result.map(|()| object).map_err(|errors| format!("{}: {}", errors[0].0, errors[0].1))
}

#[test]
fn a_result_has_the_type_that_yaml_gives_it() {
    for (field, text, expected) in [
        (json!("${v}"), "3", json!(3)),
        (json!("${v}"), "yes", json!(true)),
        (json!("${v}"), "", json!(null)),
        (json!("${v}"), "\"3\"", json!("3")),
        (json!("${v}"), "[a, b]", json!(["a", "b"])),
        (json!(["${v}"]), "a: b", json!([{"a": "b"}])),
        (json!("x${v}"), "3", json!("x3")),
        (json!("*.${v}"), "a: b", json!("*.a: b")),
        (json!("a: ${v}\nb: $${v}\n"), "'", json!("a: '\nb: ${v}\n")),
        (json!({"${v}": "$$"}), "3", json!({"3": "$"})),
    ] {
        assert_eq!(substitute_value(json!({"a": field}), text, false), Ok(json!({"a": expected})), "{text}");
    }
    let error = substitute_value(json!({"a/b": ["x", {"c": "${v}"}]}), "a: b", false).unwrap_err();
    assert_eq!(error, "/a~1b/1/c: this field is not valid YAML once `${v}` is substituted");
    assert!(substitute_value(json!({"a": "${v}"}), "1\rb: 2", false).is_err());
    assert!(substitute_value(json!({"${v}": 1, "a": 2}), "a", false).unwrap_err().contains("two keys"));
}

proptest! {
    #![proptest_config(crate::create_proptest_config(2000))]

    #[test]
    fn a_cluster_value_is_text_or_an_error(text in r#"[a1 :#,'"&*!|>\[\]{}\r\t-]{0,6}"#, index in 0..5usize) {
        let template = ["${v}", "x ${v}", "*${v}", "${v}-x", "x\n${v}\n"][index];
        let expected = template.replace("${v}", &text);
        for (object, pointer) in [(json!({"a": template}), "/a"), (json!({"a": [template]}), "/a/0")] {
            let Ok(result) = substitute_value(object, &text, !is_inert(&text)) else { continue };
            match result.pointer(pointer).unwrap() {
                Value::String(string) => prop_assert!(expected.contains(string) && expected.len() <= string.len() + 2),
                Value::Number(_) => prop_assert!(expected.parse::<i64>().is_ok()),
                other => prop_assert!(other.is_null() && expected.is_empty(), "{other}"),
            }
        }
    }
}
