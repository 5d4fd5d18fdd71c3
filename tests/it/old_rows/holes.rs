//! The views of past states, over a history that lacks commits.

use clickhouse_sink::{DdlMode, DifferenceKind};

use super::time::{Past, at, two_versions};
use super::*;
use crate::following::{Journal, load};

const TTL: &str = "toDateTime(commit_time) + INTERVAL 20000 DAY";
const NOW: &str = "'2024-01-01T00:00:00Z'";

fn version(cents: u64) -> Commit<Past> {
    Commit::new("a", cents, time(), &Past { cents }).unwrap()
}

/// What `_state_at` and `_timeline` give for the current state, or their errors.
async fn past(db: &Database) -> [String; 2] {
    let timeline = db.try_query("SELECT max(cents) FROM $db.sales_order_timeline", "TSV").await;
    [at(db, NOW, "UTC").await, timeline.unwrap_or_else(|error| error.to_string())]
}

async fn assert_past_fails(db: &Database) {
    for error in past(db).await {
        assert_mentions(error, &["may lack commits", "generation", "write_missing", "sales_order_history_holes"]);
    }
}

#[tokio::test]
async fn an_operators_ttl_stays_and_fails_the_past_also_once_it_is_removed() {
    let (db, _sink) = two_versions().await;
    let alter = async |change: &str| db.query(&format!("ALTER TABLE $db.sales_order_state_events {change}")).await;
    let later = "toDateTime(commit_time) + toIntervalDay(least(20000, 30000))";
    alter(&format!("MODIFY TTL {later} RECOMPRESS CODEC(Delta(4), ZSTD(1))")).await;
    connect::<Past>(&db).await;
    assert_eq!(past(&db).await, ["2", "2"], "this TTL deletes nothing");

    for rules in [&format!("{later} RECOMPRESS CODEC(ZSTD(1)), {later}"), TTL] {
        alter(&format!("MODIFY TTL {rules}")).await;
        past(&db).await.iter().for_each(|error| assert_mentions(error, &["a TTL deletes commits"]));
    }
    connect::<Past>(&db).await;
    assert_mentions(objects(&db).await, &["toIntervalDay(20000)"]);
    alter("REMOVE TTL").await;
    assert_past_fails(&db).await;

    let sink = connect::<Past>(&db).await;
    assert_past_fails(&db).await;
    db.query("DROP VIEW $db.sales_order_history_holes").await;
    let validating = Sink::<Past>::connect(db.client(), options(&db).ddl(DdlMode::Validate)).await.unwrap_err();
    let outdated = ["state_at", "timeline"].map(|view| (DifferenceKind::OutdatedView, view));
    assert_eq!(kinds(validating.drift().unwrap()), outdated);
    run_script(&db, &sink.plan().await.unwrap()).await;
    assert_eq!(past(&db).await, ["2", "2"]);
}

#[tokio::test]
async fn a_history_that_was_off_for_a_while_fails_the_past_until_a_rebuild() {
    let (db, journal) = (Database::new(), Journal::of([version(1)]));
    load(&connect(&db).await, &journal, 0).await;
    journal.append([version(2)]);
    let without_history = connect_with(&db, options(&db).history(false)).await;
    load(&without_history, &journal, 0).await;
    assert_eq!(
        db.query("SHOW TABLES FROM $db WHERE engine = 'View' AND name NOT LIKE '%holes'").await.lines().count(),
        1
    );
    drop(without_history);

    let sink = connect(&db).await;
    assert_past_fails(&db).await;
    load(&sink, &journal, 1).await;
    assert_eq!(past(&db).await, ["2", "2"]);
    assert!(sink.plan().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_history_that_starts_late_fails_the_past_until_every_commit_is_written() {
    let (db, commits) = (Database::new(), [version(1), version(2)]);
    connect_with(&db, options(&db).history(false)).await.write(&commits).await.unwrap();
    let sink = connect(&db).await;
    assert_past_fails(&db).await;
    sink.write_missing(&commits).await.unwrap();
    db.query("DROP VIEW $db.sales_order_history_holes").await;
    connect::<Past>(&db).await;
    assert_eq!(past(&db).await, ["2", "2"]);
}

#[tokio::test]
async fn under_the_option_for_a_ttl_no_view_of_the_past_is_made_or_left() {
    let (db, _sink) = two_versions().await;
    // A view of an earlier release has no check of its own.
    let released = Past::VIEWS[2].select().replace("FROM `", "FROM $db.`");
    let lineage = format!("clickhouse-sink lineage/1 0:{}", Past::VIEWS[2].fingerprint());
    db.query(&format!("CREATE OR REPLACE VIEW $db.sales_order_state_at AS ({released}) COMMENT '{lineage}'")).await;
    for db in [db, Database::new()] {
        connect_with::<Past>(&db, options(&db).history_ttl(20_000 * DAY)).await;
        assert_eq!(db.query("SHOW TABLES FROM $db WHERE match(name, 'state_at|timeline')").await, "");
    }
}
