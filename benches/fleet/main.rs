//! `cargo bench` prints every table; `cargo bench -- real scale` prints some. Linux only, since it reads /proc.
//!
//! `CLUSTERS` and `APPS` change the size of `scale` and `rollout`. With `KEEP=1`, `scale` only starts a
//! fleet, which runs until Ctrl-C.

mod apps;
mod baseline;
mod commands;
mod fleet;
mod history;
mod measure;
mod pages;
mod real;
mod rollout;
mod scale;
mod simulated;
mod sources;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    muster_protocol::install_tls_provider();
    let sections: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_selected = |section: &str| sections.is_empty() || sections.iter().any(|argument| argument == section);
    if is_selected("real") {
        real::measure_latency().await?;
    }
    if is_selected("agent") {
        real::measure_agent_memory().await?;
    }
    if is_selected("scale") {
        scale::run().await?;
    }
    if is_selected("rollout") {
        rollout::run().await?;
    }
    if is_selected("history") {
        history::run().await?;
    }
    if is_selected("apps") {
        apps::run().await?;
    }
    if is_selected("sources") {
        sources::run().await?;
    }
    if is_selected("commands") {
        commands::run().await?;
    }
    Ok(())
}
