use std::{collections::BTreeMap, time::Duration};

use muster_manifests::SourceTree;
use proptest::prelude::*;

use super::*;
use crate::{KeyFile, store::Batch};

/// Contents by path, in the directory `fleet`.
type Contents = BTreeMap<String, String>;

struct Fixture {
    runtime: tokio::runtime::Runtime,
    store: Store,
    origin: Repository,
    _directory: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (directory, store) = runtime.block_on(Store::create_for_test());
        let origin = git2::Repository::init_bare(directory.path().join("origin")).unwrap().into();
        Self { runtime, store, origin, _directory: directory }
    }

    fn start_term(&self, keys: &KeyFile) -> Arc<Archive> {
        self.runtime.block_on(Archive::load(self.store.clone(), keys.clone().into(), CancellationToken::new())).unwrap()
    }

    /// The commit also has a file outside `fleet`, which must not be archived.
    fn create_commit(&self, contents: &Contents) -> Oid {
        let origin = self.origin.lock();
        let mut fleet = origin.treebuilder(None).unwrap();
        for (path, content) in contents {
            fleet.insert(path, origin.blob(content.as_bytes()).unwrap(), 0o100644).unwrap();
        }
        let mut root = origin.treebuilder(None).unwrap();
        root.insert("fleet", fleet.write().unwrap(), 0o040000).unwrap();
        root.insert("unrelated.yaml", origin.blob(b"unrelated").unwrap(), 0o100644).unwrap();
        let author = git2::Signature::new("test", "test@example.com", &git2::Time::new(0, 0)).unwrap();
        origin.commit(None, &author, &author, "", &origin.find_tree(root.write().unwrap()).unwrap(), &[]).unwrap()
    }

    fn publish_commit(&self, archive: &Archive, commit: Oid, in_use: &BTreeSet<Oid>, is_complete: bool) {
        let in_use = in_use.iter().map(|commit| to_revision(*commit)).collect();
        let (batch, staged) = archive.stage_revisions(&in_use, Batch::default()).unwrap();
        self.runtime.block_on(self.store.write(batch)).unwrap();
        archive.confirm_entries(staged);
        archive.retain_revisions(&in_use, &to_revision(commit), is_complete);
        self.runtime.block_on(archive.maintain_rows()).unwrap();
    }

    fn commit_and_publish(&self, archive: &Arc<Archive>, contents: &Contents, is_complete: bool) -> Oid {
        let commit = self.create_commit(contents);
        read_commit(archive, &self.origin, commit);
        self.publish_commit(archive, commit, &[commit].into(), is_complete);
        commit
    }

    fn list_row_ids(&self) -> BTreeSet<String> {
        self.runtime.block_on(self.store.list_archive_rows()).unwrap().into_iter().map(|(id, _)| id).collect()
    }
}

fn to_revision(commit: Oid) -> RevisionId {
    SourceLock::default().to_revision(commit)
}

fn read_commit(archive: &Arc<Archive>, repository: &Repository, commit: Oid) -> Contents {
    let recorder = archive.open_revision(commit, &SourceLock::default());
    let revision = muster_source::Snapshot::open_commit(repository, commit, "fleet", Some(recorder)).unwrap();
    let files = revision.list_files().into_iter().map(Result::unwrap);
    let contents =
        files.map(|file| (file.path.to_string(), String::from_utf8(revision.load_file(&file).unwrap()).unwrap()));
    let contents = contents.collect();
    archive.accept_revision(&to_revision(commit));
    contents
}

fn restore_contents(archive: &Arc<Archive>, commit: Oid) -> Option<Contents> {
    Some(read_commit(archive, &archive.restore_commit(commit)?, commit))
}

fn generate_contents(file_count: usize) -> Contents {
    (0..file_count).map(|index| (format!("{index}.yaml"), format!("password: hunter{index}"))).collect()
}

#[test]
fn a_commit_of_one_file_replaces_four_rows_and_reveals_nothing() {
    let fixture = Fixture::new();
    let keys = KeyFile::generate().unwrap();
    let archive = fixture.start_term(&keys);
    let mut contents = generate_contents(1200);
    fixture.commit_and_publish(&archive, &contents, true);
    let old_ids = fixture.list_row_ids();
    contents.insert("7.yaml".into(), "changed".into());
    let commit = fixture.commit_and_publish(&archive, &contents, true);
    let new_ids = fixture.list_row_ids();
    // The commit, two trees and a blob.
    assert_eq!([new_ids.len(), (&new_ids - &old_ids).len(), (&old_ids - &new_ids).len()], [1203, 4, 4]);

    let dump = serde_json::to_string(&fixture.runtime.block_on(fixture.store.dump()).unwrap()).unwrap();
    assert!(!dump.contains("hunter1") && !dump.contains(&commit.to_string()));
    assert_eq!(restore_contents(&fixture.start_term(&KeyFile::generate().unwrap()), commit), None);
    assert_eq!(restore_contents(&fixture.start_term(&keys), commit), Some(contents));
}

