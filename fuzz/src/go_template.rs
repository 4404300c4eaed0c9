//! The Go templates of an ApplicationSet.

use muster_manifests::render_go_template;
use serde_json::json;

pub fn list_seeds() -> Vec<Vec<u8>> {
    let seeds = [
        r#"a {{- .name | trunc 3 | printf "%5s-%q" "é\x41" -}} b {{/* c */}} {{ 'a' }} {{ 0x1f }} {{ -1.5e3 }}"#,
        "{{ range $k, $v := .map }}{{ if eq $k `a` }}{{ continue }}{{ else if $v }}{{ $v }}{{ end }}{{ end }}",
        r#"{{ define "t" }}{{ with . }}{{ . }}{{ else }}x{{ end }}{{ end }}{{ template "t" (index .list 0) }}"#,
        r#"{{ $m := dict "a" (slice .list 1) }}{{ merge $m .map | toYaml | nindent 2 | fromYaml | toJson }}"#,
        r#"{{ regexReplaceAll "(e)+" .name "${1}" | substr 1 4 | kebabcase | slugify 3 }} {{ tpl "{{ . }}" 1 }}"#,
    ];
    seeds.map(Into::into).into()
}

/// Checks that rendering terminates, that quoted text is unchanged, and that an enclosing block does not affect a result.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let data = json!({"name": "Wéb_App", "text": text, "list": [1, "b", null], "map": {"a": {"b": true}, "c": 0.5}});
    let quoted = render_go_template("{{ .text | quote }}", &data).unwrap();
    assert_eq!(render_go_template(&format!("{{{{ {quoted} }}}}"), &data).as_deref(), Ok(&*text));
    let Ok(result) = render_go_template(&text, &data) else { return false };
    // A definition cannot be enclosed, and the block can exceed a limit.
    if let Ok(enclosed) = render_go_template(&format!("{{{{ if true }}}}{text}{{{{ end }}}}"), &data) {
        assert_eq!(enclosed, result);
    }
    true
}
