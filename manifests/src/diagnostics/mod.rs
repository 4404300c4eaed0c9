//! Errors and warnings. They are collected with JSON Pointers, and resolved to lines only when they are read.

mod excerpt;
pub mod location;
mod render;
mod resolve;
pub mod trace;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use muster_object::ObjectKey;
use serde::Serialize;

use crate::diagnostics::location::{SourceLocation, SourceText};
use excerpt::Excerpt;
pub use render::escape_controls;

/// Whether a diagnostic rejects the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The files are rejected.
    Error,
    /// The files are accepted, except by `check --strict`.
    Warning,
}

/// A diagnostic that has not been located yet.
#[derive(Clone)]
pub(crate) struct PendingDiagnostic {
    severity: Severity,
    location: SourceLocation,
    /// The object concerned. It is separate from `message`, so that one message about many objects is printed once.
    subject: Option<String>,
    message: String,
    help: Option<String>,
    /// The Apps whose output caused it.
    apps: Vec<Arc<str>>,
    /// The key and the document of the App in whose output it may be located.
    app: Option<(ObjectKey, SourceLocation)>,
    /// The files that it involves besides the one that it is located in.
    other_files: Vec<Arc<str>>,
    /// The warning says that an API server will reject the object.
    predicts_rejection: bool,
    /// The error ends once its App has fallen back, even to an equal output.
    pub forces_fallback: bool,
}

impl PendingDiagnostic {
    /// Makes this warning an error in `check`. The hub still publishes the commit, so that only the object fails.
    pub fn predict_rejection(&mut self) -> &mut Self {
        self.predicts_rejection = true;
        self
    }

    /// Records that the document at `location` is a cause too.
    pub fn involve_document(&mut self, location: &SourceLocation) -> &mut Self {
        self.other_files.push(location.path().clone());
        self
    }

    /// The paths of all files that the diagnostic involves, its own included.
    pub fn list_files(&self) -> impl Iterator<Item = &str> {
        self.other_files.iter().chain([self.location.path()]).map(|path| &**path)
    }

    /// The text of the file in which the diagnostic is located.
    pub fn get_source(&self) -> &Arc<SourceText> {
        &self.location.document.source
    }

    /// Records the Apps whose output causes the diagnostic, so that they can fall back to their last good builds.
    pub fn attribute_to_apps<'a>(&mut self, apps: impl IntoIterator<Item = &'a Arc<str>>) -> &mut Self {
        self.apps.extend(apps.into_iter().cloned());
        self
    }

    /// Attributes the error to `app`, whose fallback ends it even if the last good output has the same cause.
    pub fn force_fallback(&mut self, app: &Arc<str>) -> &mut Self {
        self.forces_fallback = true;
        self.attribute_to_apps([app])
    }

    /// Sets the help line.
    pub fn help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    /// Sets the help line, if there is one.
    pub fn help_if_some(&mut self, help: Option<&str>) -> &mut Self {
        self.help = help.map(String::from);
        self
    }

    /// Adds a "did you mean" help text if one of `candidates` is similar to `input`.
    pub fn suggest<'a>(&mut self, input: &str, candidates: impl IntoIterator<Item = &'a str>) -> &mut Self {
        if let Some(candidate) = find_nearest(input, candidates) {
            self.help(format!("did you mean `{candidate}`?"));
        }
        self
    }
}

/// The candidate of which `input` is most likely a misspelling.
pub fn find_nearest<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lowercase_input = input.to_lowercase();
    let max_distance = if input.len() <= 5 { 1 } else { 2 };
    let similar = candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(input.len()) <= max_distance && *candidate != input);
    let scored =
        similar.map(|candidate| (strsim::osa_distance(&lowercase_input, &candidate.to_lowercase()), candidate));
    scored.filter(|(distance, _)| *distance <= max_distance).min().map(|(_, candidate)| candidate)
}

/// A list of diagnostics that have not been located yet.
#[derive(Clone, Default)]
pub(crate) struct PendingDiagnostics(Vec<Arc<PendingDiagnostic>>);

impl FromIterator<Arc<PendingDiagnostic>> for PendingDiagnostics {
    fn from_iter<I: IntoIterator<Item = Arc<PendingDiagnostic>>>(problems: I) -> Self {
        Self(problems.into_iter().collect())
    }
}

impl PendingDiagnostics {
    /// Appends an existing diagnostic without copying it.
    pub fn push(&mut self, problem: Arc<PendingDiagnostic>) {
        self.0.push(problem);
    }

    /// Appends a diagnostic, and returns it so that the caller can add details.
    pub fn add(
        &mut self,
        severity: Severity,
        location: SourceLocation,
        message: impl Into<String>,
    ) -> &mut PendingDiagnostic {
        self.0.push(Arc::new(PendingDiagnostic {
            severity,
            location,
            subject: None,
            predicts_rejection: false,
            forces_fallback: false,
            message: message.into(),
            help: None,
            apps: Vec::new(),
            app: None,
            other_files: Vec::new(),
        }));
        Arc::make_mut(self.0.last_mut().expect("just pushed"))
    }

    /// Appends an error at `location`.
    pub fn error(&mut self, location: SourceLocation, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.add(Severity::Error, location, message)
    }

    /// Appends a warning at `location`.
    pub fn warn(&mut self, location: SourceLocation, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.add(Severity::Warning, location, message)
    }

    /// Appends all diagnostics of `other` without copying them.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// Sets the subject of every problem that has none.
    pub fn with_subject(mut self, subject: impl fmt::Display) -> Self {
        for problem in &mut self.0 {
            Arc::make_mut(problem).subject.get_or_insert_with(|| subject.to_string());
        }
        self
    }

