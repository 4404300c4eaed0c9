use serde_json::json;

use super::*;

/// Templates, each with the result that `helm template` gives for it.
const CASES: &[(&str, &str)] = &[
    (r#"a {{- " b " -}} c {{/* comment */}} d {{- /* comment */ -}} e {{-3}}"#, "a b c  de -3"),
    (
        r#"{{ .name }} {{ .nested.key }} {{ $.nested.key }} {{ (.nested).key }} {{ index . "a-b" }} {{ index .nested.list 1 }}"#,
        "Web_App value value value dash y",
    ),
    (
        "{{ .count }} {{ .large }} {{ .ratio }} {{ .enabled }} {{ .nested }} {{ 1e-7 }} {{ 123456.0 }} {{ 1e21 }}",
        "3 1.2345678e+07 0.5 true map[key:value list:[x y]] 1e-07 123456 1e+21",
    ),
    (
        r#"{{ 0x1f }} {{ 010 }} {{ 0b11 }} {{ 1_000 }} {{ -.5 }} {{ 'a' }} {{ '\n' }} {{ "\u00e9\x41\101\t}}" }} {{ `a\n"` }}"#,
        "31 8 3 1000 -0.5 97 10 éAA\t}} a\\n\"",
    ),
    (
        r#"{{ if .empty }}a{{ else if eq .name "x" "Web_App" }}b{{ else }}c{{ end }}{{ with .empty }}d{{ else with .nested }}{{ .key }}{{ end }}"#,
        "bvalue",
    ),
    (
        "{{ range $key, $value := .nested }}{{ $key }}={{ $value }};{{ end }}{{ range .absent }}a{{ else }}none{{ end }}",
        "key=value;list=[x y];none",
    ),
    (
        "{{ range $n := 9 }}{{ if eq $n 1 }}{{ continue }}{{ else if gt $n 3 }}{{ break }}{{ end }}{{ $n }}{{ end }}",
        "023",
    ),
    (
        "{{ $a := 1 }}{{ if true }}{{ $a := 2 }}{{ $a = 3 }}{{ end }}{{ $a }}{{ range until 3 }}{{ $a = add $a . }}{{ end }}{{ $a }}",
        "14",
    ),
    (
        r#"{{ define "t" }}[{{ . }}{{ $ }}]{{ end }}{{ template "t" 1 }}{{ block "u" .name }}{{ . }}{{ end }}{{ tpl "{{ template \"t\" .name }}" . }}"#,
        "[11]Web_App[Web_AppWeb_App]",
    ),
    (
        r#"{{ and 0 (fail "a") }} {{ or "" "b" (fail "c") }} {{ 1 | and 2 }} {{ not .empty }} {{ eq .absent "a" }} {{ ne 1 2 }} {{ le "a" "b" }} {{ lt .count 3.5 }}"#,
        "0 b 1 true false true true true",
    ),
    (
        r#"{{ print 1 2 "a" 3 nil }}{{ println 1 "a" }}{{ len .name }} {{ urlquery "a b/é" }}"#,
        "1 2a3 <nil>1 a\n7 a+b%2F%C3%A9",
    ),
    (
        r#"{{ printf "%s %q %v %d %03d %-4s| %5.2f %x %X %t %T %% %[1]s" "a" "b\n" .large 4 -5 "c" 1.239 255 "hi" true .count }}"#,
        r#"a "b\n" 1.2345678e+07 4 -05 c   |  1.24 ff 6869 true float64 % a"#,
    ),
    (
        r#"{{ printf "%d %s %s" .count .nested.list }} {{ printf "%s" "a" 1 }} {{ printf "%s %+d %e %.2s %c %q" nil 1 1234.5 "abc" 65 .nested.list }}"#,
        r#"%!d(float64=3) [x y] %!s(MISSING) a%!(EXTRA int=1) %!s(<nil>) +1 1.234500e+03 ab A ["x" "y"]"#,
    ),
    (
        r#"{{ .absent | default "d" }} {{ default 1 0 }} {{ default 1 .name }} {{ coalesce "" 0 "c" }} {{ ternary "a" "b" false }} {{ empty list }} {{ all 1 0 }} {{ any 1 0 }}"#,
        "d 1 Web_App c b true false true",
    ),
    (
        r#"{{ upper .name }} {{ lower .name }} {{ title "a b-c d_e" }} {{ untitle "Ab Cd" }} {{ trim " a " }} {{ trimAll "$-" "-$a$" }} {{ trimPrefix "a" "aab" }} {{ trimSuffix "b" "abb" }} {{ nospace "a b" }}"#,
        "WEB_APP web_app A B-C D_e ab cd a a ab ab ab",
    ),
    (
        r#"{{ trunc 3 .name }} {{ trunc -3 .name }} {{ trunc 99 .name }} {{ substr 1 3 .name }} {{ substr 2 -1 .name }} {{ abbrev 5 .name }} {{ initials "a bc" }} {{ repeat 2 "ab" }} {{ plural "a" "b" 2 }}"#,
        "Web App Web_App eb b_App We... ab abab b",
    ),
    (
        r#"{{ quote "a\"" 1 nil }} {{ squote .count }} {{ cat "a" 1 nil }} {{ "a\nb" | indent 2 }}{{ "c" | nindent 1 }} {{ replace "_" "-" .name }} {{ replace "" "." "ab" }}"#,
        "\"a\\\"\" \"1\" '3' a 1   a\n  b\n c Web-App .a.b.",
    ),
    (
        r#"{{ contains "b_" .name }} {{ hasPrefix "W" .name }} {{ hasSuffix "W" .name }} {{ (split "/" "a/b")._1 }} {{ splitList "/" "a//b" }} {{ splitList "" "ab" }} {{ splitn "/" 2 "a/b/c" }} {{ splitn "" 2 "abc" }}"#,
        "true true false b [a  b] [a b] map[_0:a _1:b/c] map[_0:a _1:bc]",
    ),
    (
        r#"{{ join "," (list 1 "a" nil) }} {{ join "," "a" }} {{ sortAlpha (list "b" 10 "a" 9) }} {{ toStrings (list 1 2) | toJson }} {{ toString .large }}"#,
        r#"1,a a [10 9 a b] ["1","2"] 1.2345678e+07"#,
    ),
    (
        r#"{{ range list "FirstName" "HTTPServer" "NoHTTPS" "GO PATH" "http2xx" "HTTP20xOK" "Duration2m3s" "Bld4Floor3rd" "a.B-c" "app1" }}{{ snakecase . }},{{ kebabcase . }} {{ end }}"#,
        "first_name,first-name http_server,http-server no_https,no-https go_path,go-path http_2xx,http-2xx http_20x_ok,http-20x-ok duration_2m3s,duration-2m3s bld4_floor_3rd,bld4-floor-3rd a.b_c,a.b-c app1,app1 ",
    ),
    (
        r#"{{ range list "http_server" "_camel_case" "_complex__case_" "some words" "GOLANG_IS_GREAT" "alreadyCamel" "my-app2" }}{{ camelcase . }} {{ end }}"#,
        "HttpServer _CamelCase _Complex_Case_ SomeWords GolangIsGreat AlreadyCamel MyApp2 ",
    ),
    (
        r#"{{ base "a/b/" }} {{ base "" }} {{ dir "a/b/c" }} {{ dir "a" }} {{ dir "/a" }} {{ ext "a.b/c.d.e" }} {{ clean "../a/./b/../../.." }} {{ clean "/../a//" }} {{ isAbs "/a" }}"#,
        "b . a/b . / .e ../.. /a true",
    ),
    (
        r#"{{ regexMatch "^W.*p$" .name }} {{ regexFind "[a-z]+" .name }} {{ regexFindAll "[a-z]" .name 3 }} {{ regexReplaceAll "(\\w+)_(?P<n>\\w+)" .name "${n}.${1}" }} {{ regexReplaceAllLiteral "_" .name "$1" }} {{ regexQuoteMeta "a.b-c" }}"#,
        r"true eb [e b p] App.Web Web$1App a\.b-c",
    ),
    (
        r#"{{ regexSplit "z+" "pizzaz" -1 | toJson }} {{ regexSplit "" "abc" -1 | toJson }} {{ regexSplit "," ",a,b" 2 | toJson }} {{ regexReplaceAll "x*" "axb" "-" }}"#,
        r#"["pi","a",""] ["a","b","c"] ["","a,b"] -a-b-"#,
    ),
    (
        "{{ $l := list 1 2 2 0 }}{{ first $l }} {{ last $l }} {{ rest $l }} {{ initial $l }} {{ reverse $l }} {{ append $l 5 }} {{ prepend $l 5 }} {{ concat $l $l }}",
        "1 0 [2 2 0] [1 2 2] [0 2 2 1] [1 2 2 0 5] [5 1 2 2 0] [1 2 2 0 1 2 2 0]",
    ),
    (
        "{{ $l := list 1 2 2 0 }}{{ uniq $l }} {{ compact $l }} {{ without $l 2 }} {{ has 2 $l }} {{ has 2 .absent }} {{ slice $l 1 3 }} {{ slice $l 3 }} {{ chunk 3 $l }} {{ untilStep 5 0 -2 }} {{ until -2 }}",
        "[1 2 0] [1 2 2] [1 0] true false [2 2] [0] [[1 2 2] [0]] [5 3 1] [0 -1]",
    ),
    (
        r#"{{ $m := dict "a" 1 "b" }}{{ $alias := $m }}{{ $_ := set $m "c" 2 }}{{ $_ := unset $m "a" }}{{ $alias }} {{ get $m "z" }}|{{ hasKey $m "b" }} {{ keys $m | sortAlpha }} {{ pick $m "c" "z" }} {{ omit $m "c" }} {{ pluck "c" $m $m }}"#,
        "map[b: c:2] |true [b c] map[c:2] map[b:] [2 2]",
    ),
    (
        r#"{{ dig "nested" "key" "d" . }} {{ dig "nested" "z" "d" . }} {{ deepEqual .nested (deepCopy .nested) }} {{ deepEqual (list 1) (list 2) }} {{ values (dict "a" 1) }}"#,
        "value d true false [1]",
    ),
    (
        r#"{{ merge (dict "a" 1 "b" "" "m" (dict "x" 1) "f" false) (dict "a" 2 "b" 2 "m" (dict "x" 2 "y" 2) "f" true "n" nil) | toJson }}"#,
        r#"{"a":1,"b":2,"f":true,"m":{"x":1,"y":2}}"#,
    ),
    (
        r#"{{ mergeOverwrite (dict "a" 1 "l" (list 1) "m" (dict "x" 1 "z" 1) "n" 1 "s" "a") (dict "a" 0 "l" list "m" (dict "x" 2) "n" nil "s" (dict "k" 1)) | toJson }}"#,
        r#"{"a":0,"l":[],"m":{"x":2,"z":1},"n":null,"s":{"k":1}}"#,
    ),
    (
        r#"{{ add 1 "2" .count }} {{ sub 1 2 }} {{ mul 2 3 }} {{ div 7 2 }} {{ mod 7 2 }} {{ add1 1 }} {{ max 1 5 }} {{ min 1 5 }} {{ int "010" }} {{ int "3.0" }} {{ int "x" }} {{ atoi "010" }} {{ float64 "1.5" }} {{ floor 1.5 }} {{ ceil 1.5 }} {{ round 1.256 2 }}"#,
        "6 -1 6 3 1 2 5 1 8 3 0 10 1.5 1 2 1.26",
    ),
    (
        r#"{{ semverCompare ">=1.29" "v1.30.2" }} {{ semverCompare ">=1.29" "1.30.2-gke.1" }} {{ semverCompare ">=1.29-0" "1.30.2-gke.1" }} {{ semverCompare "~1.2" "2" }}"#,
        "true false true false",
    ),
    (
        r#"{{ kindOf .count }} {{ kindIs "map" .nested }} {{ kindOf .absent }} {{ typeOf .nested.list }} {{ typeIs "string" .name }}"#,
        "float64 true invalid []interface {} true",
    ),
    (
        r#"{{ toJson .nested }} {{ toJson "<&>" }} {{ toRawJson "<&>" }} {{ toJson .large }} {{ toPrettyJson .nested }} {{ (fromJson "{\"a\":[1]}").a }}"#,
        "{\"key\":\"value\",\"list\":[\"x\",\"y\"]} \"\\u003c\\u0026\\u003e\" \"<&>\" 12345678 {\n  \"key\": \"value\",\n  \"list\": [\n    \"x\",\n    \"y\"\n  ]\n} [1]",
    ),
    (
        r#"{{ toYaml .nested }} {{ toYaml (list "true" "a: b" "1" .large "x\ny") }} {{ toYaml .absent }} {{ toYaml dict }} {{ (fromYaml "a: [on]").a }} {{ fromYamlArray "- 1" }}"#,
        "key: value\nlist:\n- x\n- \"y\" - \"true\"\n- 'a: b'\n- \"1\"\n- 12345678\n- |-\n  x\n  y null {} [true] [1]",
    ),
    (
        r#"{{ b64enc "ab" }} {{ b64dec "YWI=" }} {{ sha1sum "a" | trunc 8 }} {{ sha256sum "a" | trunc 8 }} {{ sha512sum "a" | trunc 8 }} {{ adler32sum "a" }}"#,
        "YWI= ab 86f7e437 ca978112 1f40fc92 6422626",
    ),
];

fn render_with_option(text: &str, missing_key: MissingKey) -> Result<String> {
    let data = json!({"name": "Web_App", "a-b": "dash", "count": 3, "large": 12345678, "ratio": 0.5, "enabled": true, "empty": "", "nested": {"key": "value", "list": ["x", "y"]}});
    let mut engine = Engine::default();
    engine.missing_key = missing_key;
    let Value::Map(data) = engine.import_json(&data)? else { unreachable!() };
    data.insert("null", Value::Nil);
    data.insert("labels", Map { is_string_map: true, ..Map::default() });
    engine.render(text, &data.into())
}

#[track_caller]
fn assert_error(text: &str, expected: &str) {
    let message = render_with_option(text, MissingKey::Invalid).expect_err(text).to_string();
    assert!(message.contains(expected), "{text:.200}: {message}");
}

#[test]
fn templates_render_as_in_go() {
    for (text, expected) in CASES {
        assert_eq!(render_with_option(text, MissingKey::Zero).expect(text), *expected, "{text}");
    }
}

#[test]
fn missing_keys_follow_the_option() {
    const NO_VALUE: Option<&str> = Some("<no value>");
    for (text, expected) in [
        ("{{ .absent }}", [NO_VALUE, NO_VALUE, None]),
        ("{{ .absent.key }}", [NO_VALUE, None, None]),
        ("{{ (.absent).key }}", [NO_VALUE, NO_VALUE, None]),
        ("{{ .null }}", [NO_VALUE; 3]),
        ("{{ .null.key }}", [None; 3]),
        (r#"{{ index . "absent" }}"#, [NO_VALUE; 3]),
        ("{{ .labels.absent }}", [NO_VALUE, Some(""), None]),
        (r#"{{ index .labels "absent" }}"#, [Some(""); 3]),
        (r#"{{ tpl "{{ .absent }}" . }}"#, [Some(""), Some(""), None]),
    ] {
        let results = [MissingKey::Invalid, MissingKey::Zero, MissingKey::Error]
            .map(|option| render_with_option(text, option).ok());
        assert_eq!(results.each_ref().map(Option::as_deref), expected, "{text}");
    }
}

#[test]
fn names_are_normalized_and_slugified() {
    let text = r#"{{ normalize "_Feature/A.b_" }} {{ $n := "Feat/My Long.Name" }}{{ slugify $n }} {{ slugify 10 $n }} {{ slugify 10 false $n }}"#;
    assert_eq!(
        render_with_option(text, MissingKey::Error).unwrap(),
        "feature-a.b feat-my-long-name feat-my feat-my-lo"
    );
}

#[test]
fn invalid_templates_are_explained() {
    for (text, expected) in [
        ("a\n{{ if true }}", "lacks its `{{ end }}`, in line 2"),
        ("{{ end }}", "unexpected `end`"),
        ("{{ if 1 }}{{ else }}{{ else }}{{ end }}", "unexpected `else`"),
        ("{{ .name", "lacks its `}}`"),
        ("{{ }}", "a command is empty"),
        ("{{ (1 }}", "lacks its `)`"),
        ("{{ \"a }}", "closing quote"),
        ("{{ 'ab' }}", "double quotes"),
        ("{{ .a-b }}", "read it with `index`"),
        ("{{ if 1 }}{{ $a := 1 }}{{ end }}{{ $a }}", "`$a` is not defined"),
        ("{{ break }}", "inside a `range`"),
        ("{{ name }}", "`name` is unknown"),
        ("{{ now }}", "not deterministic"),
        ("{{ randAlphaNum 5 }}", "not deterministic"),
        ("{{ upper }}", "got 0 arguments, but takes 1"),
        ("{{ upper .absent }}", "`upper`: argument 1 must be a string, but is missing"),
        ("{{ eq .count 3 }}", "float64 and int cannot be compared"),
        ("{{ index .nested.list 2 }}", "out of range"),
        ("{{ .name 1 }}", "only a function"),
        ("{{ div 1 0 }}", "division by zero"),
        ("{{ fail \"stop\" }}", "stop"),
    ] {
        assert_error(text, expected);
    }
}

#[test]
fn loops_recursion_and_output_are_limited() {
    // Most of the budget is spent first, so that each case ends quickly.
    let render_limited = |text: &str| {
        let mut engine = Engine::default();
        engine.charge(MAX_COST - 16 * MIB).unwrap();
        engine.render(text, &Value::Nil).expect_err(text)
    };
    for text in [
        "{{ range 9999999999 }}{{ end }}",
        "{{ until 999999999999 }}",
        r#"{{ define "t" }}{{ if lt . 50 }}{{ template "t" add1 . }}{{ template "t" add1 . }}{{ end }}{{ end }}{{ template "t" 0 }}"#,
        "{{ $l := list 1 }}{{ range 60 }}{{ $l = concat $l $l }}{{ end }}",
        "{{ $l := list }}{{ range 60 }}{{ $l = list $l $l }}{{ end }}{{ toJson $l }}",
        "{{ $l := list }}{{ range 9999999 }}{{ $l = list $l }}{{ end }}",
        r#"{{ $m := dict }}{{ range 9999999 }}{{ $next := dict }}{{ $_ := set $m "a" $next }}{{ $m = $next }}{{ end }}"#,
        r#"{{ regexFindAll "a*b|a" (repeat 4000 "a") -1 }}"#,
    ] {
        assert!(matches!(render_limited(text), Error::BudgetExceeded), "{text}");
    }
    for text in [
        r#"{{ repeat 999999999999 "a" }}"#,
        r#"{{ indent 999999999999 "a" }}"#,
        r#"{{ $s := repeat 9999 "a" }}{{ replace "a" $s $s }}"#,
        r#"{{ $s := "a" }}{{ range 60 }}{{ $s = print $s $s }}{{ end }}"#,
        r#"{{ range 9999 }}{{ repeat 9999 "a" }}{{ end }}"#,
    ] {
        assert_error(text, "more than 3 MiB");
    }
    assert_error(r#"{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}"#, "too deeply");
    for function in ["print", "toYaml", "deepCopy", "merge $m", "deepEqual $m", "printf \"%s\""] {
        assert_error(&(r#"{{ $m := dict }}{{ set $m "a" $m | "#.to_owned() + function + " }}"), "too deeply");
    }
    assert_error(r#"{{ tpl "{{ tpl . . }}" "{{ tpl . . }}" }}"#, "more than 3 levels");
    assert_error(&("{{ ".to_owned() + &"(".repeat(9999)), "more than 100 levels");
    assert_error(&("{{ if 0 }}".to_owned() + &"{{ else if 0 }}".repeat(9999)), "more than 100 levels");
}
