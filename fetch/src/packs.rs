//! Creates bare repositories and compacts their packs. libgit2 never collects garbage itself.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Once,
};

use git2::{ObjectFormat, PackBuilder, RepositoryInitOptions};

/// Each fetch adds one pack.
pub const MAX_PACKS: usize = 16;
/// Garbage below this size is not worth a rewrite.
const MIN_REWRITE_BYTES: u64 = 1 << 20;
const MAX_OPEN_PACKS: usize = 192;
const MAX_MAPPED_BYTES: usize = 48 << 20;
const WINDOW_BYTES: usize = 4 << 20;
const MIN_OBJECT_SIZE_LIMIT: u64 = 256 << 20;

/// Converts an I/O error for a function that otherwise calls libgit2.
pub fn to_git_error(error: io::Error) -> git2::Error {
    git2::Error::from_str(&error.to_string())
}

/// Limits the packs that libgit2 keeps open and mapped, in the whole process. By default there is no limit on the
/// former, and one of 8 GiB on the latter.
pub(crate) fn limit_pack_mappings() {
    static ONCE: Once = Once::new();
    #[expect(unsafe_code, reason = "each setting is one word, and libgit2 is correct with its old or new value")]
    ONCE.call_once(|| unsafe {
        _ = git2::opts::set_mwindow_file_limit(MAX_OPEN_PACKS);
        _ = git2::opts::set_mwindow_mapped_limit(MAX_MAPPED_BYTES);
        _ = git2::opts::set_mwindow_size(WINDOW_BYTES);
    });
}

/// Makes libgit2 refuse a packed object that inflates to over `max_bytes`, by its header. The limit is process-wide and
/// so covers the fleet repository too, which is why it is at least [`MIN_OBJECT_SIZE_LIMIT`].
pub(crate) fn limit_object_size(max_bytes: u64) {
    let max_bytes = usize::try_from(max_bytes.max(MIN_OBJECT_SIZE_LIMIT)).unwrap_or(usize::MAX);
    #[expect(unsafe_code, reason = "the option takes a `size_t`, and libgit2 is correct with its old or new value")]
    unsafe {
        libgit2_sys::git_libgit2_opts(libgit2_sys::GIT_OPT_SET_PACK_MAX_OBJECT_SIZE as std::ffi::c_int, max_bytes);
    }
}

/// Replaces `directory` with an empty bare repository that only its owner can read.
pub fn create_repository(directory: &Path, format: ObjectFormat) -> Result<git2::Repository, git2::Error> {
    _ = fs::remove_dir_all(directory);
    fs::DirBuilder::new().mode(0o700).create(directory).map_err(to_git_error)?;
    let mut options = RepositoryInitOptions::new();
    git2::Repository::init_opts(directory, options.bare(true).external_template(false).object_format(format))
}

/// Writes `pack` into the bare repository in `target`, and returns the path of the pack file.
pub fn write_pack(mut pack: PackBuilder, target: &Path) -> Result<PathBuf, git2::Error> {
    let directory = target.join("objects/pack");
    pack.write(&directory, 0)?;
    let path = directory.join(format!("pack-{}.pack", pack.name()?.unwrap_or_default()));
    // The packs that it replaces are about to be deleted.
    for file in [&path, &path.with_extension("idx"), &directory] {
        fs::File::open(file).and_then(|file| file.sync_all()).map_err(to_git_error)?;
    }
    Ok(path)
}

/// Merges the small packs of the bare repository in `directory` if there are over [`MAX_PACKS`]. Once they exceed the
/// largest, all are replaced by the objects that `insert_live_objects` selects, so work and size stay proportional to
/// those. Returns the files that the caller must delete. No fetch may be running.
pub fn compact_packs(
    directory: &Path,
    insert_live_objects: impl FnOnce(&git2::Repository, &mut PackBuilder) -> Result<(), git2::Error>,
) -> Result<Vec<PathBuf>, git2::Error> {
    let files = fs::read_dir(directory.join("objects/pack")).map_err(to_git_error)?.flatten();
    let packs = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "pack"));
    let mut packs: Vec<_> = packs.filter_map(|pack| Some((pack.metadata().ok()?.len(), pack.path()))).collect();
    packs.sort_unstable();
    let Some((largest, small)) = packs.split_last() else { return Ok(Vec::new()) };
    let has_doubled = small.iter().map(|(bytes, _)| bytes).sum::<u64>() > largest.0.max(MIN_REWRITE_BYTES);
    if packs.len() <= MAX_PACKS && !has_doubled {
        return Ok(Vec::new());
    }
    let repository = git2::Repository::open_bare(directory)?;
    let (replaced, written) = if has_doubled {
        let mut pack = repository.packbuilder()?;
        insert_live_objects(&repository, &mut pack)?;
        (&packs[..], write_pack(pack, directory)?)
    } else {
        (small, merge_packs(directory, repository.object_format(), small)?)
    };
    let replaced = replaced.iter().map(|(_, pack)| pack).filter(|pack| **pack != written);
    Ok(replaced.flat_map(|pack| [pack.with_extension("idx"), pack.clone()]).collect())
}

/// Merges `packs` into one. They are linked into an empty repository, which is the only way to list their objects.
fn merge_packs(directory: &Path, format: ObjectFormat, packs: &[(u64, PathBuf)]) -> Result<PathBuf, git2::Error> {
    let temporary_directory = directory.with_extension("new");
    let linked = create_repository(&temporary_directory, format)?;
    for file in packs.iter().flat_map(|(_, pack)| [pack.clone(), pack.with_extension("idx")]) {
        let link = temporary_directory.join("objects/pack").join(file.file_name().unwrap_or_default());
        std::path::absolute(file).and_then(|file| std::os::unix::fs::symlink(file, link)).map_err(to_git_error)?;
    }
    let written = pack_all_objects(&linked, directory);
    _ = fs::remove_dir_all(&temporary_directory);
    written
}

fn pack_all_objects(repository: &git2::Repository, target: &Path) -> Result<PathBuf, git2::Error> {
    let mut ids = Vec::new();
    repository.odb()?.foreach(|id| {
        ids.push(*id);
        true
    })?;
    let mut pack = repository.packbuilder()?;
    ids.into_iter().try_for_each(|id| pack.insert_object(id, None))?;
    write_pack(pack, target)
}

/// Moves the loose objects of the bare repository in `directory`, if it has any, into a pack.
pub(crate) fn pack_loose_objects(directory: &Path) -> Result<(), git2::Error> {
    let list_entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let fanouts: Vec<_> =
        list_entries(&directory.join("objects")).filter(|entry| entry.file_name().len() == 2).collect();
    if fanouts.is_empty() {
        return Ok(());
    }
    let repository = git2::Repository::open_bare(directory)?;
    let mut pack = repository.packbuilder()?;
    for fanout in &fanouts {
        for file in list_entries(&fanout.path()) {
            let hash = format!("{}{}", fanout.file_name().display(), file.file_name().display());
            if let Ok(id) = git2::Oid::from_str_ext(&hash, repository.object_format()) {
                pack.insert_object(id, None)?;
            }
        }
    }
    write_pack(pack, directory)?;
    fanouts.iter().try_for_each(|fanout| fs::remove_dir_all(fanout.path())).map_err(to_git_error)
}
