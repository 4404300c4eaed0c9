//! Version ranges, compared with the library that Helm and Flux use, which `semverCompare` calls.

use muster_manifests::VersionRange;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use serde_json::json;

use super::{PROGRAMS, Repo};

const SUFFIX: &str = r"(|||-0|-rc\.2|-rc\.10)(|||\+b)";

#[test]
fn random_ranges_match_the_versions_that_they_match_in_helm() {
    let mut runner = TestRunner::deterministic();
    let mut generate_texts = |pattern: String, count: usize| {
        let strategy = prop::collection::vec(prop::string::string_regex(&pattern).unwrap(), count);
        strategy.new_tree(&mut runner).unwrap().current()
    };
    let versions = generate_texts(format!(r"v?(0|1|2|10)(\.(0|1|02)){{1,2}}{SUFFIX}"), 50);
    let bound = format!(r"v?(0|1|2|10|\*)(\.(0|1|02|x)){{0,2}}{SUFFIX}");
    let comparison = format!(r"(|=|!=|>|>=|<|<=|~|~>|\^) ?{bound}");
    let alternative = format!("({comparison}|{comparison}|{bound} - {bound})(|( |,|, ){comparison})");
    let ranges = generate_texts(format!(r"{alternative}(| \|\| {alternative})"), 500);
    let template = "rows:\n{{ range $range := .Values.ranges }}- [{{ range $.Values.versions }}\
                    {{ semverCompare $range . }},{{ end }}]\n{{ end }}";
    let repo = Repo::from_files(&[
        ("chart/Chart.yaml", "{apiVersion: v2, name: ranges, version: 1.0.0}"),
        ("chart/values.yaml", &json!({"ranges": ranges, "versions": versions}).to_string()),
        ("chart/templates/rows.yaml", template),
    ]);
    let output = repo.run_program(&PROGRAMS.helm, "template chart");
    for (index, text) in ranges.iter().enumerate() {
        let range = VersionRange::parse(text).unwrap();
        let actual: Vec<_> = versions.iter().map(|version| range.find_highest([&**version]).is_some()).collect();
        assert_eq!(json!(actual), output[0]["rows"][index], "`{text}` with {versions:?}");
    }
}
