//! Parses a file into documents, and passes each to the [`Dialect`] that lowers it into the model.

pub(crate) mod built_in;
mod dialect;
pub(crate) mod interpreter;
pub(crate) mod lowering;
pub(crate) mod object;
mod output;
pub(crate) mod reader;
pub(crate) mod schema;
mod template;
pub(crate) mod tool_files;
pub(crate) mod validate;

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use muster_object::kinds::parse_group;
use rayon::prelude::*;
use serde_json::Value;

use crate::{
    BuildTool, Fleet,
    cluster::set::ClusterNames,
    diagnostics::{
        PendingDiagnostics,
        location::{Document, SourceLocation, SourceText},
    },
    json, limits,
    model::{DeclaredItem, KindDeclaration, KindRegistry, Object, app::App},
    sops,
    variables::{Variables, has_expression},
    yaml::{self, Budget, Chunk, ParsedDocument},
};
pub(crate) use dialect::{Dialect, Dialects, Kind, LowerFn};
pub(crate) use output::OutputContext;
use reader::DocumentReader;
pub(crate) use template::Template;

/// Cluster names that a document uses, to be checked against the fleet.
pub(crate) struct ClusterReferences {
    /// The list or map that contains the names.
    location: SourceLocation,
    /// The prefix of the pointer segment that locates a name in that list or map.
    segment_prefix: &'static str,
    names: ClusterNames,
}

/// The per-file state for parsing documents.
struct FileContext<'a> {
    kind_registry: &'a KindRegistry,
    /// The file's text, unless its documents have been substituted.
    text: Option<&'a str>,
    /// False if no document can use a variable.
    has_expression: bool,
    /// Lazily computes the file's values in order. `None` if the file does not mention SOPS.
    sops: Option<&'a (dyn Fn() -> Result<Value, sops::TooManySecrets> + Sync)>,
}

/// What one file contributes to the model. It is cached until the file or a kind that it looked up changes.
pub(crate) struct ParsedFile {
    pub source: Arc<SourceText>,
    dialects: Dialects,
    output_context: Option<OutputContext>,
    /// The Apps among `items`.
    pub apps: Vec<Arc<App>>,
    pub items: Vec<DeclaredItem>,
    /// The documents that an interpreter reads. They are not among `items`.
    pub interpreted_documents: Vec<Arc<Object>>,
    /// The documents that use the App's variables. They contribute to no other field.
    pub templates: Vec<Arc<Template>>,
    /// Present if the file stands for one template with these values.
    substitution: Option<(Arc<Template>, Arc<Variables>)>,
    pub kind_declarations: Vec<KindDeclaration>,
    pub problems: PendingDiagnostics,
    /// The kinds that were looked up in the kind registry.
    pub used_kinds: BTreeSet<String>,
    cluster_references: Vec<ClusterReferences>,
    pub document_count: usize,
    /// The number of bytes that anchors and aliases copied.
    pub alias_bytes: usize,
}

impl ParsedFile {
    fn empty(source: &Arc<SourceText>) -> Self {
        Self {
            source: source.clone(),
            dialects: Dialects::default(),
            output_context: None,
            apps: Vec::new(),
            items: Vec::new(),
            interpreted_documents: Vec::new(),
            templates: Vec::new(),
            substitution: None,
            kind_declarations: Vec::new(),
            problems: PendingDiagnostics::default(),
            used_kinds: BTreeSet::new(),
            cluster_references: Vec::new(),
            document_count: 0,
            alias_bytes: 0,
        }
    }

    /// A file that declares nothing and has one error.
    pub fn from_error(location: SourceLocation, message: String) -> Self {
        let mut file = Self::empty(&location.document.source);
        file.problems.error(location, message);
        file
    }

    /// Decodes and parses a file. `output_context` is present if the file is part of an App's output.
    pub fn from_bytes(
        dialects: Dialects,
        path: &Arc<str>,
        bytes: Vec<u8>,
        output_context: Option<&OutputContext>,
        registry: &KindRegistry,
        budget: &Budget,
    ) -> Self {
        if output_context.is_none_or(|context| context.tool == BuildTool::Plain)
            && tool_files::is_tool_file(path, &bytes)
        {
            return Self::empty(&SourceText::new(path.clone(), ""));
        }
        let decoded = yaml::decode(&bytes);
        drop(bytes);
        match decoded {
            Ok(text) if text.starts_with(crate::LFS_POINTER_PREFIX) => Self::from_error(
                SourceLocation::from_file(path),
                "this is a Git LFS pointer; commit the file itself, or name it in .musterignore".to_owned(),
            ),
            Ok(text) => Self::from_text(
                dialects,
                &SourceText::new(path.clone(), &text),
                &text,
                output_context,
                registry,
                budget,
            ),
            Err(error) => Self::from_error(
                Document::locate_line(&SourceText::new(path.clone(), ""), Chunk::default(), error.line),
                error.message,
            ),
        }
    }

