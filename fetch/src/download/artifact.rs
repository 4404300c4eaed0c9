//! Downloads an OCI artifact, as Flux, ORAS or Helm pushes it, and unpacks it into a commit.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
};

use git2::Repository;
use muster_manifests::SourceVersion;
use oci_client::{
    annotations::{
        ORG_OPENCONTAINERS_IMAGE_REVISION as REVISION, ORG_OPENCONTAINERS_IMAGE_SOURCE as SOURCE,
        ORG_OPENCONTAINERS_IMAGE_TITLE as TITLE,
    },
    manifest::{ImageIndexEntry, OciDescriptor, OciManifest},
};

use super::{
    archive::{ArchiveLayout, FileEntry, normalize_path, read_archive},
    http::Http,
    limits::{SizeBudget, to_rejection, to_storage_error},
    registry::Registry,
    tree::TreeWriter,
};
use crate::error::FetchError;

const CHART_TYPE: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
/// The only layer of an artifact without content.
const EMPTY_TYPE: &str = "application/vnd.oci.empty.v1+json";
/// ORAS marks a directory with it.
const UNPACK_ANNOTATION: &str = "io.deis.oras.content.unpack";
const MAX_MANIFEST_COUNT: usize = 32;
const MAX_LAYER_COUNT: usize = 10_000;
const MAX_SUBJECT_CHARS: usize = 300;

type Annotations = BTreeMap<String, String>;

enum LayerContent {
    Archive(ArchiveLayout),
    /// One file, with its path.
    File(String),
}

struct Layer {
    descriptor: OciDescriptor,
    content: LayerContent,
    /// Where it starts in the file to which all layers are downloaded.
    offset: u64,
}

fn get_annotation<'a>(annotations: &'a Option<Annotations>, name: &str) -> Option<&'a str> {
    annotations.as_ref()?.get(name).map(String::as_str)
}

fn classify_layer(layer: &OciDescriptor, is_only_layer: bool) -> Result<LayerContent, FetchError> {
    let is_compressed_tar =
        |name: &str| ["tar+gzip", ".tar.gz", ".tar.gzip", ".tgz"].iter().any(|end| name.ends_with(end));
    let is_archive = |title: &str| {
        get_annotation(&layer.annotations, UNPACK_ANNOTATION) == Some("true")
            || is_compressed_tar(&layer.media_type)
            // ORAS gives every file the media type of a tar archive, so that type proves nothing.
            || (is_only_layer && is_compressed_tar(title))
    };
    Ok(match get_annotation(&layer.annotations, TITLE) {
        _ if layer.media_type == CHART_TYPE => LayerContent::Archive(ArchiveLayout::Chart),
        Some(title) if !is_archive(title) => LayerContent::File(normalize_path(title)?),
        _ => LayerContent::Archive(ArchiveLayout::Plain),
    })
}

/// Whether an index entry describes another one, as BuildKit's provenance does.
fn is_attestation(entry: &ImageIndexEntry) -> bool {
    get_annotation(&entry.annotations, "vnd.docker.reference.type").is_some()
}

