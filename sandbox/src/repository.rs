//! A Git repository to commit to, for the demo, tests and benchmarks.

use std::{
    io,
    path::{Path, PathBuf},
};

use git2::{IndexAddOption, Oid, RepositoryInitOptions, Signature};

const BRANCH: &str = "refs/heads/main";

/// A repository with a work tree and the single branch `main`.
#[derive(Clone)]
pub struct Repository(PathBuf);

impl Repository {
    /// Creates the repository in `directory`.
    pub fn init(directory: impl Into<PathBuf>) -> io::Result<Self> {
        let directory = directory.into();
        let init = || git2::Repository::init_opts(&directory, RepositoryInitOptions::new().initial_head("main")?);
        init().map_err(io::Error::other)?;
        Ok(Self(directory))
    }

    /// Returns the root of the work tree.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Writes the file `name` in the work tree, creating its parent directories.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.0.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        std::fs::write(path, content)
    }

    /// Commits the whole work tree, and returns the full hash.
    pub fn commit(&self, message: &str) -> io::Result<String> {
        let commit = self.create_commit(message)?;
        self.move_branch(&commit)?;
        Ok(commit)
    }

    /// Creates the commit without moving the branch, so that a benchmark can start its clock in between.
    pub fn create_commit(&self, message: &str) -> io::Result<String> {
        self.with_repository(|repository| {
            let mut index = repository.index()?;
            index.add_all(["*"], IndexAddOption::DEFAULT, None)?;
            index.write()?;
            let tree = repository.find_tree(index.write_tree()?)?;
            let parent = repository.find_reference(BRANCH).and_then(|branch| branch.peel_to_commit()).ok();
            let author = Signature::now("muster sandbox", "sandbox@example.com")?;
            Ok(repository.commit(None, &author, &author, message, &tree, &Vec::from_iter(&parent))?.to_string())
        })
    }

    /// Points `main` at `commit`, which need not be a descendant.
    pub fn move_branch(&self, commit: &str) -> io::Result<()> {
        self.with_repository(|repository| {
            repository.reference(BRANCH, commit.parse::<Oid>()?, true, "commit").map(drop)
        })
    }

    fn with_repository<T>(&self, work: impl FnOnce(&git2::Repository) -> Result<T, git2::Error>) -> io::Result<T> {
        git2::Repository::open(&self.0).and_then(|repository| work(&repository)).map_err(io::Error::other)
    }
}
