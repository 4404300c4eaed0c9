//! Resolves pending diagnostics to lines and excerpts in the user's files.

use std::sync::Arc;

use super::{
    Diagnostic, PendingDiagnostic, Severity,
    excerpt::{self, Excerpt},
    location::{Locator, SourceLocation},
    trace::Tracer,
};

/// A diagnostic with what is known from its own document, which may be in a build's output.
struct TracedDiagnostic<'a> {
    problem: &'a PendingDiagnostic,
    location: SourceLocation,
    is_sensitive: bool,
    namespace: Option<String>,
}

fn read_declared_namespace(document_text: &str) -> Option<String> {
    let document = crate::yaml::parse_first_object(document_text).ok()?;
    let app_namespace = if document["kind"] == "App" { document["spec"]["namespace"].as_str() } else { None };
    app_namespace.or(document["metadata"]["namespace"].as_str()).map(String::from)
}

/// Identifies the chunk of `location`. Outputs with different content can have the same path.
fn get_chunk_key(location: &SourceLocation) -> (usize, usize) {
    (location.document.source.get_content_address(), location.document.chunk.start)
}

fn trace_diagnostics(problems: &[Arc<PendingDiagnostic>]) -> Vec<TracedDiagnostic<'_>> {
    let mut in_file_order: Vec<_> = problems.iter().collect();
    in_file_order.sort_by_key(|problem| get_chunk_key(&problem.location));
    let mut locator = Locator::default();
    let mut tracer = Tracer::default();
    let mut traced = Vec::with_capacity(problems.len());
    for same_chunk in in_file_order.chunk_by(|a, b| get_chunk_key(&a.location) == get_chunk_key(&b.location)) {
        let text = locator.read_chunk_text(&same_chunk[0].location);
        let is_sensitive = excerpt::may_contain_secrets(text);
        let mut declared_namespace = None;
        for &problem in same_chunk {
            let mut namespace = None;
            if problem.severity == Severity::Error && problem.location.pointer().is_some() {
                namespace = declared_namespace.get_or_insert_with(|| read_declared_namespace(text)).clone();
            }
            let location = tracer.trace_location(&problem.location, problem.app.as_ref().map(|(_, location)| location));
            traced.push(TracedDiagnostic { problem, location, is_sensitive, namespace });
        }
    }
    traced
}

impl TracedDiagnostic<'_> {
    /// The start of the message. A line of a program's output does not show which child App has it, so that is named.
    fn format_prefix(&self, locator: &mut Locator) -> String {
        let is_in_output = self.location.document.source.is_program_output();
        let child = self.problem.app.as_ref().filter(|(key, _)| is_in_output && !key.is("muster.dev", "App"));
        let child = child.map(|(key, location)| (key.to_string(), locator.find_origin(location)));
        match (&self.problem.subject, child) {
            (Some(subject), Some((name, origin))) if *subject != name => format!("{subject} of {name} ({origin}): "),
            (_, Some((name, origin))) => format!("{name} ({origin}): "),
            (Some(subject), None) => format!("{subject}: "),
            (None, None) => String::new(),
        }
    }
}

/// Returns `problems` without duplicates: errors first, then sorted by file and line.
pub(super) fn locate_diagnostics(problems: &[Arc<PendingDiagnostic>]) -> Vec<Diagnostic> {
    let mut traced = trace_diagnostics(problems);
    traced.sort_by_key(|diagnostic| get_chunk_key(&diagnostic.location));
    let mut locator = Locator::default();
    let mut app_locator = Locator::default();
    let mut located = Vec::with_capacity(problems.len());
    for same_chunk in traced.chunk_by(|a, b| get_chunk_key(&a.location) == get_chunk_key(&b.location)) {
        let is_chunk_sensitive = excerpt::may_contain_secrets(locator.read_chunk_text(&same_chunk[0].location));
        for diagnostic in same_chunk {
            let TracedDiagnostic { problem, location, is_sensitive, namespace } = diagnostic;
            let position = locator.find_position(location);
            let prefix = diagnostic.format_prefix(&mut app_locator);
            located.push(Diagnostic {
                namespace: namespace.clone(),
                file: location.path().clone(),
                line: position.line,
                severity: problem.severity,
                message: format!("{prefix}{}", problem.message),
                help: problem.help.clone(),
                subject_length: prefix.len(),
                // Only the pointer in the output says whether the field is among a Secret's data.
                excerpt: Excerpt::new(
                    locator.get_excerpt(position, location.document.chunk),
                    problem.location.pointer(),
                    *is_sensitive || is_chunk_sensitive,
                ),
            });
        }
    }
    fn get_sort_key(diagnostic: &Diagnostic) -> (Severity, &str, u32, usize, &str) {
        (
            diagnostic.severity,
            &diagnostic.file,
            diagnostic.line,
            diagnostic.excerpt.highlight.start,
            &diagnostic.message,
        )
    }
    located.sort_by(|a, b| get_sort_key(a).cmp(&get_sort_key(b)));
    located.dedup_by(|a, b| get_sort_key(a) == get_sort_key(b));
    located
}
