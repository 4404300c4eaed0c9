//! Diagnostics in the style of rustc.

use std::borrow::Cow;
use std::collections::HashMap;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Diagnostic, Diagnostics, Severity};

/// The most additional locations that are listed for a repeated warning.
const MAX_LOCATION_COUNT: usize = 3;
/// The most errors and distinct warnings that are printed.
const MAX_GROUP_COUNT: usize = 1000;

/// Escapes control characters, so that text from a repository is safe to print to a terminal.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

impl Diagnostics {
    /// Formats each error, and each distinct warning once with its count.
    pub fn render(&self, use_colour: bool) -> String {
        let mut groups: Vec<Vec<&Diagnostic>> = Vec::new();
        let mut by_message = HashMap::new();
        for diagnostic in self {
            let group_index = match diagnostic.severity {
                Severity::Error => groups.len(),
                Severity::Warning => {
                    *by_message.entry(&diagnostic.message[diagnostic.subject_length..]).or_insert(groups.len())
                }
            };
            if group_index == groups.len() {
                groups.push(Vec::new());
            }
            groups[group_index].push(diagnostic);
        }
        let renderer = if use_colour { Renderer::styled() } else { Renderer::plain() };
        let mut output = String::new();
        for group in groups.iter().take(MAX_GROUP_COUNT) {
            output += &renderer.render(&[build_report(group[0], &group[1..])]);
            output += "\n\n";
        }
        let omitted_count = groups.iter().skip(MAX_GROUP_COUNT).map(Vec::len).sum::<usize>();
        if omitted_count > 0 {
            output += &format!("{omitted_count} more are not shown; `muster check -o json` lists all\n\n");
        }
        output
    }
}

fn build_report<'a>(first: &'a Diagnostic, repeats: &[&Diagnostic]) -> Group<'a> {
    let level = if first.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let mut group = Group::with_title(level.primary_title(escape_controls(&first.message)));
    let path = escape_controls(&first.file);
    let line = first.line as usize;
    group = if first.excerpt.text.trim().is_empty() {
        group.element(annotate_snippets::Origin::path(path).line(line))
    } else {
        let mark = AnnotationKind::Primary.span(first.excerpt.highlight.clone());
        group.element(Snippet::source(&first.excerpt.text).line_start(line).path(path).annotation(mark))
    };
    if let Some(help) = &first.help {
        group = group.element(Level::HELP.message(escape_controls(help)));
    }
    if !repeats.is_empty() {
        let locations: Vec<_> = repeats
            .iter()
            .take(MAX_LOCATION_COUNT)
            .map(|other| format!("{}:{}", escape_controls(&other.file), other.line))
            .collect();
        let ellipsis = if repeats.len() > MAX_LOCATION_COUNT { ", ..." } else { "" };
        group = group.element(Level::NOTE.message(format!(
            "{} times in all; also at {}{ellipsis}",
            repeats.len() + 1,
            locations.join(", ")
        )));
    }
    group
}
