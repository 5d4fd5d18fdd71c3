//! A state at the limit of 1,000 columns.

use clickhouse_sink::{ClickHouseSink, SinkField};
use serde::Serialize;
use test_server::Database;

use crate::support::*;

macro_rules! tenfold {
    ($(#[$attribute:meta])* $name:ident: $(#[$expand:meta])? $ty:ty) => {
        #[derive(Clone, Copy, Default, Serialize)]
        $(#[$attribute])*
        struct $name {
            $(#[$expand])? a: $ty,
            $(#[$expand])? b: $ty,
            $(#[$expand])? c: $ty,
            $(#[$expand])? d: $ty,
            $(#[$expand])? e: $ty,
            $(#[$expand])? f: $ty,
            $(#[$expand])? g: $ty,
            $(#[$expand])? h: $ty,
            $(#[$expand])? i: $ty,
            $(#[$expand])? j: $ty,
        }
    };
}

tenfold!(#[derive(SinkField)] Ten: u32);
tenfold!(#[derive(SinkField)] Hundred: #[sink(expand)] Ten);
tenfold!(#[derive(ClickHouseSink)] #[sink(context = "sales", aggregate = "order")] Plain: #[sink(expand)] Hundred);
tenfold! {
    #[derive(ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", stored)]
    Stored: #[sink(expand)] Hundred
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_thousand_columns_work_plain_and_stored() {
    assert_eq!(Plain::FLAT_COLUMNS.len(), 1000);
    let db = Database::new();
    let (mut plain, mut stored) = (Plain::default(), Stored::default());
    (plain.j.j.j, stored.a.b.c) = (7, 8);
    let query = "SELECT a_b_c, j_j_j FROM $db.sales_order_state_flat ORDER BY aggregate_id";

    write(&connect(&db).await, "a", &plain).await;
    assert_eq!(db.query(query).await, "0\t7");
    let sink = connect(&db).await;
    write(&sink, "b", &stored).await;
    assert_eq!(db.query(query).await, "0\t7\n8\t0");
    assert_eq!(Stored::FLAT_FINGERPRINT, sink.schema().flat_fingerprint());
}
