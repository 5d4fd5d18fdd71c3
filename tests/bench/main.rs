//! Every figure in `docs/performance.md`, each with both sides measured in this run.
//!
//! `cargo bench -p benchmarks`; add `-- <name>` for one of the parts that `main` names.

mod baseline;
mod baskets;
mod calls;
mod command;
mod commit;
mod compile;
mod erase;
mod eventful;
mod fetch;
mod first_load;
mod fold;
mod guest;
mod measure;
mod memory;
mod orders;
mod parcels;
mod past;
mod positions;
mod query;
mod server;
mod shop;
mod stored;
mod views;
mod wide;
mod write;

#[tokio::main]
async fn main() {
    if memory::run_as_child().await
        || write::run_as_child().await
        || fold::run_as_child().await
        || first_load::run_as_child().await
    {
        return;
    }
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_chosen = |part: &str| chosen.is_empty() || chosen.iter().any(|name| name == part);
    if is_chosen("query") {
        query::run().await;
    }
    if is_chosen("views") {
        views::run().await;
    }
    if is_chosen("past") {
        past::run().await;
    }
    if is_chosen("stored") {
        stored::run().await;
    }
    if is_chosen("wide") {
        wide::run().await;
    }
    if is_chosen("fetch") {
        fetch::run().await;
    }
    if is_chosen("write") {
        write::against_the_bare_client().await;
    }
    if is_chosen("loads") {
        write::other_loads().await;
    }
    if is_chosen("scaling") {
        write::scaling().await;
    }
    if is_chosen("retry") {
        server::look_up_after_a_retry().await;
    }
    if is_chosen("server") {
        server::run().await;
    }
    if is_chosen("catch-up") {
        server::catch_up_memory().await;
    }
    if is_chosen("erase") {
        erase::run().await;
    }
    if is_chosen("first-load") {
        first_load::run().await;
    }
    if is_chosen("growth") {
        first_load::growth();
    }
    if is_chosen("calls") {
        calls::run().await;
    }
    if is_chosen("fold") {
        fold::rates().await;
    }
    if is_chosen("positions") {
        positions::loads().await;
    }
    if is_chosen("poll") {
        positions::idle_polls().await;
    }
    if is_chosen("recheck") {
        fold::rechecks().await;
    }
    if is_chosen("fold-memory") {
        fold::memory().await;
    }
    if is_chosen("idle") {
        guest::idle_followers().await;
    }
    if is_chosen("wake") {
        guest::wake_ups().await;
    }
    if is_chosen("start") {
        guest::first_start().await;
    }
    if is_chosen("command") {
        command::run().await;
    }
    if is_chosen("commit") {
        commit::run().await;
    }
    if is_chosen("memory") {
        memory::run();
    }
    if is_chosen("compile") {
        compile::run().await;
    }
}
