//! Input that exceeds these limits is rejected before it uses much memory or time.

/// One mebibyte.
pub const MIB: usize = 1 << 20;
/// The size of one file, or of one program's output.
pub const MAX_FILE_BYTES: usize = 32 * MIB;
/// The size of one object as compact JSON, after aliases are expanded.
pub const MAX_OBJECT_BYTES: usize = 3 * MIB;
/// The bytes that anchors and aliases may copy in a whole repository, so that many small files cannot exhaust memory.
pub const MAX_ALIAS_BYTES: usize = 128 * MIB;
/// The nesting depth of a document, of directories and of kustomizations.
pub const MAX_DEPTH: usize = muster_object::patch::MAX_DEPTH;
/// The length of an image reference after an override.
pub const MAX_IMAGE_BYTES: usize = 1024;
/// The number of documents in a repository.
pub const MAX_DOCUMENTS: usize = 500_000;
/// The number of clusters in a fleet.
pub const MAX_CLUSTERS: usize = 20_000;
