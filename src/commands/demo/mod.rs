//! `muster demo`: local control planes, with this executable as their hub and agents.

mod fleet;
mod repository;

use std::{io::BufRead, path::PathBuf, process::ExitCode, time::Duration};

use fleet::{FAILOVER_SECONDS, Fleet};
use muster_sandbox::programs;

/// The arguments of `muster demo`.
#[derive(clap::Args)]
pub struct Demo {
    /// A fleet to run instead of the example. A Git repository is tracked, and a plain directory is copied. An empty or
    /// missing directory receives the example, and is kept after the demo
    #[arg(long, value_name = "PATH")]
    repo: Option<PathBuf>,
}

/// The timeout for the first sync. A fleet from `--repo` may never become healthy.
const FIRST_SYNC_TIMEOUT: Duration = Duration::from_secs(30);

impl Demo {
    /// Runs the demo in a temporary directory until SIGTERM or SIGINT.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::shutdown::run_until_signal(tokio::runtime::Builder::new_multi_thread(), async |stop| {
            let directory = tempfile::Builder::new().prefix("muster-demo-").tempdir()?;
            let result = stop.run_until_cancelled(self.run_fleet(directory.path())).await;
            eprintln!("\nThe demo has stopped, and its clusters are gone.");
            result.unwrap_or(Ok(()))
        })
    }

    async fn run_fleet(self, directory: &std::path::Path) -> anyhow::Result<()> {
        let (repo_argument, temporary_directory) = (self.repo.clone(), directory.to_owned());
        // Fetching a source blocks, which an async task must not.
        let prepare = move || repository::prepare_repository(repo_argument.as_deref(), &temporary_directory);
        let repository = tokio::task::spawn_blocking(prepare).await??;
        let kubectl = programs::KUBECTL.get_path().await?;
        let fleet = Fleet::start(&repository, directory).await?;
        eprintln!("Waiting for the first sync...");
        if let Ok(sync_result) = tokio::time::timeout(FIRST_SYNC_TIMEOUT, fleet.wait_until_synced()).await {
            sync_result?;
        }
        let script_path = directory.join("env.sh");
        std::fs::write(&script_path, fleet.format_shell_script(&repository.path, &kubectl)?)?;
        let first_cluster = fleet.list_cluster_names().next().unwrap_or_default();
        let suggestions = match repository.is_example {
            true => {
                "  kubectl --context us-east1 -n shop get pods
  kubectl --context us-east1 -n shop scale deployment payments --replicas 1    # repaired at once
  muster history
  perl -pi -e 's/replicas: 8/replicas: 12/' storefront/app.yaml
  muster diff . --base HEAD                                                    # what a commit would do
  git commit -am 'More storefronts' && muster wait"
            }
            false => "  kubectl get pods --all-namespaces\n  muster history",
        };
        println!(
            "
muster is running. The control planes are real; the kubelets are simulated, so no container runs.
Admission webhooks, conversion webhooks and aggregated API servers are never called.

Dashboard: {link}
  The link signs you in once; `muster dashboard` prints another.
  Your browser will warn about the certificate, which comes from the hub's own CA.

In another terminal:
  . {script_path}    # enters the repository, {repository}
  muster status
{suggestions}

Here, type `cut {first_cluster}` to cut that cluster off and see its replicas fail over after {FAILOVER_SECONDS} s,
and `restore {first_cluster}` to bring it back. Ctrl-C ends the demo.",
            link = fleet.create_sign_in_link().await?,
            script_path = script_path.display(),
            repository = repository.path.display(),
        );
        tokio::select! {
            error = fleet.wait_for_failure() => Err(error),
            never = fleet.report_disabled_extensions() => never,
            never = handle_input(&fleet) => never,
        }
    }
}

async fn handle_input(fleet: &Fleet) -> anyhow::Result<()> {
    let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    while let Some(line) = lines.recv().await {
        let words: Vec<_> = line.split_whitespace().collect();
        match (&words[..], words.get(1).and_then(|name| fleet.find_hub_proxy(name))) {
            ([], _) => {}
            (["cut", name], Some(proxy)) => {
                proxy.cut();
                println!("{name} cannot reach the hub now. It keeps running, and its agent keeps repairing drift.");
            }
            (["restore", name], Some(proxy)) => {
                proxy.restore();
                println!("{name} can reach the hub again.");
            }
            _ => println!(
                "Type `cut` or `restore`, and one of: {}",
                fleet.list_cluster_names().collect::<Vec<_>>().join(", ")
            ),
        }
    }
    std::future::pending().await
}