    /// Runs `parse` with its own budget, so that the file's size does not count against the repository's limits.
    pub fn parse_with_own_budget(parse: impl FnOnce(&Budget) -> Self) -> Self {
        let budget = Budget::default();
        let file = parse(&budget);
        if budget.is_exceeded() {
            Self::from_error(SourceLocation::from_file(&file.source.path), describe_exceeded_budget(&budget))
        } else {
            file
        }
    }

    /// Parses the same text with another kind `registry`.
    pub fn reparse(self: &Arc<Self>, registry: &KindRegistry) -> Arc<Self> {
        if self.used_kinds.is_empty() {
            return self.clone();
        }
        if let Some(instance) = self.reparse_instance(registry) {
            return Arc::new(instance);
        }
        let text = self.source.decompress_text();
        Arc::new(Self::parse_with_own_budget(|budget| {
            Self::from_text(self.dialects, &self.source, &text, self.output_context.as_ref(), registry, budget)
        }))
    }

    /// The problems in documents of a dialect, which are read even if an App owns the file. Those documents are found
    /// in the raw text, so that a Guardrail with a syntax error is reported and not silently dropped.
    pub fn list_policy_problems(&self) -> PendingDiagnostics {
        let is_policy = |line: &str| {
            line.split("apiVersion").nth(1).is_some_and(|rest| {
                let group = rest.split_once('/').unwrap_or_default().0;
                self.dialects.iter().any(|dialect| group.ends_with(dialect.get_api_domain()))
            })
        };
        let text = LazyCell::new(|| self.source.decompress_text());
        self.problems
            .clone()
            .filter_by_location(|location| location.document.chunk.get_text(&text).lines().any(is_policy))
    }

    fn from_text(
        dialects: Dialects,
        source: &Arc<SourceText>,
        text: &str,
        output_context: Option<&OutputContext>,
        registry: &KindRegistry,
        budget: &Budget,
    ) -> Self {
        let chunks: Vec<_> = yaml::split_chunks(text).take(limits::MAX_DOCUMENTS + 1).collect();
        let chunk_count = chunks.len();
        budget.add_documents(chunk_count);
        let values = OnceLock::new();
        let values = || values.get_or_init(|| sops::list_mac_values(text, chunk_count)).clone();
        let context = FileContext {
            kind_registry: registry,
            text: Some(text),
            // An escape sequence can spell a dollar sign.
            has_expression: has_expression(text) || text.contains('\\'),
            sops: sops::may_contain_ciphertext(text).then_some(&values),
        };
        let empty = || Self { dialects, output_context: output_context.cloned(), ..Self::empty(source) };
        let parse_chunk = |mut file: Self, chunk: Chunk| {
            if budget.is_exceeded() {
                return file;
            }
            match yaml::parse_chunk(text, chunk, budget, &mut file.alias_bytes) {
                Ok(documents) => {
                    for parsed in documents {
                        file.read_document(chunk, parsed, &context);
                    }
                }
                Err(error) => {
                    let problem = file.problems.error(Document::locate_line(source, chunk, error.line), error.message);
                    if let Some(cause) = yaml::guess_error_cause(chunk.get_text(text)) {
                        problem.help(cause);
                    }
                }
            }
            file
        };
        let parts = chunks.into_par_iter().with_min_len(64).fold(empty, parse_chunk);
        let mut file = parts.reduce_with(Self::append).unwrap_or_else(empty);
        // Each item of a List counts as a document.
        budget.add_documents(file.document_count.saturating_sub(chunk_count));
        file.document_count = file.document_count.max(chunk_count);
        file.items.shrink_to_fit();
        file
    }

    fn append(mut self, later: Self) -> Self {
        self.items.extend(later.items);
        self.apps.extend(later.apps);
        self.interpreted_documents.extend(later.interpreted_documents);
        self.templates.extend(later.templates);
        self.kind_declarations.extend(later.kind_declarations);
        self.problems.extend(&later.problems);
        self.used_kinds.extend(later.used_kinds);
        self.cluster_references.extend(later.cluster_references);
        self.document_count += later.document_count;
        self.alias_bytes += later.alias_bytes;
        self
    }

