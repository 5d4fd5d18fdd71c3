//! The views of a fold's tables read no default.

use clickhouse_sink::{Commit, SinkField};

use super::*;

#[derive(Default, Serialize, SinkField)]
struct Line {
    cents: u64,
    #[serde(default)]
    tip: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier_tip: Option<u64>,
}

#[derive(Serialize, SinkField)]
struct OldLine {
    cents: u64,
}

macro_rules! releases {
    ($($old:ident, $new:ident: $($attribute:meta)?;)*) => {$(
        #[derive(Default, Serialize, ClickHouseSink)]
        #[sink(context = "sales", aggregate = "order", history_views, events = Paid, $($attribute)?)]
        struct $old {
            cents: u64,
            never: Option<u64>,
            #[sink(rows)]
            lines: Vec<OldLine>,
        }

        impl Fold for $old {
            type Event = Paid;

            fn apply(&mut self, event: &Paid) {
                self.cents += event.cents;
                self.lines.push(OldLine { cents: event.cents });
            }
        }

        #[derive(Default, Serialize, ClickHouseSink)]
        #[sink(context = "sales", aggregate = "order", history_views, events = Tipped, $($attribute)?)]
        struct $new {
            cents: u64,
            never: Option<u64>,
            #[serde(default)]
            tips: u64,
            last_tip: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            second_tip: Option<u64>,
            #[sink(rows)]
            lines: Vec<Line>,
        }

        impl Fold for $new {
            type Event = Tipped;

            fn apply(&mut self, event: &Tipped) {
                (self.cents, self.tips) = (self.cents + event.cents, self.tips + event.tip.unwrap_or(0));
                (self.second_tip, self.last_tip) = (self.last_tip, event.tip);
                self.lines.push(Line { cents: event.cents, tip: event.tip.unwrap_or(0), earlier_tip: self.second_tip });
            }
        }
    )*};
}

releases!(Old, New: ; OldStored, NewStored: stored = all;);

/// Each new column, and its sum over two streams of two events.
const NEW_COLUMNS: [(&str, &str); 7] = [
    ("tips) FROM $db.sales_order_state_flat", "4"),
    ("last_tip) FROM $db.sales_order_state_flat", "2"),
    ("second_tip) FROM $db.sales_order_history_flat", "2"),
    ("tips) FROM $db.sales_order_state_at(at = '2100-01-01')", "4"),
    ("tip) FROM $db.sales_order_state_flat__lines", "4"),
    ("earlier_tip) FROM $db.sales_order_state_flat__lines", "2"),
    ("tip) FROM $db.sales_order_event_paid", "4"),
];

async fn new_columns_fail_until_they_are_refolded<Old: Fold, New: Fold>() {
    let (db, store) = (Database::new(), Store::of(2, 2));
    let old = connect::<Old>(&db).await.follow(Unaware(store.source()), quick()).unwrap();
    old.caught_up().await.unwrap();
    old.shutdown().await.unwrap();

    let plan = Sink::<New>::plan_for(db.client(), options(&db)).await.unwrap();
    assert_mentions(&plan, &["A refold will follow", "`tips` fails on 2 of 2 rows", "`tip` fails on 4 of 4 rows"]);
    assert!(!plan.to_string().contains("serde(default)"), "{plan}");
    let sink = connect::<New>(&db).await;
    for (sum, _) in NEW_COLUMNS {
        assert_mentions(
            db.try_query(&format!("SELECT sum({sum}"), "TSV").await.unwrap_err(),
            &["refolds the old rows"],
        );
    }
    assert_eq!(db.query("SELECT sum(cents), count(never) FROM $db.sales_order_state_flat").await, "406\t0");

    sink.follow(store.source(), quick()).unwrap().caught_up().await.unwrap();
    for (sum, expected) in NEW_COLUMNS {
        assert_eq!(db.query(&format!("SELECT sum({sum}")).await, expected, "{sum}");
    }
    let plan = sink.plan().await.unwrap().to_string();
    assert!(plan.contains("A refold will follow") && !plan.contains("Nothing to do"), "{plan}");
}