/// Reads the manifest `digest`, and each that it lists if it is an index. Returns their distinct layers, and their
/// annotations, of which the outermost win.
fn list_layers(registry: &mut Registry, digest: &str, max_mib: u64) -> Result<(Vec<Layer>, Annotations), FetchError> {
    let (mut layers, mut annotations) = (Vec::new(), Annotations::new());
    let mut pending_digests = VecDeque::from([digest.to_owned()]);
    let (mut layer_keys, mut manifest_count, mut offset) = (HashSet::new(), 1, 0);
    let mut budget = SizeBudget::new("the download", max_mib);
    while let Some(digest) = pending_digests.pop_front() {
        let manifest = serde_json::from_slice(&registry.fetch_manifest(&digest)?)
            .map_err(|_| to_rejection(format!("{digest} is neither an OCI image manifest nor an index")))?;
        let (mut descriptors, own_annotations) = match manifest {
            OciManifest::Image(manifest) => (manifest.layers, manifest.annotations),
            OciManifest::ImageIndex(index) => {
                manifest_count += index.manifests.len();
                let entries = index.manifests.into_iter().filter(|entry| !is_attestation(entry));
                pending_digests.extend(entries.map(|entry| entry.digest));
                (Vec::new(), index.annotations)
            }
        };
        for (name, value) in
            own_annotations.into_iter().flatten().filter(|(name, _)| [REVISION, SOURCE].contains(&&**name))
        {
            annotations.entry(name).or_insert(value);
        }
        // A chart's other layer is its provenance file.
        let is_chart = descriptors.iter().any(|layer| layer.media_type == CHART_TYPE);
        descriptors
            .retain(|layer| if is_chart { layer.media_type == CHART_TYPE } else { layer.media_type != EMPTY_TYPE });
        let is_only_layer = descriptors.len() == 1;
        for mut descriptor in descriptors {
            let title = get_annotation(&descriptor.annotations, TITLE).map(String::from);
            if layer_keys.insert((descriptor.digest.clone(), title)) {
                let size = u64::try_from(descriptor.size).map_err(|_| to_rejection("a layer's size is negative"))?;
                budget.charge_bytes(size)?;
                let content = classify_layer(&descriptor, is_only_layer)?;
                descriptor.annotations = None;
                layers.push(Layer { descriptor, content, offset });
                offset += size;
            }
        }
        if manifest_count > MAX_MANIFEST_COUNT || layers.len() > MAX_LAYER_COUNT {
            let limits = format!("{MAX_MANIFEST_COUNT} manifests or {MAX_LAYER_COUNT} layers");
            return Err(to_rejection(format!("the artifact exceeds the limit of {limits}")));
        }
    }
    if layers.is_empty() { Err(to_rejection("the artifact has no layers")) } else { Ok((layers, annotations)) }
}

fn unpack_layers(layers: &[Layer], mut file: &File, max_mib: u64, tree: &mut TreeWriter) -> Result<(), FetchError> {
    let mut budget = SizeBudget::new("the unpacked content", max_mib);
    for Layer { descriptor, content, offset } in layers {
        file.seek(SeekFrom::Start(*offset)).map_err(to_storage_error)?;
        let size = descriptor.size as u64;
        let mut reader = BufReader::new(file.take(size));
        let result = match content {
            LayerContent::Archive(layout) => read_archive(reader, *layout, &mut budget, |file| tree.add_file(file)),
            LayerContent::File(path) => (budget.charge_entry(size))
                .and_then(|()| tree.add_file(FileEntry { path, is_link: false, size, content: &mut reader })),
        };
        result.map_err(|error| error.with_context(format!("layer {:.19}", descriptor.digest)))?;
    }
    Ok(())
}

/// Finds the commit in a revision, which Flux writes as `main@sha1:HASH` or `main/HASH`, and other tools as `HASH`.
fn parse_origin_commit(revision: &str) -> Option<String> {
    let hash = revision.rsplit([':', '/', '@']).next()?;
    ([40, 64].contains(&hash.len()) && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| hash.to_lowercase())
}

/// Formats the revision and its repository on one line, without the credentials that CI systems put in a remote's URL.
fn format_subject(annotations: &Annotations) -> String {
    let source = annotations.get(SOURCE).map(|url| match url.split_once("://") {
        Some((scheme, address)) => format!("{scheme}://{}", address.rsplit('@').next().unwrap_or(address)),
        None => url.clone(),
    });
    let parts: Vec<_> = annotations.get(REVISION).cloned().into_iter().chain(source).collect();
    parts.join(" from ").chars().filter(|c| !c.is_control()).take(MAX_SUBJECT_CHARS).collect()
}

/// Downloads the artifact `digest` into `repository`. The result has no `tag`.
pub(super) fn download_artifact(
    http: &Http,
    registry: &mut Registry,
    digest: &str,
    repository: &Repository,
) -> Result<SourceVersion, FetchError> {
    let (layers, annotations) = list_layers(registry, digest, http.max_mib)?;
    let file = http.create_temporary_file()?;
    let blobs: Vec<_> = layers.iter().map(|layer| (&layer.descriptor, layer.offset)).collect();
    registry.download_blobs(&blobs, &file)?;
    // The dry run keeps the objects of a rejected artifact out of the repository.
    unpack_layers(&layers, &file, http.max_mib, &mut TreeWriter::new(None))?;
    let mut tree = TreeWriter::new(Some(repository));
    unpack_layers(&layers, &file, http.max_mib, &mut tree)?;
    Ok(SourceVersion {
        id: digest.into(),
        unpacked_commit: Some(tree.write_commit(digest)?.to_string()),
        origin_commit: annotations.get(REVISION).and_then(|revision| parse_origin_commit(revision)),
        subject: format_subject(&annotations),
        ..SourceVersion::default()
    })
}
