//! Lowers one source of an Application into a build.

use std::{collections::BTreeMap, sync::LazyLock};

use muster_object::{
    diff::join_pointer,
    names::{is_dns_label, is_dns_subdomain},
    sync_options::is_default,
};
use regex_lite::Regex;
use serde_json::{Value, json};

use super::{
    environment::BuildEnvironment,
    repository,
    spec::{Source, to_non_empty},
};
use crate::{
    BuildConventions, BuildRequest, ChartOptions, DirectoryOptions, FileReference, HelmParameter, KustomizeEdits,
    SourceRef, files::values::merge_helm_values, parse::lowering::LoweringContext, yaml,
};

/// The numbers at the start of a Kubernetes version. Argo CD drops what follows them.
static KUBE_VERSION_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*v?(\d+(?:\.\d+)+)").expect("the pattern is valid"));

/// What the sources of one Application share.
pub(super) struct SourceScope<'a> {
    /// The Application's name, with `NAMESPACE_` before it if it is not in Argo CD's own namespace.
    pub instance_name: String,
    pub project: &'a str,
    /// The destination's namespace. It may be empty.
    pub namespace: &'a str,
    /// The sources that have a `ref`, by that name.
    pub references: BTreeMap<&'a str, SourceRef>,
}

struct SourceLowering<'a, 'c> {
    context: &'a mut LoweringContext<'c>,
    scope: &'a SourceScope<'a>,
    source: &'a Source,
    /// The JSON Pointer to `source`.
    pointer: &'a str,
    environment: BuildEnvironment<'a>,
}

/// The build of `source`, which is at `pointer` and has a `path` or a `chart`.
pub(super) fn lower_source(
    context: &mut LoweringContext,
    scope: &SourceScope,
    pointer: &str,
    source: &Source,
) -> Option<BuildRequest> {
    let environment = BuildEnvironment::new([
        ("ARGOCD_APP_NAME", scope.instance_name.as_str()),
        ("ARGOCD_APP_NAMESPACE", scope.namespace),
        ("ARGOCD_APP_PROJECT_NAME", scope.project),
        ("ARGOCD_APP_SOURCE_REPO_URL", source.repo_url.as_str()),
        ("ARGOCD_APP_SOURCE_PATH", source.path.as_str()),
        ("ARGOCD_APP_SOURCE_TARGET_REVISION", source.target_revision.as_str()),
    ]);
    SourceLowering { context, scope, source, pointer, environment }.lower_build()
}

impl SourceLowering<'_, '_> {
    fn fail<T>(&mut self, field: &str, message: impl Into<String>) -> Option<T> {
        self.context.fail(format!("{}/{field}", self.pointer), message)
    }

    fn warn(&mut self, field: &str, message: &str) {
        self.context.warn(format!("{}/{field}", self.pointer), message);
    }

    fn substitute_text(&mut self, field: &str, text: &str) -> String {
        self.environment.substitute_text(self.context, &format!("{}/{field}", self.pointer), text)
    }

    fn lower_build(&mut self) -> Option<BuildRequest> {
        let source = self.source;
        if source.plugin.is_some() {
            return self.fail("plugin", "config management plugins are not supported");
        }
        if !is_default(&source.directory.jsonnet) {
            return self.fail("directory/jsonnet", "Jsonnet is not supported");
        }
        let mut build = BuildRequest::default();
        if repository::has_remote_chart(source) {
            build.helm.chart = Some(repository::lower_chart(self.context, self.pointer, source)?);
            build.requires_helm = true;
        } else if source.path.starts_with('/') {
            return self.fail("path", "`path` must be relative to the repository's root");
        } else {
            build.source = Some(repository::lower_file_source(self.context, self.pointer, source)?);
            let segments: Vec<_> = source.path.split('/').filter(|segment| !["", "."].contains(segment)).collect();
            build.path = if segments.is_empty() { ".".into() } else { segments.join("/") };
        }
        build.helm.namespace = to_non_empty(self.scope.namespace).unwrap_or_else(|| "default".into());
        build.helm.release = self.context.key.name().to_owned();
        build.helm.values = json!({}).to_string();
        build.tool_options.conventions = BuildConventions::ArgoCd;
        match source.list_tool_sections()[..] {
            [] => {}
            ["helm"] => self.lower_helm(&mut build)?,
            ["kustomize"] => self.lower_kustomize(&mut build)?,
            [_] => self.lower_directory(&mut build),
            [first, second, ..] => {
                return self.fail(second, format!("a source cannot have both `{first}` and `{second}`"));
            }
        }
        build.tool_options.chart.application_name = Some(self.scope.instance_name.clone());
        Some(build)
    }

    fn lower_directory(&self, build: &mut BuildRequest) {
        let directory = &self.source.directory;
        build.tool_options.directory = DirectoryOptions {
            is_required: true,
            is_recursive: directory.recurse,
            include: directory.include.clone(),
            exclude: directory.exclude.clone(),
            reads_any_extension: directory.disable_extension_filter,
        };
    }

    /// Sets the version and the APIs that charts see. `section` is the name of the section that has them.
    fn lower_capabilities(
        &mut self,
        build: &mut BuildRequest,
        section: &str,
        kube_version: &str,
        api_versions: &[String],
    ) -> Option<()> {
        build.helm.api_versions = api_versions.to_vec();
        if !kube_version.is_empty() {
            let Some(captures) = KUBE_VERSION_PATTERN.captures(kube_version) else {
                return self.fail(&format!("{section}/kubeVersion"), "`kubeVersion` must be a version such as 1.34.0");
            };
            build.helm.kube_version = Some(captures[1].to_owned());
        }
        Some(())
    }