#[tokio::test]
async fn a_new_column_fails_until_its_rows_are_refolded() {
    new_columns_fail_until_they_are_refolded::<Old, New>().await;
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_new_stored_column_fails_until_its_rows_are_refolded() {
    new_columns_fail_until_they_are_refolded::<OldStored, NewStored>().await;
}

#[tokio::test]
async fn a_column_that_rows_may_leave_out_fails_until_the_last_parked_stream_is_refolded() {
    let (db, store) = (Database::new(), Store::of(2, 2));
    run::<Old>(&db, &store).await;
    store.edit("0", 2, |event| event.payload = r#"{"cents":1,"tip":"1"}"#.into());
    let (_, follower) = start::<New>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["parked"]);
    let sum = "SELECT sum(earlier_tip) FROM $db.sales_order_state_flat__lines";
    assert_mentions(db.try_query(sum, "TSV").await.unwrap_err(), &["refolds the old rows"]);
    store.edit("0", 2, |event| event.payload = r#"{"cents":1,"tip":1}"#.into());
    follower.caught_up().await.unwrap();
    assert_eq!(db.query(sum).await, "2");
}

#[tokio::test]
async fn a_new_field_of_an_untagged_variant_is_not_taken_for_another_variants_null() {
    macro_rules! release {
        ($state:ident, $method:ident, $($tip:ident)?) => {
            #[derive(Serialize, SinkField)]
            #[serde(untagged)]
            enum $method {
                Card { holder: u64, last_four: u64, $($tip: Option<u64>)? },
                Guest { holder: u64 },
            }

            #[derive(Default, Serialize, ClickHouseSink)]
            #[sink(context = "sales", aggregate = "order")]
            struct $state {
                #[serde(flatten)]
                method: Option<$method>,
            }

            impl Fold for $state {
                type Event = Tipped;

                fn apply(&mut self, event: &Tipped) {
                    self.method = Some(match event.cents {
                        100 => $method::Guest { holder: 1 },
                        _ => $method::Card { holder: 1, last_four: 2, $($tip: event.tip)? },
                    });
                }
            }
        };
    }
    release!(Before, OldMethod,);
    release!(After, NewMethod, tip);

    let (db, store) = (Database::new(), Store::of(3, 1));
    run::<Before>(&db, &store).await;
    connect::<After>(&db).await;
    let tips = "SELECT sum(tip), count() FROM $db.sales_order_state_flat";
    assert_mentions(db.try_query(tips, "TSV").await.unwrap_err(), &["refolds the old rows"]);
    run::<After>(&db, &store).await;
    assert_eq!(db.query(tips).await, "2\t3");
}

#[tokio::test]
async fn a_rollback_drops_the_newer_releases_rows_view_and_brings_its_own_back() {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1)]
    struct Next {
        #[sink(rows)]
        #[serde(skip_serializing_if = "Vec::is_empty")]
        refunds: Vec<OldLine>,
    }

    impl Fold for Next {
        type Event = Paid;

        fn apply(&mut self, event: &Paid) {
            self.refunds.push(OldLine { cents: event.cents });
        }
    }

    let (db, store) = (Database::new(), Store::of(2, 2));
    let views = "SHOW TABLES FROM $db LIKE 'sales_order_state_flat__%'";
    run::<New>(&db, &store).await;
    run::<Next>(&db, &store).await;
    assert_eq!(db.query(views).await, "sales_order_state_flat__refunds");
    run::<New>(&db, &store).await;
    assert_eq!(db.query(views).await, "sales_order_state_flat__lines");
    assert_eq!(db.query("SELECT sum(earlier_tip) FROM $db.sales_order_state_flat__lines").await, "2");
}

#[tokio::test]
async fn the_tables_remember_a_fold_whose_state_does_not_implement_the_trait() {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Before {}

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct After {
        #[serde(default)]
        count: u64,
    }

    let (db, store) = (Database::new(), Store::of(1, 1));
    let commit = |state: &Before, event: &RecordedEvent, ()| Commit::new(&event.aggregate_id, 1, event.time, state);
    let source = FoldSource::from_fns(store, |_, _| Ok(()), commit);
    connect::<Before>(&db).await.follow(source, quick()).unwrap().caught_up().await.unwrap();
    let sink = connect::<After>(&db).await;
    let error = db.try_query("SELECT count FROM $db.sales_order_state_flat", "TSV").await.unwrap_err();
    assert_mentions(error, &["refolds the old rows"]);
    assert!(sink.drift().await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_follow_of_such_a_state_takes_no_key_of_an_old_row_as_left_out() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Before {}

    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct After {
        #[sink(rows)]
        #[serde(skip_serializing_if = "Vec::is_empty")]
        lines: Vec<OldLine>,
    }

    let (db, store, (release, halt)) = (Database::new(), Store::of(1, 1), gate());
    connect::<Before>(&db).await.write(&[Commit::new("0", 1, time(), &Before {}).unwrap()]).await.unwrap();
    let apply = move |state: &mut After, _: &RecordedEvent| {
        halt();
        state.lines.push(OldLine { cents: 5 });
        Ok(())
    };
    let commit = |state: &After, event: &RecordedEvent, ()| Commit::new(&event.aggregate_id, 1, event.time, state);
    let follower = connect::<After>(&db).await.follow(FoldSource::from_fns(store, apply, commit), quick()).unwrap();
    let cents = "SELECT sum(cents) FROM $db.sales_order_state_flat__lines";
    eventually("the view refuses the old row", async || db.try_query(cents, "TSV").await.is_err()).await;
    drop(release);
    follower.caught_up().await.unwrap();
    assert_eq!(db.query(cents).await, "5");
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_round_makes_a_history_whole_that_was_off_for_a_while() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    run::<First>(&db, &store).await;
    store.pay("0", 1);
    let follower =
        connect_with::<First>(&db, options(&db).history(false)).await.follow(store.source(), quick()).unwrap();
    follower.caught_up().await.unwrap();
    follower.shutdown().await.unwrap();

    let past = "SELECT cents FROM $db.sales_order_state_at(at = 4000000000)";
    connect::<First>(&db).await;
    assert_mentions(db.try_query(past, "TSV").await.unwrap_err(), &["may lack commits", "restart the follower"]);
    store.edit("0", 2, |event| event.payload = "{}".into());
    let (_, follower) = start::<First>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["parked"]);
    assert_mentions(db.try_query(past, "TSV").await.unwrap_err(), &["may lack commits"]);
    follower.shutdown().await.unwrap();

    store.edit("0", 2, |event| event.payload = r#"{"cents":1}"#.into());
    let (_, follower) = start::<First>(&db, &store).await;
    follower.caught_up().await.unwrap();
    assert_eq!((db.query(past).await, shown(&db).await), ("101".to_owned(), store.expected(1)));
}
