//! The directory and file generators, for a Git repository or an OCI artifact.

use globset::{GlobBuilder, GlobSet};
use serde_json::Value as Json;

use super::{Evaluator, Failure, Parameters, Result, check_count};
use crate::{
    FileQuery, FileQueryKind, MatchedFile,
    dialect::argocd::application_set::spec::{PathPattern, RepositoryGenerator},
    go_template::{Map, Value, normalize_name},
};

/// The cost of compiling one glob and querying the repository with it.
const PATTERN_COST: usize = 4096;
/// The cost of a path's parameters, besides its text.
const PATH_COST: usize = 1024;

/// Converts a pattern of Go's `path.Match` or of a Git pathspec, in which `**` means `*` and braces are literal.
fn convert_pattern(pattern: &str) -> String {
    let mut glob = String::new();
    for character in pattern.chars() {
        match character {
            '*' if glob.ends_with('*') => {}
            '{' | '}' if !glob.ends_with('\\') => glob.extend(['\\', character]),
            _ => glob.push(character),
        }
    }
    glob
}

/// The syntax of a generator's paths.
#[derive(Clone, Copy, PartialEq)]
enum PatternSyntax {
    /// Go's `path.Match`, for directories.
    PathMatch,
    /// A Git pathspec, whose `*` matches `/` too. A pattern without wildcards can name a directory.
    Pathspec,
    /// Argo CD's new file globbing, which has `**` and braces.
    Doublestar,
}

impl PatternSyntax {
    /// Returns the globs that together match the same paths as `pattern`.
    fn convert_to_globs(self, pattern: &str) -> Vec<String> {
        let segments: Vec<_> = pattern.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
        let cleaned = segments.join("/");
        match self {
            Self::PathMatch => vec![convert_pattern(pattern)],
            _ if cleaned.is_empty() => vec!["**".to_owned()],
            Self::Doublestar => vec![cleaned],
            Self::Pathspec if cleaned.contains(['*', '?', '[']) => vec![convert_pattern(&cleaned)],
            Self::Pathspec => vec![convert_pattern(&cleaned), convert_pattern(&cleaned) + "/*"],
        }
    }
}

/// Returns the deepest directory that contains every match of `globs`.
fn find_common_directory(globs: &[String]) -> String {
    let mut directories = globs.iter().map(|glob| {
        let literal = &glob[..glob.find(['*', '?', '[', '{', '\\']).unwrap_or(glob.len())];
        let segments = literal.rsplit_once('/').map_or("", |(directory, _)| directory).split('/');
        segments.take_while(|segment| !matches!(*segment, "" | "." | ".."))
    });
    let mut common: Vec<_> = directories.next().into_iter().flatten().collect();
    for segments in directories {
        common.truncate(segments.zip(&common).take_while(|(left, right)| left == *right).count());
    }
    common.join("/")
}

/// The patterns of one generator that include paths, or those that exclude them.
struct Patterns {
    globs: Vec<String>,
    matcher: GlobSet,
}

fn compile_patterns(patterns: &[PathPattern], syntax: PatternSyntax, is_exclusion: bool) -> Result<Patterns> {
    let field = if syntax == PatternSyntax::PathMatch { "directories" } else { "files" };
    let (mut globs, mut matcher) = (Vec::new(), GlobSet::builder());
    for (index, pattern) in patterns.iter().enumerate().filter(|(_, pattern)| pattern.exclude == is_exclusion) {
        for text in syntax.convert_to_globs(&pattern.path) {
            let glob = GlobBuilder::new(&text)
                .literal_separator(syntax != PatternSyntax::Pathspec)
                .backslash_escape(true)
                .build();
            matcher.add(glob.map_err(|error| {
                Failure::new(format!("/{field}/{index}/path"), format!("invalid pattern: {}", error.kind()))
            })?);
            globs.push(text);
        }
    }
    let matcher = matcher.build().map_err(|error| Failure::new(format!("/{field}"), error.kind()))?;
    Ok(Patterns { globs, matcher })
}