    fn read_document(&mut self, chunk: Chunk, mut parsed: ParsedDocument, context: &FileContext) {
        let source = self.source.clone();
        let locate = |root, line| SourceLocation::new(Document { source: source.clone(), chunk, root, line });
        let root = format!("/{}", parsed.index);
        for &line in &parsed.duplicate_key_lines {
            self.problems.warn(
                Document::locate_line(&source, chunk, line),
                "this key is repeated, and its earlier value is lost",
            );
        }
        let has_items = parsed.items.is_some() || parsed.value.get("items").is_some();
        if !has_items || crate::list::get_item_kind(&parsed.value).is_none() {
            let location = locate(root, parsed.line);
            match parsed.into_object() {
                Ok(value) => self.read_object(location, value, context),
                Err(error) => _ = self.problems.error(location, error.message),
            }
            return;
        }
        // The YAML parser returns a List's items separately, unless they come from an alias.
        let inline = muster_object::pod::iter_items(&parsed.value["items"])
            .map(|item| (parsed.line, json::to_compact(item)))
            .collect();
        for (index, (line, item)) in parsed.items.take().unwrap_or(inline).into_iter().enumerate() {
            let mut item = json::parse(&item);
            crate::list::inherit_type(&mut item, &parsed.value);
            self.read_object(locate(format!("{root}/items/{index}"), line), item, context);
        }
    }

    fn read_object(&mut self, location: SourceLocation, mut value: Value, context: &FileContext) {
        self.document_count += 1;
        if let Some(values) = context.sops {
            let is_unprocessed =
                self.output_context.as_ref().is_none_or(|output_context| output_context.tool == BuildTool::Plain);
            if sops::is_encrypted(&value) && is_unprocessed && value["sops"]["body"].is_null() {
                match values() {
                    Ok(values) => sops::add_mac_fields(&mut value, values),
                    Err(error) => {
                        self.problems.error(location, error.to_string());
                        return;
                    }
                }
            }
            if !self.check_ciphertext(&location, &value) {
                return;
            }
        }
        if !context.has_expression || !self.defer_template(&location, &mut value) {
            self.lower_value(location, value, context);
        }
    }

    /// Returns false, after reporting why, if `value` has ciphertext that no agent could decrypt.
    fn check_ciphertext(&mut self, location: &SourceLocation, value: &Value) -> bool {
        let Err(error) = sops::validate_object(value) else { return true };
        self.problems.error(location.join(error.pointer), error.message).help(error.help);
        false
    }

    fn lower_value(&mut self, location: SourceLocation, value: Value, context: &FileContext) {
        let Some(mut reader) = DocumentReader::open(self, location, &value, context) else { return };
        lower_document(&mut reader, value);
        reader.close();
    }

    /// Returns a warning for each referenced cluster name that is not in `fleet`.
    pub fn check_cluster_names(&self, fleet: &Fleet) -> PendingDiagnostics {
        // Each suggestion is linear in the fleet's size, and a long list of unknown names is not a typo.
        const MAX_SUGGESTION_CANDIDATES: usize = 200;
        const MAX_REPORTED_NAMES: usize = 20;
        let mut problems = PendingDiagnostics::default();
        for ClusterReferences { location, segment_prefix, names } in &self.cluster_references {
            for name in names.iter().filter(|name| fleet.id(name).is_none()).take(MAX_REPORTED_NAMES) {
                let known =
                    fleet.clusters().iter().take(MAX_SUGGESTION_CANDIDATES).map(|cluster| cluster.name.as_str());
                let location = location.join(muster_object::diff::join_pointer("", &format!("{segment_prefix}{name}")));
                problems.warn(location, format!("no cluster named `{name}` is declared")).suggest(name, known);
            }
        }
        problems
    }
}

/// Passes `document` to the dialect that defines its kind, or else lowers it as a plain object.
fn lower_document(reader: &mut DocumentReader, document: Value) -> Option<()> {
    let dialects = reader.get_dialects();
    let group = parse_group(&reader.api_version).to_owned();
    let is_reserved_group = dialects.is_reserved_group(&group);
    let find_dynamic_kind =
        |reader: &mut DocumentReader| dialects.iter().find_map(|dialect| dialect.find_dynamic_kind(reader, &group));
    if reader.output_context().is_some() && (is_reserved_group || find_dynamic_kind(reader).is_some()) {
        reader.admit_dialect_document(&document)?;
    }
    if let Some(kind) =
        dialects.list_kinds().find(|kind| kind.kind == reader.kind && parse_group(kind.api_version) == group)
    {
        if kind.api_version != reader.api_version {
            return reader.fail("apiVersion", format!("muster reads {} as {}", kind.kind, kind.api_version));
        }
        return (kind.lower)(reader, document);
    }
    match find_dynamic_kind(reader) {
        Some(lower) => lower(reader, document),
        None if is_reserved_group => reader.report_unsupported_kind(),
        None => reader.interpret_document(document).and_then(|document| object::lower(reader, document)),
    }
}

pub(crate) fn describe_exceeded_budget(budget: &Budget) -> String {
    if budget.has_too_many_documents() {
        format!("the repository has more than the limit of {} documents", limits::MAX_DOCUMENTS)
    } else {
        format!("aliases expand past the limit of {} MiB for a repository", limits::MAX_ALIAS_BYTES / limits::MIB)
    }
}
