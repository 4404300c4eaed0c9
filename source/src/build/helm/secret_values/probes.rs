//! Renders a chart with probes of increasing variety, to find out which texts it copies unchanged.

use std::collections::{BTreeMap, BTreeSet};

use muster_manifests::BuildError;
use muster_object::{
    Digest,
    secret_values::{SecretValue, TextFeature},
};
use serde_json::Value;

use super::{
    checksums::ChecksumDependencies,
    comparison::{Checksum, Mismatch, compare_renders},
};
use crate::build::{RenderedFiles, generated::parse_objects};

/// The probe of level N has the first N of these. A chart must copy that of level 0.
const LEVELS: [TextFeature; 5] =
    [TextFeature::Long, TextFeature::UpperCase, TextFeature::Punctuation, TextFeature::Special, TextFeature::LineBreak];

/// Returns a text that only `alias` gets. Level 0 sorts before any alias, and the others mostly after.
fn create_probe(alias: &str, level: usize) -> String {
    let tag = &Digest::hash_bytes(alias).to_string()[..8];
    if level == 0 {
        return format!("a{tag}.probe-7.example-tl.net");
    }
    let start = format!("z{tag}{}", ".long-probe".repeat(28));
    let punctuation = format!("{}z", TextFeature::PUNCTUATION);
    let parts = [&start, "_QZ", &punctuation, " '\"\\&<>#{}[]`é: z", "\nz\n"];
    let prefix = if LEVELS[..level].contains(&TextFeature::Special) { "*" } else { "" };
    format!("{prefix}{}", parts[..level].concat())
}

/// Renders the chart with each alias that is a key replaced by its text.
type RenderFn<'a> = dyn Fn(&BTreeMap<String, String>) -> Result<RenderedFiles, BuildError> + 'a;

/// A chart's output with aliases, and the means to render it again.
pub(super) struct Prober<'a> {
    pub files: &'a RenderedFiles,
    /// Those of `files`, each with the index of its file.
    pub objects: &'a [(usize, Value)],
    pub render: &'a RenderFn<'a>,
}

impl Prober<'_> {
    /// Forbids in each of `values` the features that the chart does not copy. Returns the checksums that cover them.
    pub fn restrict_values(
        &self,
        values: &mut BTreeMap<String, SecretValue>,
    ) -> Result<ChecksumDependencies, BuildError> {
        let aliases = Vec::from_iter(values.keys().cloned());
        let mut dependencies = ChecksumDependencies::new();
        self.find_checksums(&aliases, values, &mut dependencies)?;
        let mut aliases_by_level = BTreeMap::<_, Vec<_>>::new();
        for alias in aliases {
            let level = LEVELS.iter().position(|feature| values[&alias].forbidden.contains(feature));
            aliases_by_level.entry(level.unwrap_or(LEVELS.len())).or_default().push(alias);
        }
        for (level, aliases) in aliases_by_level {
            for (alias, level) in self.find_levels(&aliases, level)? {
                values.get_mut(alias).expect("it is one of their keys").forbidden.extend(&LEVELS[level..]);
            }
        }
        Ok(dependencies)
    }

    /// Returns the checksums that change if `aliases` get their probes of `level`, unless anything else does.
    fn run_probes(&self, aliases: &[String], level: usize) -> Result<Result<BTreeSet<Checksum>, Mismatch>, BuildError> {
        let probes = aliases.iter().map(|alias| (alias.clone(), create_probe(alias, level))).collect();
        match (self.render)(&probes).and_then(|files| parse_objects(&files)) {
            Ok(probed) => Ok(compare_renders(self.objects, probed, &probes)),
            Err(error) if error.is_transient() => Err(error),
            Err(error) => Ok(Err(Mismatch::Failure(error))),
        }
    }

    /// Bisects `aliases` until it is known which of them each checksum covers, or which one the chart does not copy.
    fn find_checksums(
        &self,
        aliases: &[String],
        values: &BTreeMap<String, SecretValue>,
        dependencies: &mut ChecksumDependencies,
    ) -> Result<(), BuildError> {
        match (self.run_probes(aliases, 0)?, aliases) {
            (Ok(checksums), _) if checksums.is_empty() => {}
            (Ok(checksums), [alias]) => {
                checksums
                    .into_iter()
                    .for_each(|checksum| dependencies.entry(checksum).or_default().push(alias.clone()));
            }
            (Err(mismatch), [alias]) => return Err(self.describe_mismatch(mismatch, &values[alias])),
            (result, _) => {
                for half in aliases.chunks(aliases.len().div_ceil(2)) {
                    self.find_checksums(half, values, dependencies)?;
                }
                // Each half passes by itself, as when the chart compares two values.
                result.map_err(|mismatch| self.describe_mismatch(mismatch, &values[&aliases[0]]))?;
            }
        }
        Ok(())
    }

    /// Returns for each of `aliases` the highest level up to `level` whose probe the chart copies.
    fn find_levels<'a>(&self, aliases: &'a [String], level: usize) -> Result<Vec<(&'a String, usize)>, BuildError> {
        if level == 0 || self.run_probes(aliases, level)?.is_ok() {
            return Ok(aliases.iter().map(|alias| (alias, level)).collect());
        }
        if aliases.len() == 1 {
            return self.find_levels(aliases, level - 1);
        }
        let (first, second) = aliases.split_at(aliases.len() / 2);
        Ok([self.find_levels(first, level)?, self.find_levels(second, level)?].concat())
    }

    fn describe_mismatch(&self, mismatch: Mismatch, value: &SecretValue) -> BuildError {
        let create_error = |effect: &str| {
            BuildError::InvalidInput(format!(
                "the chart does more than copy {value}, which only agents can read: with another value, {effect}"
            ))
        };
        match mismatch {
            Mismatch::Failure(error) => create_error(&format!("it fails: {error}")),
            Mismatch::ObjectCount => create_error("it renders other objects"),
            Mismatch::Field { object_index, name } => create_error(&format!("{name} changes in another way"))
                .in_file(self.files[self.objects[object_index].0].0.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_has_exactly_the_features_of_its_level() {
        for level in 0..=LEVELS.len() {
            let probe = create_probe("hidden-domain-0123456789", level);
            assert_eq!(Vec::from_iter(LEVELS.into_iter().filter(|feature| feature.is_in(&probe))), LEVELS[..level]);
            assert!(!TextFeature::TemplateSyntax.is_in(&probe));
        }
        assert_eq!(create_probe("", 0).len(), TextFeature::MAX_SHORT_LENGTH);
    }
}
