//! The local commands on repositories of several shapes, each at a typical size and at ten times that.

use std::path::Path;

use muster_sandbox::{
    Repository,
    workload::{self, Dialect, Workload},
};

use crate::measure::{self, print_heading, print_row};

type Files = Vec<(String, String)>;

/// Returns the median duration of three runs of the command, including process start.
pub async fn time_command(arguments: &[&str], repository: &Path) -> anyhow::Result<String> {
    let mut command = muster_sandbox::create_isolated_command(measure::get_program_path());
    command.args(arguments).current_dir(repository);
    measure::measure_median(3, async || measure::run_successfully(&mut command)).await
}

fn generate_reference(clusters: usize, apps: usize, dialect: Dialect) -> Files {
    Workload { clusters, apps, dialect }.generate_files().collect()
}

fn generate_single_file(apps: usize) -> Files {
    vec![("all.yaml".into(), generate_reference(3, apps, Dialect::Karmada).into_iter().map(|(_, text)| text).collect())]
}

fn generate_file_per_document(apps: usize) -> Files {
    let all = generate_single_file(apps).remove(0).1;
    all.split("---\n").enumerate().map(|(index, text)| (format!("{}/{index}.yaml", index / 100), text.into())).collect()
}

/// Generates a repository in which every cluster has a distinct image, and every app distinct weights.
fn generate_distinct_overrides(clusters: usize, apps: usize) -> Files {
    let distinct = |(index, (path, text)): (usize, (String, String))| {
        let mut count = 0;
        let parts = text.split_inclusive("eu.registry").flat_map(|part| part.split_inclusive("weight: "));
        let numbered = parts.map(|part| {
            count += 1;
            match part {
                _ if part.ends_with("eu.registry") => format!("{part}{count}"),
                _ if part.ends_with("weight: ") => format!("{part}{}", 1 + (index * 7 + count) % 97),
                _ => part.into(),
            }
        });
        (path, numbered.collect())
    };
    generate_reference(clusters, apps, Dialect::KubeFed).into_iter().enumerate().map(distinct).collect()
}

fn generate_large_crds(count: usize) -> Files {
    let field =
        |index| format!("            field{index}: {{type: string, description: {}}}\n", "Some words. ".repeat(20));
    let fields: String = (0..2000).map(field).collect();
    let definition = |index| {
        let text = format!(
            "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: k{index}s.example.com}}
spec:\n  group: example.com\n  scope: Namespaced\n  names: {{kind: K{index}, plural: k{index}s}}\n  versions:
    - name: v1\n      served: true\n      storage: true\n      schema:\n        openAPIV3Schema:\n          type: object
          properties:\n{fields}---
apiVersion: policy.karmada.io/v1alpha1\nkind: ClusterPropagationPolicy\nmetadata: {{name: k{index}}}
spec: {{resourceSelectors: [{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: k{index}s.example.com}}]}}\n"
        );
        (format!("definitions/{index}.yaml"), text)
    };
    generate_reference(3, 1, Dialect::Karmada).into_iter().chain((0..count).map(definition)).collect()
}

pub async fn run() -> anyhow::Result<()> {
    print_heading(
        "Offline commands",
        &["Repository", "`check`", "`render`, one cluster", "`render`, all", "`diff`", "`explain`"],
    );
    for (name, files) in [
        ("3 clusters, 300 apps", generate_reference(3, 300, Dialect::Karmada)),
        ("3 clusters, 3,000 apps", generate_reference(3, 3000, Dialect::Karmada)),
        ("500 clusters, 300 apps", generate_reference(500, 300, Dialect::Karmada)),
        ("5,000 clusters, 300 apps", generate_reference(5000, 300, Dialect::Karmada)),
        ("KubeFed, 50 clusters, 300 apps", generate_reference(50, 300, Dialect::KubeFed)),
        ("KubeFed, 500 clusters, 300 apps", generate_reference(500, 300, Dialect::KubeFed)),
        ("Distinct overrides and weights, 50 clusters, 300 apps", generate_distinct_overrides(50, 300)),
        ("Distinct overrides and weights, 500 clusters, 300 apps", generate_distinct_overrides(500, 300)),
        ("One file of 1,000 apps", generate_single_file(1000)),
        ("One file of 10,000 apps", generate_single_file(10_000)),
        ("2,000 files", generate_file_per_document(400)),
        ("20,000 files", generate_file_per_document(4000)),
        ("5 CRDs of 600 KB", generate_large_crds(5)),
        ("50 CRDs of 600 KB", generate_large_crds(50)),
    ] {
        let directory = tempfile::tempdir()?;
        let repository = Repository::init(directory.path())?;
        files.iter().try_for_each(|(path, text)| repository.write(path, text))?;
        repository.commit("The fleet")?;
        let app = workload::format_app_name(0);
        for (path, text) in files.iter().filter(|(_, text)| text.contains(&format!("{app}:v1"))) {
            repository.write(path, text.replace(&format!("{app}:v1"), &format!("{app}:v2")))?;
        }
        let cluster = workload::format_cluster_name(0);
        let object = format!("deployment/{app}");
        let commands: [&[&str]; 5] = [
            &["check"],
            &["render", "--cluster", &cluster],
            &["render"],
            &["diff", "--base", "HEAD"],
            &["explain", &object],
        ];
        let mut times = Vec::new();
        for arguments in commands {
            times.push(time_command(arguments, directory.path()).await?);
        }
        print_row(&[name].into_iter().chain(times.iter().map(String::as_str)).collect::<Vec<_>>());
    }
    Ok(())
}
