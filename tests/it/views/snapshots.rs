//! The frozen SQL of the views, and what a snapshot says when a view changes.

use std::panic::catch_unwind;

use clickhouse_sink::testing::assert_snapshot;
use clickhouse_sink::{SinkEvent, SinkField, assert_distinct_tables};
use serde::Serialize;

use super::collections::{MoreTypes, Shipment};
use super::events::{adjacent, external, internal};
use super::timeline::Stored;
use super::*;

#[test]
fn the_select_of_every_kind_of_view_is_unchanged() {
    let views = [
        Shipment::VIEWS,
        MoreTypes::VIEWS,
        external::State::VIEWS,
        &adjacent::State::VIEWS[1..2],
        &internal::State::VIEWS[1..2],
        Old::VIEWS,
    ];
    let script: String =
        views.concat().iter().map(|view| format!("-- {}\n{};\n\n", view.name(), view.select())).collect();
    assert!(script == include_str!("../golden/views.sql"), "views.sql is frozen:\n{script}");
    assert_golden::<Old>("views.snapshot");
}

#[test]
fn the_timeline_and_the_names_of_stored_lists_are_unchanged() {
    let views = Stored::VIEWS.iter().filter(|view| view.name().contains("timeline"));
    let mut script = String::from_iter(views.map(|view| format!("-- {}\n{};\n\n", view.name(), view.select())));
    let schema = SinkSchema::of::<Stored>(&clickhouse_sink::SinkOptions::new("analytics")).unwrap();
    let names = schema.expected().swap_remove(0).columns.into_iter().filter(|(name, _)| name.starts_with("list_"));
    script.extend(names.map(|(name, ty)| format!("-- {name} {ty}\n")));
    assert!(script == include_str!("../golden/timeline.sql"), "timeline.sql is frozen:\n{script}");
}

#[test]
fn the_fingerprints_follow_the_selects() {
    for view in Old::VIEWS {
        assert_eq!(view.fingerprint(), clickhouse_sink::Fingerprint::of(&view.select()));
    }
    assert_eq!(Old::VIEWS[0].fingerprint(), Old::FLAT_FINGERPRINT);
    assert_eq!(Order::VIEWS_FINGERPRINT, Order::FLAT_FINGERPRINT);
    assert_eq!(Old::FLAT_FINGERPRINT, Renamed::FLAT_FINGERPRINT);
    assert_ne!(Old::VIEWS_FINGERPRINT, Renamed::VIEWS_FINGERPRINT);
    assert_eq!(Old::VIEWS_FINGERPRINT.to_string(), "3693db9d4aa482dc");
}

assert_distinct_tables!(Old, Order);

#[derive(Serialize, SinkField)]
#[sink(content)]
#[expect(dead_code)]
enum Id {
    Short(String),
}

macro_rules! state {
    ($state:ident, $line:ident { $($line_fields:tt)* }, $event:ident { $($variants:tt)* }) => {
        #[derive(Serialize, SinkField)]
        struct $line { $($line_fields)* }

        #[derive(Serialize, SinkEvent)]
        #[expect(dead_code)]
        enum $event { $($variants)* }

        #[derive(Serialize, ClickHouseSink)]
        #[sink(context = "t", aggregate = "a", history_views, events = $event)]
        struct $state {
            #[sink(rows)]
            lines: Vec<$line>,
            #[sink(column)]
            ids: Vec<Id>,
            #[sink(column, scale = 2)]
            fees: std::collections::BTreeMap<String, rust_decimal::Decimal>,
            #[sink(column, low_cardinality)]
            tags: Vec<String>,
        }
    };
}

state!(Old, OldLine { sku: String, count: u8 }, OldEvent { Paid { amount: u64 }, Cancelled });
state!(Renamed, RenamedLine { article: String, count: u8 }, RenamedEvent { Paid { cents: u64 }, Voided });
state!(
    Aliased,
    AliasedLine {
        #[serde(alias = "sku")]
        article: String,
        #[serde(rename = "n", alias = "count")]
        #[sink(rename = "count")]
        count: u8,
    },
    AliasedEvent {
        Paid { amount: u64 },
        #[serde(alias = "Cancelled")]
        Voided,
    }
);

fn changes<T: ClickHouseSink>() -> String {
    let file = golden_copy("views.snapshot");
    *catch_unwind(|| assert_snapshot::<T>(file)).unwrap_err().downcast().unwrap()
}

#[test]
fn a_snapshot_sees_a_rename_inside_a_list_or_an_event() {
    assert_mentions(
        changes::<Renamed>(),
        &[
            "in `t_a_state_flat__lines`: removed `sku` String: BREAKS queries",
            "in `t_a_state_flat__lines`: added `article` String: FAILS on old rows",
            "in `t_a_event_paid`: added `cents` Nullable(UInt64): reads NULL",
            "removed the view `t_a_event_cancelled`: BREAKS queries",
            "added the view `t_a_event_voided`",
            "no view reads the events named `Cancelled`",
            "raise `revision` to 1",
        ],
    );
}

#[test]
fn a_snapshot_does_not_warn_of_failures_where_an_alias_reads_the_old_key() {
    let changes = changes::<Aliased>();
    assert_mentions(
        &changes,
        &["added `article` String: reads old rows through its alias", "`count` reads another key, and"],
    );
    assert!(!changes.contains("FAILS on old rows") && !changes.contains("no view reads"), "{changes}");
}
