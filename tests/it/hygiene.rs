//! Generated code, in unfriendly surroundings. `tests/outside` has the crate under another name.

#![deny(warnings, clippy::all, clippy::pedantic, clippy::nursery, rust_2018_idioms)]
#![deny(trivial_casts, unreachable_pub, unused_qualifications, unused_results, unused_lifetimes)]

use clickhouse_sink::ClickHouseSink;
use serde::Serialize as _;

#[no_implicit_prelude]
mod shadowed {
    #![allow(dead_code, non_camel_case_types, unused_macros)]

    struct Option;
    struct Some;
    struct None;
    struct Result;
    struct String;
    struct Sized;
    struct Serialize;
    struct SinkField;
    struct Layout;
    struct u32;
    struct bool;
    struct str;
    mod core {}
    mod clickhouse_sink {}

    macro_rules! panic {
        () => {};
    }

    #[derive(::clickhouse_sink::SinkField)]
    pub(super) enum Status {
        Noted(u8),
    }

    #[derive(::clickhouse_sink::SinkField)]
    pub(super) struct Wrapper<T>(T);

    #[derive(::clickhouse_sink::ClickHouseSink)]
    #[sink(context = "test", aggregate = "shadowed", revision = 1, stored = all, timeline, history_views, events = Event, comments)]
    pub(super) enum State {
        Open {
            #[sink(expand)]
            status: Status,
            #[sink(as = i64, nullable)]
            declared: Wrapper<i8>,
            #[sink(as = i64)]
            #[serde(default)]
            optional: ::std::option::Option<i8>,
            #[sink(omit)]
            secret: Secret,
        },
    }

    pub(super) struct Secret;

    #[derive(::clickhouse_sink::SinkField)]
    pub(super) struct Lists<T> {
        #[sink(column)]
        values: ::std::vec::Vec<T>,
    }

    #[derive(::clickhouse_sink::SinkEvent)]
    pub(super) enum Event {
        Listed {
            /// A comment
            /// of two lines.
            #[sink(column, as = u8)]
            numbers: ::std::vec::Vec<i8>,
            #[sink(rows)]
            lists: ::std::vec::Vec<Lists<u8>>,
        },
    }

    ::clickhouse_sink::assert_distinct_tables!(State);
}

impl serde::Serialize for shadowed::State {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_unit()
    }
}

impl serde::Serialize for shadowed::Event {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_unit()
    }
}

mod facade {
    pub(super) use clickhouse_sink as reexported;
}

#[deprecated]
#[derive(serde::Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "linted", crate = "facade::reexported")]
#[serde(default)]
struct Linted<'a, const N: usize> {
    #[sink(as = u64)]
    #[serde(serialize_with = "u8::serialize")]
    declared: u8,
    #[sink(as = u64)]
    optional: Option<u8>,
    #[sink(low_cardinality)]
    borrowed: &'a str,
    #[sink(omit)]
    secret: &'a Wide<N>,
}

#[derive(serde::Serialize)]
struct Wide<const N: usize>;

/// A field's type reaches the derive as one opaque token.
macro_rules! state_of {
    ($name:ident, $field:ident: $ty:ty) => {
        #[derive(serde::Serialize, ClickHouseSink)]
        #[sink(context = "test", aggregate = "generated")]
        #[serde(default)]
        struct $name<T> {
            #[sink(nullable)]
            $field: $ty,
        }
    };
}

state_of!(Generated, value: Box<T>);

#[test]
#[expect(deprecated)]
fn the_derives_work_there() {
    let names = |columns: &'static [clickhouse_sink::FlatColumn]| -> Vec<_> {
        columns.iter().map(|column| (column.name(), column.ty().is_nullable())).collect()
    };
    assert_eq!(
        names(shadowed::State::FLAT_COLUMNS),
        [("variant", false), ("status", true), ("status_Noted", true), ("declared", true), ("optional", true)]
    );
    assert_eq!(names(Linted::<'_, 1>::FLAT_COLUMNS), [("declared", false), ("optional", true), ("borrowed", false)]);
    assert_eq!(names(shadowed::State::VIEWS[5].columns()), [("values", false)]);
    assert_eq!(names(Generated::<u8>::FLAT_COLUMNS), [("value", true)]);
}