impl Evaluator<'_> {
    /// `uses_doublestar` selects the syntax of `files`.
    pub(super) fn evaluate_repository(
        &mut self,
        generator: &RepositoryGenerator,
        uses_doublestar: bool,
        pointer: &str,
    ) -> Result<Vec<Parameters>> {
        let is_directories = !generator.directories.is_empty();
        let (syntax, patterns) = match (is_directories, uses_doublestar) {
            (true, _) => (PatternSyntax::PathMatch, &generator.directories),
            (false, true) => (PatternSyntax::Doublestar, &generator.files),
            (false, false) => (PatternSyntax::Pathspec, &generator.files),
        };
        self.renderer.engine.charge(patterns.len() * PATTERN_COST)?;
        for (index, PathPattern { path, .. }) in patterns.iter().enumerate() {
            if syntax == PatternSyntax::Pathspec
                && path.split('{').skip(1).any(|rest| rest.contains(',') && rest.contains('}'))
            {
                let message = "braces are literal, as with Argo CD's default globbing; list each alternative as a path";
                self.warnings.insert(format!("{pointer}/files/{index}/path"), message.to_owned());
            }
        }
        let (included, excluded) =
            (compile_patterns(patterns, syntax, false)?, compile_patterns(patterns, syntax, true)?);
        if included.globs.is_empty() {
            return Ok(Vec::new());
        }
        let prefix = find_common_directory(&included.globs);
        // In a query `*` matches `/` too, so these globs select a superset.
        let globs = included.globs.iter().map(|glob| glob.replace("**/", "*"));
        let kind = if is_directories { FileQueryKind::Directories } else { FileQueryKind::Files(globs.collect()) };
        let files =
            (self.inputs.read_files)(pointer, &generator.repo_url, &generator.revision, &FileQuery { prefix, kind });
        let files = files.ok_or(Failure::Reported)?;
        self.renderer.engine.charge(files.iter().map(|file| file.path.len()).sum())?;
        let skips_hidden = is_directories && !self.inputs.settings.includes_hidden_directories;
        let is_hidden_directory = |path: &str| skips_hidden && path.split('/').any(|name| name.starts_with('.'));
        let is_selected = |path| included.matcher.is_match(path) && !excluded.matcher.is_match(path);
        let mut selected: Vec<_> =
            files.iter().filter(|file| is_selected(&file.path) && !is_hidden_directory(&file.path)).collect();
        selected.sort_by_key(|file| &file.path);
        check_count(selected.len())?;
        let mut parameter_sets = Vec::new();
        for file in selected {
            let result = self.create_path_parameter_sets(generator, file, is_directories);
            parameter_sets.extend(result.map_err(|failure| failure.add_detail(format!("for {}", file.path)))?);
            check_count(parameter_sets.len())?;
        }
        Ok(parameter_sets)
    }

    fn create_path_parameter_sets(
        &mut self,
        generator: &RepositoryGenerator,
        file: &MatchedFile,
        is_directory: bool,
    ) -> Result<Vec<Parameters>> {
        let parameter_sets = if is_directory { vec![Parameters::default()] } else { self.parse_file(file)? };
        for parameters in &parameter_sets {
            self.renderer.engine.charge(PATH_COST + file.path.len() * (8 + generator.path_param_prefix.len()))?;
            self.add_path_parameters(parameters, &generator.path_param_prefix, &file.path, is_directory);
            self.renderer.add_values(&generator.values, parameters)?;
        }
        Ok(parameter_sets)
    }

    /// A file has one map, or a list of them.
    fn parse_file(&mut self, file: &MatchedFile) -> Result<Vec<Parameters>> {
        let text = crate::yaml::decode(&file.content).map_err(|error| Failure::new("", error))?;
        let elements = match self.renderer.engine.parse_yaml(&text)? {
            Json::Array(elements) => elements,
            element => vec![element],
        };
        check_count(elements.len())?;
        let mut parameter_sets = Vec::new();
        for element in &elements {
            let mut parameters = self.import_parameters(element)?;
            if !self.renderer.uses_go_templates {
                parameters = Parameters::new(self.renderer.flatten_parameters(&parameters)?.into_iter().collect());
            }
            parameter_sets.push(parameters);
        }
        Ok(parameter_sets)
    }

    fn add_path_parameters(&self, parameters: &Map, prefix: &str, path: &str, is_directory: bool) {
        let (directory, filename) = match path.rsplit_once('/') {
            _ if is_directory => (path, None),
            Some((directory, filename)) => (directory, Some(filename)),
            None => (".", Some(path)),
        };
        let names = [("basename", directory.rsplit('/').next()), ("filename", filename)];
        let fields = names.into_iter().filter_map(|(key, name)| Some((key, name?))).flat_map(|(key, name)| {
            [(key.to_owned(), name.to_owned()), (format!("{key}Normalized"), normalize_name(name))]
        });
        if self.renderer.uses_go_templates {
            let fields: Map = fields.collect();
            fields.insert("path", directory);
            fields.insert("segments", directory.split('/').collect::<Value>());
            match prefix {
                "" => parameters.insert("path", fields),
                _ => parameters.insert(prefix, Map::from_iter([("path", fields)])),
            }
        } else {
            let name = if prefix.is_empty() { "path".to_owned() } else { format!("{prefix}.path") };
            parameters.insert(&name, directory);
            fields.for_each(|(key, value)| parameters.insert(&format!("{name}.{key}"), value));
            for (index, segment) in directory.split('/').enumerate() {
                parameters.insert(&format!("{name}[{index}]"), segment);
            }
        }
    }
}
