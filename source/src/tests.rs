use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use muster_manifests::SourceTree;

use super::*;

struct Checkout(tempfile::TempDir, git2::Repository);

impl Checkout {
    fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let repository = git2::Repository::init(directory.path()).unwrap();
        for (path, content) in files {
            let path = directory.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            content
                .strip_prefix("-> ")
                .map_or_else(|| fs::write(&path, content), |target| symlink(target, &path))
                .unwrap();
        }
        Self(directory, repository)
    }

    fn commit_tree(&self, tree: git2::Oid) -> git2::Oid {
        let author = git2::Signature::now("test", "test@example.com").unwrap();
        self.1.commit(None, &author, &author, "test", &self.1.find_tree(tree).unwrap(), &[]).unwrap()
    }

    fn commit(&self) -> git2::Oid {
        let mut index = self.1.index().unwrap();
        index.add_all(["*"], git2::IndexAddOption::FORCE, None).unwrap();
        self.commit_tree(index.write_tree().unwrap())
    }

    fn open_commit(&self, commit: git2::Oid, subpath: &str) -> Result<Snapshot, Error> {
        Snapshot::open_commit(&Repository::open(self.0.path())?, commit, subpath, None)
    }

    /// Reads `subpath` from the commit and from the working tree, and asserts that both agree.
    fn read(&self, subpath: &str) -> Vec<String> {
        let commit = self.open_commit(self.commit(), subpath).unwrap();
        let directory = Snapshot::open_directory(self.0.path().join(subpath)).unwrap();
        let list_ids = |files: &dyn SourceTree| {
            let readable = files.list_files().into_iter().flatten().filter(|file| files.load_file(file).is_ok());
            readable.map(|file| file.id).collect::<Vec<_>>()
        };
        assert_eq!((describe_files(&directory), list_ids(&directory)), (describe_files(&commit), list_ids(&commit)));
        describe_files(&commit)
    }
}

fn describe_files(files: &dyn SourceTree) -> Vec<String> {
    let load = |file: muster_manifests::SourceFile| {
        Ok(format!("{}={}", file.path, String::from_utf8(files.load_file(&file)?).unwrap()))
    };
    let describe = |error: muster_manifests::ReadError| error.to_string().split(';').next().unwrap().to_owned();
    let mut lines: Vec<_> =
        files.list_files().into_iter().map(|file| file.and_then(load).unwrap_or_else(describe)).collect();
    lines.sort();
    lines
}

#[test]
fn manifests_are_found_by_extension_outside_hidden_and_ignored_directories() {
    let checkout = Checkout::with_files(&[
        ("a.YAML", "1"),
        ("é dir/b c.Yml", "2"),
        ("c.json", "3"),
        ("README.md", "x"),
        (".github/ci.yaml", "x"),
        ("._a.YAML", "x"),
        (".musterignore", "\u{feff}drafts/\r\n*.tmpl.yaml\r\n"),
        ("drafts/d.yaml", "x"),
        ("team/.musterignore", "/old.yaml\n!kept.tmpl.yaml\n"),
        ("team/old.yaml", "x"),
        ("team/e.tmpl.yaml", "x"),
        ("team/kept.tmpl.yaml", "4"),
    ]);
    assert_eq!(checkout.read(""), ["a.YAML=1", "c.json=3", "team/kept.tmpl.yaml=4", "é dir/b c.Yml=2"]);
}

#[test]
fn links_within_the_repository_are_followed_once() {
    let checkout = Checkout::with_files(&[
        ("base/a.yaml", "1"),
        ("one.yaml", "2"),
        ("fleet/own.yaml", "3"),
        ("fleet/base", "-> ../base"),
        ("fleet/two.yaml", "-> ../one.yaml"),
        ("fleet/again.yaml", "-> own.yaml"),
        ("fleet/here", "-> ."),
    ]);
    assert_eq!(checkout.read("fleet"), ["base/a.yaml=1", "own.yaml=3", "two.yaml=2"]);
}

#[test]
fn a_broken_link_is_an_error_and_never_an_empty_directory() {
    let outside = tempfile::tempdir().unwrap();
    let absolute = format!("-> {}", outside.path().display());
    let checkout = Checkout::with_files(&[
        ("abs", &absolute),
        ("up.yaml", "-> ../x.yaml"),
        ("git.yaml", "-> .git/config"),
        ("gone", "-> nowhere"),
        ("loop.yaml", "-> loop.yaml"),
        ("NOTES.md", "-> ../notes.md"),
    ]);
    assert_eq!(
        checkout.read(""),
        [
            "abs: the symbolic link points outside the repository",
            "git.yaml: the symbolic link points outside the repository",
            "gone: the symbolic link's target does not exist",
            "loop.yaml: the symbolic link forms a loop",
            "up.yaml: the symbolic link points outside the repository",
        ]
    );
}

#[test]
fn a_submodule_is_listed_as_its_marker_and_a_missing_path_is_an_error() {
    let checkout = Checkout::with_files(&[]);
    let mut tree = checkout.1.treebuilder(None).unwrap();
    tree.insert("vendor", checkout.commit(), git2::FileMode::Commit.into()).unwrap();
    let commit = checkout.commit_tree(tree.write().unwrap());
    let open = |subpath| checkout.open_commit(commit, subpath);
    assert_eq!(
        Vec::from_iter(open("./").unwrap().list_files().into_iter().map(|file| file.unwrap().path)),
        ["vendor/.git".into()]
    );
    assert!(matches!(open("fleet"), Err(Error::NoSuchDirectory(_))));
    assert!(Snapshot::open_directory(Path::new(checkout.0.path()).join("fleet")).is_err());
}

#[test]
fn a_file_over_the_size_limit_is_rejected() {
    let checkout = Checkout::with_files(&[("big.yaml", &" ".repeat(muster_manifests::limits::MAX_FILE_BYTES + 1))]);
    assert_eq!(checkout.read(""), ["big.yaml: the file is larger than the limit of 32 MiB"]);
}
