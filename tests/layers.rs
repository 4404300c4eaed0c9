//! No crate has an import cycle among its top-level modules.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    iter::Peekable,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree, token_stream::IntoIter};

type ItemPath = Vec<String>;

/// For each module, the modules that it imports, each with one file that does so.
type ImportGraph = BTreeMap<String, BTreeMap<String, PathBuf>>;

/// Reads the rest of a path that starts with `prefix`. A `use` tree gives several paths.
fn read_path(mut prefix: ItemPath, tokens: &mut Peekable<IntoIter>) -> Vec<ItemPath> {
    let is_colon = |token: &TokenTree| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ':');
    while tokens.next_if(is_colon).is_some() && tokens.next_if(is_colon).is_some() {
        match tokens.next() {
            Some(TokenTree::Ident(segment)) => prefix.push(segment.to_string()),
            Some(TokenTree::Group(group)) => {
                let suffixes = list_paths(group.stream(), &[]);
                return suffixes.into_iter().map(|(_, suffix)| [prefix.clone(), suffix].concat()).collect();
            }
            _ => break,
        }
    }
    vec![prefix]
}

/// Lists every path in `stream`, which is the body of `module`, together with the module that it is written in.
fn list_paths(stream: TokenStream, module: &[String]) -> Vec<(ItemPath, ItemPath)> {
    let mut paths = Vec::new();
    let mut tokens = stream.into_iter().peekable();
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Ident(keyword) if keyword == "mod" => {
                let inner_module = [module, &[tokens.next().unwrap().to_string()]].concat();
                if let Some(TokenTree::Group(body)) = tokens.next() {
                    paths.extend(list_paths(body.stream(), &inner_module));
                }
            }
            TokenTree::Ident(keyword) if keyword == "pub" => {
                tokens.next_if(
                    |token| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Parenthesis),
                );
            }
            TokenTree::Ident(segment) => {
                let found = read_path(vec![segment.to_string()], &mut tokens);
                paths.extend(found.into_iter().map(|path| (module.to_vec(), path)));
            }
            TokenTree::Group(group) => paths.extend(list_paths(group.stream(), module)),
            TokenTree::Punct(_) | TokenTree::Literal(_) => {}
        }
    }
    paths
}

/// Returns `path` from the crate root, or `None` if it starts with neither `crate` nor `super`.
fn resolve_path(module: &[String], path: &[String]) -> Option<ItemPath> {
    let super_count = path.iter().take_while(|segment| *segment == "super").count();
    if path[0] == "crate" {
        Some(path[1..].to_vec())
    } else if super_count > 0 {
        Some([&module[..module.len().checked_sub(super_count)?], &path[super_count..]].concat())
    } else {
        None
    }
}

/// Lists the Rust files under `directory`, which holds the children of `parent`, each with its module.
fn list_files(directory: &Path, parent: &[String]) -> Vec<(ItemPath, PathBuf)> {
    let mut files = Vec::new();
    for entry in directory.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_parent = name == "mod" || (parent.is_empty() && ["lib", "main"].contains(&name.as_str()));
        let module = if is_parent { parent.to_vec() } else { [parent, &[name]].concat() };
        if path.is_dir() {
            files.extend(list_files(&path, &module));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push((module, path));
        }
    }
    files
}

/// An import of an item that the crate root re-exports counts as an import of the module that defines it.
fn build_import_graph(source_directory: &Path) -> ImportGraph {
    let files = list_files(source_directory, &[]);
    let mut graph: ImportGraph =
        files.iter().filter_map(|(module, _)| Some((module.first()?.clone(), BTreeMap::new()))).collect();
    let mut owners: BTreeMap<_, _> = graph.keys().map(|name| (name.clone(), name.clone())).collect();
    let mut imports = Vec::new();
    for (file_module, file) in &files {
        let stream = fs::read_to_string(file).unwrap().parse().unwrap();
        for (module, path) in list_paths(stream, file_module) {
            if file_module.is_empty() {
                let path = resolve_path(&module, &path).unwrap_or(path);
                if let [owner, .., item] = &path[..]
                    && graph.contains_key(owner)
                {
                    owners.entry(item.clone()).or_insert(owner.clone());
                }
            } else if let Some(root_item) = resolve_path(&module, &path).and_then(|path| path.into_iter().next()) {
                imports.push((&file_module[0], root_item, file));
            }
        }
    }
    for (importer, root_item, file) in imports {
        if let Some(imported) = owners.get(&root_item).filter(|imported| *imported != importer) {
            graph.get_mut(importer).unwrap().insert(imported.clone(), file.clone());
        }
    }
    graph
}

fn is_reachable(graph: &ImportGraph, from: &str, to: &str) -> bool {
    let mut visited = BTreeSet::new();
    let mut pending = vec![from];
    while let Some(module) = pending.pop() {
        if visited.insert(module) {
            pending.extend(graph[module].keys().map(String::as_str));
        }
    }
    visited.contains(to)
}

/// Describes each import under `source_directory` that is part of a cycle.
fn find_cyclic_imports(source_directory: &Path) -> Vec<String> {
    let graph = build_import_graph(source_directory);
    let mut cyclic_imports = Vec::new();
    for (importer, imports) in &graph {
        for (imported, file) in imports {
            if is_reachable(&graph, imported, importer) {
                let file = file.strip_prefix(source_directory).unwrap();
                cyclic_imports.push(format!("{importer} imports {imported} in {}", file.display()));
            }
        }
    }
    cyclic_imports
}

#[test]
fn no_crate_has_an_import_cycle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR"));
    let children = workspace.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut crates: Vec<_> = children.filter(|directory| directory.join("Cargo.toml").exists()).collect();
    assert!(crates.contains(&workspace.join("hub")));
    crates.push(workspace.into());
    let mut cycles: BTreeMap<_, _> =
        crates.iter().map(|directory| (directory, find_cyclic_imports(&directory.join("src")))).collect();
    cycles.retain(|_, imports| !imports.is_empty());
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn a_cycle_is_found_through_each_form_of_import() {
    let find_in_crate = |source: &str| {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("low")).unwrap();
        for (file, content) in [
            ("lib.rs", "mod high; mod low; mod middle; pub use high::{Exported, inner::Other};"),
            ("high.rs", "use crate::middle::Item;"),
            ("middle.rs", "use super::low;"),
            ("low/mod.rs", "mod child;"),
            ("low/child.rs", source),
        ] {
            fs::write(directory.path().join(file), content).unwrap();
        }
        find_cyclic_imports(directory.path())
    };
    for source in [
        "use crate::high::Item;",
        "use crate::{low::Item, high::{self, Other}};",
        "use crate::Exported;",
        "use super::super::high::*;",
        "mod tests { use super::super::super::high; }",
        "fn log() { println!(\"{}\", crate::high::NAME); }",
        "struct Holder { field: crate::Other }",
    ] {
        let expected =
            ["high imports middle in high.rs", "low imports high in low/child.rs", "middle imports low in middle.rs"];
        assert_eq!(find_in_crate(source), expected, "{source}");
    }
    for source in ["use super::high;", "/// See [`crate::high`].\npub(crate) fn high() {}", "use other::high;"] {
        assert_eq!(find_in_crate(source), [""; 0], "{source}");
    }
}
