//! Checks at compile time that aggregates share no table and no view.

use super::description::View;
use super::valid::{fail_with, name_of_view};
use crate::model::aggregate::{self, AggregateType, NameBuffer, SUFFIXES};
use crate::sql::writer::same_text;

/// Fails the build if two of these states would share a table or a view. Each state is given with the name of its Rust
/// type. Its entry in `views` may be empty if it has only the flat view.
#[track_caller]
pub const fn check_distinct<const N: usize>(states: [(&str, &AggregateType); N], views: [&[View]; N]) {
    aggregate::check_distinct(states);
    let mut pair = 0;
    while pair < N * N {
        let (a, b) = (pair / N, pair % N);
        if views[a].len() < 2 {
            pair += N;
            continue;
        }
        if a != b && is_prefix_of_either(states[a].1, states[b].1) {
            let mut ours = views[a];
            while let [view, rest @ ..] = ours {
                let name = name_of_view(view);
                if has_name(states[b].1, views[b], name.as_str()) {
                    let fix = "`: change the `context` or `aggregate` of one of the two aggregates";
                    fail_with(&[
                        "`",
                        states[a].0,
                        "` and `",
                        states[b].0,
                        "` would share the name `",
                        name.as_str(),
                        fix,
                    ]);
                }
                ours = rest;
            }
        }
        pair += 1;
    }
}

/// Whether one aggregate's table prefix starts with the other's. Only then can the two share a name.
const fn is_prefix_of_either(a: &AggregateType, b: &AggregateType) -> bool {
    let (a, b) = (NameBuffer::of_table(a, ""), NameBuffer::of_table(b, ""));
    let (a, b) = (a.as_str(), b.as_str());
    let len = if a.len() < b.len() { a.len() } else { b.len() };
    same_text(a.split_at(len).0, b.split_at(len).0)
}

const fn has_name(aggregate: &AggregateType, mut views: &[View], name: &str) -> bool {
    let mut suffixes = SUFFIXES.as_slice();
    while let [suffix, rest @ ..] = suffixes {
        if same_text(NameBuffer::of_table(aggregate, suffix).as_str(), name) {
            return true;
        }
        suffixes = rest;
    }
    while let [view, rest @ ..] = views {
        if same_text(name_of_view(view).as_str(), name) {
            return true;
        }
        views = rest;
    }
    false
}

/// Fails the build if two of these states would share a table or a view, whatever their options. The error names both
/// states.
///
/// Different names can give the same table. `order-item` and `order_item` share all their tables. The history table of
/// `order` and the events table of `order_state` are both `<context>_order_state_events`.
///
/// ```
/// # use clickhouse_sink::ClickHouseSink;
/// # #[derive(serde::Serialize, ClickHouseSink)]
/// # #[sink(context = "sales", aggregate = "order")]
/// # struct Order { total_cents: u64 }
/// # #[derive(serde::Serialize, ClickHouseSink)]
/// # #[sink(context = "sales", aggregate = "invoice")]
/// # struct Invoice { total_cents: u64 }
/// clickhouse_sink::assert_distinct_tables!(Order, Invoice);
/// ```
#[macro_export]
macro_rules! assert_distinct_tables {
    ($($state:ty),+ $(,)?) => {
        const _: () = $crate::__private::check_distinct([
            $((::core::stringify!($state), <$state as $crate::ClickHouseSink>::AGGREGATE_TYPE)),+
        ], [$(<$state as $crate::ClickHouseSink>::__VIEWS),+]);
    };
}