    /// Records that the document at `location` is a cause of every problem so far.
    pub fn involve_document(mut self, location: &SourceLocation) -> Self {
        for problem in &mut self.0 {
            Arc::make_mut(problem).involve_document(location);
        }
        self
    }

    /// The diagnostics whose severity is error.
    pub fn list_errors(&self) -> impl Iterator<Item = &Arc<PendingDiagnostic>> {
        self.0.iter().filter(|problem| problem.severity == Severity::Error)
    }

    /// Returns the errors that are about some App's output, and the other errors.
    pub fn split_app_errors(&self) -> (Self, Self) {
        let (app_errors, other_errors) = self.list_errors().cloned().partition(|error| !error.apps.is_empty());
        (Self(app_errors), Self(other_errors))
    }

    /// Attributes every problem to `apps`.
    pub fn with_apps<'a>(mut self, apps: impl IntoIterator<Item = &'a Arc<str>> + Clone) -> Self {
        for problem in &mut self.0 {
            Arc::make_mut(problem).attribute_to_apps(apps.clone());
        }
        self
    }

    /// Records that every problem in a program's output is in that of the App `key`, whose document is at `location`.
    pub fn with_app_document(mut self, key: &ObjectKey, location: &SourceLocation) -> Self {
        for problem in self.0.iter_mut().filter(|problem| problem.get_source().is_program_output()) {
            Arc::make_mut(problem).app.get_or_insert_with(|| (key.clone(), location.clone()));
        }
        self
    }

    /// Groups the errors by App. Returns `None` if some error is attributed to no App.
    pub fn group_errors_by_app(&self) -> Option<BTreeMap<&Arc<str>, Self>> {
        let mut by_app: BTreeMap<_, Self> = BTreeMap::new();
        for problem in self.list_errors() {
            if problem.apps.is_empty() {
                return None;
            }
            for app in &problem.apps {
                by_app.entry(app).or_default().0.push(problem.clone());
            }
        }
        Some(by_app)
    }

    /// Whether any diagnostic is an error.
    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|problem| problem.severity == Severity::Error)
    }

    /// Whether there is no error and no warning.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether both have the same messages at the same locations, in the same order.
    pub fn has_same_entries(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Arc<PendingDiagnostic>, &Arc<PendingDiagnostic>)| {
            (a.severity, &a.message, &a.help) == (b.severity, &b.message, &b.help) && a.location.is_same(&b.location)
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_same)
    }

    /// Keeps the diagnostics whose location satisfies `predicate`.
    pub fn filter_by_location(mut self, predicate: impl Fn(&SourceLocation) -> bool) -> Self {
        self.0.retain(|problem| predicate(&problem.location));
        self
    }

    /// Drops the warnings.
    pub fn into_errors(mut self) -> Self {
        self.0.retain(|problem| problem.severity == Severity::Error);
        self
    }

    /// Upgrades each warning that [predicts a rejection](PendingDiagnostic::predict_rejection) to an error.
    pub fn upgrade_rejections(&mut self) {
        for problem in self.0.iter_mut().filter(|problem| problem.predicts_rejection) {
            Arc::make_mut(problem).severity = Severity::Error;
        }
    }

    /// Downgrades every error to a warning.
    pub fn into_warnings(mut self) -> Self {
        for problem in &mut self.0 {
            Arc::make_mut(problem).severity = Severity::Warning;
        }
        self
    }
}

/// An error or a warning at a line of a file.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    /// Relative to the root of the source tree.
    pub file: Arc<str>,
    /// 1-based.
    pub line: u32,
    /// Whether it rejects the files.
    pub severity: Severity,
    /// Starts with the object concerned, if any. Never contains a Secret's value.
    pub message: String,
    /// A suggested fix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// For an error: the namespace that its document declares, if the document parses.
    #[serde(skip)]
    pub(crate) namespace: Option<String>,
    /// The offset in `message` of the text after the subject.
    #[serde(skip)]
    subject_length: usize,
    #[serde(skip)]
    excerpt: Excerpt,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", escape_controls(&self.file), self.line, escape_controls(&self.message))
    }
}

/// Diagnostics without duplicates: errors first, then sorted by file and line.
#[derive(Clone, Default)]
pub struct Diagnostics {
    pending: Arc<PendingDiagnostics>,
    located: Arc<OnceLock<Vec<Diagnostic>>>,
}

impl From<PendingDiagnostics> for Diagnostics {
    fn from(problems: PendingDiagnostics) -> Self {
        Self { pending: Arc::new(problems), located: Arc::default() }
    }
}

impl Diagnostics {
    /// One error about the whole file at `path`.
    pub fn from_file_error(path: &str, message: String, help: String) -> Self {
        let mut problems = PendingDiagnostics::default();
        problems.error(SourceLocation::from_file(path), message).help(help);
        problems.into()
    }

    pub(crate) fn get_pending(&self) -> &PendingDiagnostics {
        &self.pending
    }

    /// Locates the diagnostics on first use.
    pub fn iter(&self) -> std::slice::Iter<'_, Diagnostic> {
        self.located.get_or_init(|| resolve::locate_diagnostics(&self.pending.0)).iter()
    }

    /// The number of errors and warnings.
    pub fn len(&self) -> usize {
        self.iter().len()
    }

    /// Whether there is no error and no warning. Does not locate any.
    pub fn is_empty(&self) -> bool {
        self.pending.0.is_empty()
    }

    /// The number of diagnostics with `severity`.
    pub fn count(&self, severity: Severity) -> usize {
        self.iter().filter(|diagnostic| diagnostic.severity == severity).count()
    }

    /// The errors, without the warnings.
    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.iter().filter(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

impl<'a> IntoIterator for &'a Diagnostics {
    type Item = &'a Diagnostic;
    type IntoIter = std::slice::Iter<'a, Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// Formats one diagnostic per line.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostics {}
