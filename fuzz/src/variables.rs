//! The `${…}` expressions in an App's output.

use muster_manifests::substitute_text;

const VALUES: [(&str, &str); 3] = [("v", "a/b.é${w}"), ("w", "2"), ("empty", "")];

pub fn list_seeds() -> Vec<Vec<u8>> {
    let seeds = r"$v $${v} ${v}|${x:=a${w}b} ${empty:-d}|${v:1:${w}} ${v:0:-1} ${#v}|${v//\//-} ${v/#a/b}|${v##*[a-c]?} ${v%.*} ${v^^}";
    seeds.split('|').map(Into::into).collect()
}

/// Checks that substitution terminates, that escaped text is unchanged, and that adjoining text does not affect a result.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    assert_eq!(substitute_text(&text.replace('$', "$$"), &VALUES).as_deref(), Some(&*text));
    let Some(result) = substitute_text(&text, &VALUES) else { return false };
    assert_eq!(substitute_text(&format!("${{w}}{text} $$"), &VALUES), Some(format!("2{result} $")));
    true
}
