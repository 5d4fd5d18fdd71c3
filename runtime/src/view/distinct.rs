//! Checks at compile time that aggregates share no table and no view.

use super::description::View;
use super::valid::{fail_with, name_of_view};
use crate::model::aggregate::{AggregateType, NameBuffer, RENAME_ONE, SUFFIXES};
use crate::sql::writer::same_text;

/// Fails the build if two of these states would share a table or a view. Each state is given with the name of its Rust
/// type. Its entry in `views` may be empty if it has only the flat view.
#[track_caller]
pub const fn check_distinct<const N: usize>(states: [(&str, &AggregateType); N], views: [&[View]; N]) {
    let (mut prefixes, mut b) = ([NameBuffer::EMPTY; N], 0);
    while b < N {
        prefixes[b] = NameBuffer::of_table(states[b].1, "");
        let mut a = 0;
        while a < b {
            if is_prefix_of_either(&prefixes[a], &prefixes[b])
                && let Some(name) = shared_name((states[a].1, views[a]), (states[b].1, views[b]))
            {
                let (a, b) = (states[a].0, states[b].0);
                fail_with(&["`", a, "` and `", b, "` would share the name `", name.as_str(), "`", RENAME_ONE]);
            }
            a += 1;
        }
        b += 1;
    }
}

/// Whether one aggregate's table prefix starts with the other's. Only then can the two share a name.
const fn is_prefix_of_either(a: &NameBuffer, b: &NameBuffer) -> bool {
    let mut unread = if a.len < b.len { a.len } else { b.len };
    // Compares from the end, because prefixes in one context start alike.
    while unread > 0 && a.bytes[unread - 1] == b.bytes[unread - 1] {
        unread -= 1;
    }
    unread == 0
}

/// An aggregate and its views.
type Objects<'a> = (&'a AggregateType, &'a [View]);

const fn shared_name(a: Objects<'_>, b: Objects<'_>) -> Option<NameBuffer> {
    let mut at_a = 0;
    while let Some(name) = nth_name(a, at_a) {
        let mut at_b = 0;
        while let Some(other) = nth_name(b, at_b) {
            if same_text(name.as_str(), other.as_str()) {
                return Some(name);
            }
            at_b += 1;
        }
        at_a += 1;
    }
    None
}

/// The names of an aggregate's tables come first, and then the names of its views.
const fn nth_name((aggregate, views): Objects<'_>, index: usize) -> Option<NameBuffer> {
    match index.checked_sub(SUFFIXES.len()) {
        None => Some(NameBuffer::of_table(aggregate, SUFFIXES[index])),
        Some(index) if index < views.len() => Some(name_of_view(&views[index])),
        Some(_) => None,
    }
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
