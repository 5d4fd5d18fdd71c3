//! `run`: follows until a signal.

use std::io;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::console::{Outcome, Outcomes, Report, Stop};
use crate::sink::pipeline::builder::Pipeline;
use crate::sink::pipeline::running::RunningPipeline;

/// How often the status is looked at, and how often an aggregate that is behind says how far it has come.
const TICK: Duration = Duration::from_millis(250);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn run(pipeline: &Pipeline) -> Outcomes<Report> {
    let signal = signal().map_err(|error| Stop(Outcome::Failed, format!("signals cannot be received: {error}")))?;
    let mut signal = std::pin::pin!(signal);
    let running = tokio::select! {
        running = pipeline.start() => running?,
        () = &mut signal => return Ok(Report { json: json!({}), ..Report::default() }),
    };
    tracing::info!(aggregates = pipeline.members.len(), "following");
    tokio::select! {
        () = log_progress(&running) => {}
        () = signal => tracing::info!("shutting down"),
    }
    let status = running.status();
    running.shutdown().await?;
    Ok(Report { json: json!(status), ..Report::default() })
}

/// It listens from this call on, so that a signal during the start is not fatal.
#[cfg(unix)]
fn signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

/// Logs each aggregate that becomes current, and the rate of each aggregate that is not.
async fn log_progress(running: &RunningPipeline) {
    // For each aggregate: whether it was current, and the time and the count of commits at its last line.
    let mut last = Vec::from_iter(running.status().aggregates.iter().map(|_| (false, Instant::now(), 0)));
    loop {
        sleep(TICK).await;
        for (now, (was_current, time, earlier)) in running.status().aggregates.iter().zip(&mut last) {
            let (aggregate, commits) = (format_args!("{}/{}", now.context, now.aggregate), now.stats.commits);
            if now.is_current && !*was_current {
                tracing::info!(%aggregate, commits, "current");
            } else if !now.is_current && time.elapsed() >= LINE_INTERVAL {
                let per_second = commits.saturating_sub(*earlier) / time.elapsed().as_secs();
                tracing::info!(%aggregate, commits, per_second, "not current");
            } else if !now.is_current {
                *was_current = false;
                continue;
            }
            (*was_current, *time, *earlier) = (now.is_current, Instant::now(), commits);
        }
    }
}