#[test]
fn after_a_rotation_only_the_new_key_decrypts() {
    let fixture = Fixture::new();
    let old_keys = KeyFile::generate().unwrap();
    let contents = generate_contents(3);
    let commit = fixture.commit_and_publish(&fixture.start_term(&old_keys), &contents, true);
    let mut keys = old_keys.clone();
    keys.rotate(Duration::ZERO).unwrap();
    keys.retire(Duration::ZERO);
    fixture.runtime.block_on(fixture.start_term(&keys).maintain_rows()).unwrap();
    // This removes the retired generation from the file.
    keys.rotate(Duration::from_secs(600)).unwrap();
    assert_eq!(restore_contents(&fixture.start_term(&old_keys), commit), None);
    assert_eq!(restore_contents(&fixture.start_term(&keys), commit), Some(contents));
}

#[test]
fn a_lock_is_encrypted_survives_a_rotation_and_a_restore_and_is_deleted_once_unused() {
    let fixture = Fixture::new();
    let old_keys = KeyFile::generate().unwrap();
    let json = r#"[[{"repo":"https://example.com/shop.git","selector":"default"},{"id":"0a1b"}]]"#;
    let lock = SourceLock::from_json(json.into()).unwrap();
    let commit = fixture.create_commit(&generate_contents(1));
    let archive = fixture.start_term(&old_keys);
    archive.open_revision(commit, &lock);
    let (batch, _) = archive.stage_revisions(&[lock.to_revision(commit)].into(), Batch::default()).unwrap();
    fixture.runtime.block_on(fixture.store.write(batch)).unwrap();
    let load_lock = |keys: &KeyFile| fixture.start_term(keys).load_lock(lock.get_id().unwrap());
    let mut dump = fixture.runtime.block_on(fixture.store.dump()).unwrap();
    let dump_text = serde_json::to_string(&dump).unwrap();
    assert!(!dump_text.contains("example.com") && !dump_text.contains(lock.get_id().unwrap()));

    let mut keys = old_keys.clone();
    keys.rotate(Duration::ZERO).unwrap();
    keys.retire(Duration::ZERO);
    fixture.runtime.block_on(fixture.start_term(&keys).maintain_rows()).unwrap();
    keys.rotate(Duration::from_secs(600)).unwrap();
    assert_eq!((load_lock(&old_keys), load_lock(&keys)), (None, Some(lock.clone())));

    fixture.commit_and_publish(&fixture.start_term(&keys), &generate_contents(2), true);
    assert_eq!(load_lock(&keys), None);

    // A backup from before the rotation is restored into a hub that keeps its keys.
    let [old_cipher, new_cipher] = [&old_keys, &keys].map(|keys| Cipher::from(keys.clone()));
    dump.archive = dump.archive.iter().filter_map(|row| reencrypt_row(&old_cipher, &new_cipher, row)).collect();
    fixture.runtime.block_on(fixture.store.restore_dump(dump, keys.id())).unwrap();
    assert_eq!(load_lock(&keys), Some(lock.clone()));
}

#[test]
fn inherited_rows_stay_while_a_commit_in_use_is_unread() {
    let fixture = Fixture::new();
    let keys = KeyFile::generate().unwrap();
    let unread_commit = fixture.commit_and_publish(&fixture.start_term(&keys), &generate_contents(3), true);
    let archive = fixture.start_term(&keys);
    fixture.commit_and_publish(&archive, &generate_contents(1), false);
    assert_eq!(restore_contents(&fixture.start_term(&keys), unread_commit), Some(generate_contents(3)));
    fixture.commit_and_publish(&archive, &generate_contents(1), true);
    assert_eq!(restore_contents(&fixture.start_term(&keys), unread_commit), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// Each step changes a file, keeps a subset of the commits in use, and may start a new term from the archive alone.
    #[test]
    fn every_commit_in_use_can_be_restored(steps in prop::collection::vec((0..3u8, 0..3u8, any::<u8>(), any::<bool>()), 1..12)) {
        let fixture = Fixture::new();
        let keys = KeyFile::generate().unwrap();
        let mut archive = fixture.start_term(&keys);
        let mut contents = Contents::new();
        let mut in_use = BTreeMap::<Oid, Contents>::new();
        for (file_index, value, retained_mask, starts_term) in steps {
            contents.insert(format!("{file_index}.yaml"), value.to_string());
            let commit = fixture.create_commit(&contents);
            read_commit(&archive, &fixture.origin, commit);
            let mut retained_bits = (0..8).cycle().map(|bit| retained_mask >> bit & 1 == 1);
            in_use.retain(|_, _| retained_bits.next().unwrap());
            in_use.insert(commit, contents.clone());
            fixture.publish_commit(&archive, commit, &in_use.keys().copied().collect(), true);

            let successor = fixture.start_term(&keys);
            for (commit, expected) in &in_use {
                prop_assert_eq!(restore_contents(&successor, *commit), Some(expected.clone()));
            }
            if starts_term {
                archive = successor;
            }
        }
    }
}
