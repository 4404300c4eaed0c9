//! Finds the values that a chart generates, and renders fresh ones.
//!
//! | Module | Does |
//! |---|---|
//! | `analysis` | Compares renders, and writes placeholders |
//! | `fields`, `inference` | Find the fields that differ, and the variables within them |
//! | `classification`, `certificates` | Say what each variable is |
//! | `clock` | Makes the time differ between renders |
//! | `lookups` | Makes the values that a chart keeps with `lookup` differ between renders |
//! | `generator` | Stores a build's inputs, and renders them again |

mod analysis;
mod certificates;
mod classification;
mod clock;
mod fields;
mod generator;
mod inference;
mod lookups;

pub(super) use analysis::{describe_field, parse_objects};
pub(super) use classification::is_checksum_field;
pub(super) use generator::Invocation;
use lookups::LookupProbe;
use muster_manifests::{BuildError, yaml};

use super::{
    RenderedFiles,
    cache::OutputEntry,
    chart_files::ChartFiles,
    helm::PACKAGE_FILE,
    program::{Program, Workspace},
};

/// With two renders, text could agree or be valid base64 by chance too often.
const RENDER_COUNT: usize = 3;
/// For a chart with very short generated values, or with ones that no delimiter separates from their text.
const MAX_RENDER_COUNT: usize = 8;

/// The chart of a build.
#[derive(Clone, Copy)]
pub(super) struct Release<'a> {
    pub chart: &'a ChartFiles,
    pub namespace: &'a str,
    /// Returns the package that Helm renders for `chart`, or for a rewritten copy.
    pub pack: &'a dyn Fn(&ChartFiles) -> Result<Vec<u8>, BuildError>,
}

/// Runs `invocation` until its generated values are known, and returns its output with placeholders. If there are any,
/// saves what renders them in the cache `entry`.
pub(super) fn render_with_placeholders(
    program: &Program,
    workspace: &Workspace,
    Release { chart, namespace, pack }: Release,
    invocation: Invocation,
    entry: OutputEntry,
) -> Result<RenderedFiles, BuildError> {
    let mut values = invocation.read_values(workspace);
    let mut clock = clock::Clock::new(workspace, chart, &values);
    let mut render = || invocation.run(program, workspace, clock.advance()?.as_deref());
    let mut renders = vec![render()?, render()?];
    let probe = LookupProbe::new(chart, [&renders[0], &renders[1]], &values, namespace);
    if probe.is_none() && renders[0] == renders[1] {
        return Ok(renders.swap_remove(0));
    }
    let defaults = chart.files.get("values.yaml").and_then(|content| yaml::from_slice(content).ok());
    values.extend(defaults.into_iter().flatten());
    let analyze = |mut renders: Vec<RenderedFiles>,
                   render: &mut dyn FnMut(usize) -> Result<RenderedFiles, BuildError>| {
        let mut analyze_count = |render_count: usize| {
            while renders.len() < render_count {
                renders.push(render(renders.len())?);
            }
            analysis::analyze(&renders, &values, entry.key)
        };
        let analysis = analyze_count(RENDER_COUNT)?;
        if analysis.is_uncertain { analyze_count(MAX_RENDER_COUNT) } else { Ok(analysis) }
    };

    let mut probed_analysis = None;
    if let Some(probe) = probe {
        let mut render_probe = |sample_index| {
            workspace.write_file(PACKAGE_FILE, pack(&probe.rewrite_chart(chart, sample_index))?)?;
            render()
        };
        // The rewritten chart fails if it reads an object that is not found, and it may take other branches. In both
        // cases only the plain renders count.
        match render_probe(0) {
            Ok(sample) if probe.has_effect(&sample, 0) => match analyze(vec![sample.clone()], &mut render_probe) {
                Ok(analysis) if analysis.extractor.explains_difference(&sample, &renders[0]) => {
                    probed_analysis = Some(analysis)
                }
                Err(error) if error.is_transient() => return Err(error),
                _ => {}
            },
            Err(error) if error.is_transient() => return Err(error),
            _ => {}
        }
        workspace.write_file(PACKAGE_FILE, pack(chart)?)?;
    }
    let analysis = match probed_analysis {
        Some(analysis) => analysis,
        None if renders[0] == renders[1] => return Ok(renders.swap_remove(0)),
        None => analyze(renders, &mut |_| render())?,
    };
    if !analysis.extractor.is_empty() {
        generator::save(workspace, invocation, analysis.extractor, entry.directory)?;
    }
    Ok(analysis.files)
}
