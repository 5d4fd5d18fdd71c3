//! The metrics, as Prometheus's exporter prints them, and the status of a health endpoint.

use std::sync::atomic::Ordering;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::json;
use test_server::Database;

use crate::following::{Journal, load, orders};
use crate::support::*;

/// The value on the line of this metric that has this label.
pub fn reading(exporter: &PrometheusHandle, name: &str, label: &str) -> Option<f64> {
    let page = exporter.render();
    let line = page.lines().find(|line| line.starts_with(&format!("clickhouse_sink_{name}{{")) && line.contains(label));
    line?.rsplit(' ').next()?.parse().ok()
}

#[tokio::test]
async fn the_exporter_shows_writes_a_rebuild_failures_and_a_stop() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (exporter, _installed) = (recorder.handle(), metrics::set_default_local_recorder(&recorder));
    let (db, journal) = (Database::new(), Journal::of(commits(0..25)));
    let read = |name: &str| reading(&exporter, name, db.name()).unwrap();
    let is_in = |phase: &str| reading(&exporter, "follower_phase", &format!("phase=\"{phase}\"")) == Some(1.0);
    let sink = connect(&db).await;
    load(&sink, &journal, 0).await;
    assert!(sink.verify(journal.clone()).await.unwrap().is_intact());
    assert_eq!([read("commits_total"), read("verified_commits_total"), read("queued_commits")], [25.0, 25.0, 0.0]);
    assert_eq!(read("written_bytes_total"), sink.stats().bytes as f64);
    assert_eq!(json!(sink.stats())["commits"], 25);
    eventually("the first follower has stopped", async || is_in("stopped")).await;

    journal.hangs_at.store(20, Ordering::Relaxed);
    let follower = sink.follow(journal.clone(), orders(1)).unwrap();
    eventually("the rebuild shows its progress", async || read("follower_rebuilt_commits") == 20.0).await;
    assert!(is_in("rebuilding") && !is_in("stopped") && read("follower_commits_to_rebuild") == 25.0);
    let lag = read("follower_lag_seconds");
    eventually("the lag grows while the follower hangs", async || read("follower_lag_seconds") > lag + 0.5).await;

    journal.is_down.store(true, Ordering::Relaxed);
    journal.hangs_at.store(0, Ordering::Relaxed);
    eventually("a failure counts", async || read("follower_failures_total") > 0.0).await;
    assert_mentions(&json!(follower.status())["last_error"], &["the journal is down"]);
    journal.is_down.store(false, Ordering::Relaxed);
    follower.caught_up().await.unwrap();
    let is_current = async || is_in("following") && read("follower_lag_seconds") < lag + 0.5;
    eventually("the follower is current", is_current).await;
    let status = json!(follower.status());
    assert_eq!(
        [&status["newest_commit_time"], &status["rebuilt_commits"]],
        [&json!("2023-11-14T22:13:20.123000000Z"), &json!(0)]
    );

    let (manual, page) = (include_str!("../../docs/monitoring.md"), exporter.render());
    let names = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        std::collections::BTreeSet::from_iter(
            words.filter(|word| word.starts_with("clickhouse_sink_")).map(str::to_owned),
        )
    };
    assert_eq!(names(manual), names(&page));
    assert_mentions(
        page,
        &["context=\"sales\",aggregate=\"order\",follower=\"orders\"", "# HELP clickhouse_sink_retries_total"],
    );
}