    fn lower_helm(&mut self, build: &mut BuildRequest) -> Option<()> {
        let helm = &self.source.helm;
        if !helm.release_name.is_empty() {
            if !is_dns_subdomain(&helm.release_name) {
                return self
                    .fail("helm/releaseName", "`releaseName` is lower-case letters, digits and inner dashes or dots");
            }
            build.helm.release.clone_from(&helm.release_name);
        }
        if !helm.namespace.is_empty() && !is_dns_label(&helm.namespace) {
            return self
                .fail("helm/namespace", "a namespace is at most 63 lower-case letters, digits and inner dashes");
        }
        if !["", "v3", "v4"].contains(&helm.version.as_str()) {
            self.warn("helm/version", "`version` is ignored: every chart is rendered by the program that --helm names");
        }
        if helm.pass_credentials {
            self.warn(
                "helm/passCredentials",
                "`passCredentials` is ignored: only the repository's own host gets its credentials",
            );
        }
        build.requires_helm = true;
        build.helm.values = self.lower_values()?.to_string();
        build.helm.options.skips_crds = helm.skip_crds;
        let mut chart = ChartOptions {
            release_namespace: to_non_empty(&helm.namespace),
            ignores_missing_values_files: helm.ignore_missing_value_files,
            skips_schema_validation: helm.skip_schema_validation,
            ..ChartOptions::default()
        };
        for (index, path) in helm.value_files.iter().enumerate() {
            chart.values_files.push(self.lower_file_reference(&format!("helm/valueFiles/{index}"), path));
        }
        for (index, parameter) in helm.parameters.iter().enumerate() {
            chart.parameters.push(HelmParameter {
                name: parameter.name.clone(),
                value: self.substitute_text(&format!("helm/parameters/{index}"), &parameter.value),
                force_string: parameter.force_string,
            });
        }
        for (index, parameter) in helm.file_parameters.iter().enumerate() {
            let file = self.lower_file_reference(&format!("helm/fileParameters/{index}/path"), &parameter.path);
            chart.file_parameters.push((parameter.name.clone(), file));
        }
        build.tool_options.chart = chart;
        self.lower_capabilities(build, "helm", &helm.kube_version, &helm.api_versions)
    }

    /// The inline values, as a map.
    fn lower_values(&mut self) -> Option<Value> {
        let helm = &self.source.helm;
        let (field, documents) = match &helm.values_object {
            Value::Null => match yaml::from_slice(helm.values.as_bytes()) {
                Ok(documents) => ("values", documents),
                Err(yaml::Error { line, message }) => {
                    return self.fail("helm/values", format!("in line {line} of `values`: {message}"));
                }
            },
            object => ("valuesObject", vec![object.clone()]),
        };
        let mut values = json!({});
        for document in documents.into_iter().filter(|document| !document.is_null()) {
            if !document.is_object() {
                return self.fail(&format!("helm/{field}"), format!("`{field}` must hold a map"));
            }
            merge_helm_values(&mut values, document);
        }
        Some(values)
    }

    /// As in Argo CD, a first segment that is no source's `ref` is a variable.
    fn lower_file_reference(&mut self, field: &str, path: &str) -> FileReference {
        let referenced = path.strip_prefix('$').and_then(|path| path.split_once('/'));
        match referenced.and_then(|(name, path)| Some((self.scope.references.get(name)?, path))) {
            Some((source, path)) => {
                FileReference::InSource { source: Some(source.clone()), path: self.substitute_text(field, path) }
            }
            None => FileReference::Local(self.substitute_text(field, path)),
        }
    }

    fn substitute_map(&mut self, field: &str, map: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        map.iter().map(|(key, value)| (key.clone(), self.substitute_text(&join_pointer(field, key), value))).collect()
    }

    fn lower_kustomize(&mut self, build: &mut BuildRequest) -> Option<()> {
        let kustomize = &self.source.kustomize;
        if !kustomize.version.is_empty() {
            self.warn("kustomize/version", "`version` is ignored: every build uses the program that --kustomize names");
        }
        let mut replicas = BTreeMap::new();
        for (index, entry) in kustomize.replicas.iter().enumerate() {
            let text = entry.count.as_str().map_or_else(|| entry.count.to_string(), String::from);
            let Ok(count) = text.parse() else {
                return self
                    .fail(&format!("kustomize/replicas/{index}/count"), "`count` must be a whole number from 0");
            };
            replicas.insert(entry.name.clone(), count);
        }
        let image_arguments = (kustomize.images.iter().enumerate())
            .map(|(index, image)| self.substitute_text(&format!("kustomize/images/{index}"), image))
            .collect();
        let annotations = if kustomize.common_annotations_envsubst {
            self.substitute_map("kustomize/commonAnnotations", &kustomize.common_annotations)
        } else {
            kustomize.common_annotations.clone()
        };
        build.tool_options.kustomize = KustomizeEdits {
            is_required: true,
            namespace: to_non_empty(&kustomize.namespace),
            name_prefix: to_non_empty(&kustomize.name_prefix),
            name_suffix: to_non_empty(&kustomize.name_suffix),
            patches: kustomize.patches.clone(),
            image_arguments,
            components: kustomize.components.clone(),
            ignores_missing_components: kustomize.ignore_missing_components,
            replicas,
            labels: self.substitute_map("kustomize/commonLabels", &kustomize.common_labels),
            forces_labels: kustomize.force_common_labels,
            labels_skip_selectors: kustomize.label_without_selector,
            labels_include_templates: kustomize.label_include_templates,
            annotations,
            forces_annotations: kustomize.force_common_annotations,
            ..KustomizeEdits::default()
        };
        self.lower_capabilities(build, "kustomize", &kustomize.kube_version, &kustomize.api_versions)
    }
}
