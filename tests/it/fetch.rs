//! `fetch_all` and `fetch`. The value tests read every type through them.

use std::collections::BTreeMap;
use std::fmt::Debug;

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use clickhouse_sink::{Error, ErrorKind, fetch, fetch_all};
use rust_decimal::Decimal;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use test_server::{Config, Database, Fault, Proxy, Server};

use crate::support::*;

async fn try_rows<T: DeserializeOwned + Send + 'static>(sql: &str) -> Result<Vec<T>, Error> {
    tokio::spawn(fetch_all(Database::new().client().query_raw(sql))).await.unwrap()
}

async fn value<T: DeserializeOwned + Send + 'static>(expression: &str) -> T {
    try_rows::<(T,)>(&format!("SELECT {expression}")).await.unwrap().remove(0).0
}

async fn misfit<T: DeserializeOwned + Debug + Send + 'static>(columns: &str) -> Error {
    let error = try_rows::<T>(&format!("SELECT {columns} FROM numbers(3)")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Decode, "{error}");
    error
}

#[derive(Debug, PartialEq, Deserialize)]
enum Status {
    Paid,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Total {
    cents: u32,
    status: Status,
}

#[tokio::test]
async fn what_queries_compute_reads_exactly() {
    assert_eq!(value::<u128>("sum(toUInt256('170141183460469231731687303715884105728'))").await, 1 << 127);
    assert_eq!(value::<i8>("sum(toInt128(-3))").await, -3);
    let wide = "-57896044618658097711785492504343953926634992332820282019728792003956564819968";
    assert_eq!(value::<String>(&format!("toInt256('{wide}')")).await, wide);
    let most = "sum(toDecimal256('79228162514264337593543950335', 28))";
    assert_eq!(value::<Decimal>(most).await, Decimal::MAX);
    assert_eq!(value::<Decimal>("toDecimal32('-0.50', 2)").await.to_string(), "-0.50");
    assert_eq!(value::<(f64, u8)>("(toDecimal64('0.1', 3), toDecimal64(7, 3))").await, (0.1, 7));
    assert_eq!(value::<TimeDelta>("toDecimal128('-1.25', 9)").await, TimeDelta::milliseconds(-1250));
    assert_eq!(
        value::<(bool, Option<u8>, Vec<u8>, Option<u8>)>("(2 > 1, NULL, [], 1)").await,
        (true, None, vec![], Some(1))
    );
    assert_eq!(try_rows::<f64>("SELECT bitShiftLeft(toUInt128(1), 100)").await.unwrap(), [2_f64.powi(100)]);
    assert!(value::<f64>("0 / 0").await.is_nan());

    let at = "toDateTime('2026-01-01 09:00:00', 'Asia/Tokyo')";
    let (utc, naive, seconds) = value::<(DateTime<Utc>, NaiveDateTime, i64)>(&format!("({at}, {at}, {at})")).await;
    assert_eq!((utc.timestamp(), naive.and_utc(), seconds), (1_767_225_600, utc, 1_767_225_600));
    assert_eq!(value::<String>("toDate('2149-06-06')").await, "2149-06-06");
    assert_eq!(value::<[String; 2]>("(toIPv4('1.2.3.4'), toIPv6('::1'))").await, ["1.2.3.4", "::1"]);
    assert_eq!(value::<BTreeMap<i8, Vec<f32>>>("map('-1', [0.5])").await, [(-1, vec![0.5])].into());

    assert_eq!(value::<String>(r"CAST(1 AS Enum16('\\\'\n' = 1, 'é' = 2))").await, "\\'\n");
    let named = r"CAST((1, 'Paid') AS Tuple(cents UInt8, status Enum8('it\'s, (odd' = 1, 'Paid' = -2)))";
    assert_eq!(value::<Total>(named).await, Total { cents: 1, status: Status::Paid });
    assert_eq!(try_rows::<Total>("SELECT 1 AS cents WHERE 0").await.unwrap(), []);
}

#[tokio::test]
async fn a_variants_name_reads_into_an_enum_of_each_form() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "t")]
    enum Internal {
        Paid,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "t", content = "c")]
    enum Adjacent {
        Paid,
        Refunded(Option<u8>),
    }

    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Name {
        first: String,
        last: Option<String>,
    }

    assert_mentions(misfit::<(Adjacent,)>("'Refunded' AS a").await, &["`a`", "has fields"]);
    assert_mentions(misfit::<(Name,)>("'Ann' AS a").await, &["`a`", "has fields"]);
    let read: (Status, Internal, Adjacent, serde_json::Number) = value("('Paid', 'Paid', 'Paid', '-7')").await;
    assert_eq!(read, (Status::Paid, Internal::Paid, Adjacent::Paid, (-7).into()));
}

#[tokio::test]
async fn a_row_that_does_not_fit_names_the_column() {
    let too_large = misfit::<Total>("number * 3000000000 AS cents, 'Paid' AS status").await;
    assert_mentions(too_large, &["the column `cents` (UInt64) of row 3", "Total", "expected u32"]);
    assert_mentions(misfit::<Total>("1 AS cents, 'Lost' AS status").await, &["`status`", "variant, expected `Paid`"]);
    assert_mentions(misfit::<Total>("nullIf(number, 1) AS cents, 'Paid' AS status").await, &["`cents`", "`Option`"]);
    assert_mentions(misfit::<Total>("1 AS cents").await, &["no column `status`"]);
    assert_mentions(misfit::<u8>("1, 2").await, &["several columns"]);
    assert_mentions(misfit::<(u8,)>("1 AS a, 2 AS b").await, &["`b`", "fewer fields"]);
    assert_mentions(misfit::<(u8,)>("toDecimal32('1.5', 1) AS a").await, &["`a`"]);
    assert_mentions(misfit::<([u8; 1],)>("[1, 2] AS a").await, &["`a`", "more elements"]);
    assert_mentions(misfit::<(Status,)>("now() AS a").await, &["`a`"]);
    assert_mentions(misfit::<(String,)>("uniqState(number) AS a").await, &["`a`", "AggregateFunction", "toString"]);
    assert_mentions(try_rows::<(u8,)>("SELECT 1 FORMAT JSON").await.unwrap_err(), &["`FORMAT`"]);
}

#[tokio::test]
async fn a_field_takes_a_column_that_a_join_has_named_after_its_table() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Rated {
        id: u8,
        rate: Option<f64>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Flattened {
        #[serde(flatten)]
        rated: Rated,
        #[serde(rename = "e.rate")]
        again: Option<f64>,
    }

    let join = |columns| {
        format!(
            "SELECT {columns} FROM (SELECT 1 AS id, 9.5 AS rate) AS o JOIN (SELECT 1 AS id, 0.5 AS rate) AS e USING id"
        )
    };
    let rated = |rate| Rated { id: 1, rate: Some(rate) };
    assert_eq!(try_rows::<Rated>(&join("id, e.rate")).await.unwrap(), [rated(0.5)]);
    assert_eq!(
        try_rows::<Flattened>(&join("id, e.rate")).await.unwrap(),
        [Flattened { rated: rated(0.5), again: Some(0.5) }]
    );
    assert_eq!(try_rows::<Rated>(&join("id, rate, e.rate")).await.unwrap(), [rated(9.5)]);
    assert_mentions(
        misfit::<Rated>("1 AS id, 1.5 AS `a.rate`, 2.5 AS `b.rate`").await,
        &["two columns for the field `rate`"],
    );
    let by_name = try_rows::<BTreeMap<String, f64>>(&join("e.rate")).await.unwrap();
    assert_eq!(by_name, [[("e.rate".to_owned(), 0.5)].into()]);
}

#[tokio::test]
async fn any_value_takes_a_lone_column() {
    let amounts = "SELECT toDecimal64(number, 2) + toDecimal64('0.25', 2) FROM numbers(2)";
    assert_eq!(try_rows::<Decimal>(amounts).await.unwrap(), [Decimal::new(25, 2), Decimal::new(125, 2)]);
    assert_eq!(try_rows::<Option<Decimal>>(amounts).await.unwrap()[1], Some(Decimal::new(125, 2)));
    assert_mentions(misfit::<Decimal>("'a lot' AS amount").await, &["`amount`"]);
}

#[tokio::test]
async fn a_unix_time_is_in_the_unit_of_its_adapter() {
    #[derive(Deserialize)]
    struct Times(
        #[serde(with = "chrono::serde::ts_seconds")] DateTime<Utc>,
        #[serde(with = "chrono::serde::ts_microseconds_option")] Option<DateTime<Utc>>,
    );

    let Times(seconds, micros) = value("(fromUnixTimestamp64Milli(toInt64(2500)) AS t, t)").await;
    assert_eq!((seconds.timestamp_millis(), micros.unwrap().timestamp_millis()), (2000, 2500));
}

/// Any bytes are rows of `UInt8`s, also those of an error message.
#[tokio::test]
async fn an_error_in_mid_stream_is_never_a_row_or_the_end() {
    let sql = "SELECT toUInt8(rand()), throwIf(number = 1500000, 'Zip Code: 1234') FROM numbers(2000000)";
    let client = Database::new().client();
    for client in [client.clone().with_compression(clickhouse::Compression::None), client] {
        let (mut rows, mut count) = (fetch::<(u8, u8)>(client.query(sql)).await.unwrap(), 0);
        let error = loop {
            match rows.next().await {
                Ok(row) => assert_eq!(row.unwrap().1, 0),
                Err(error) => break error,
            }
            count += 1;
        };
        assert!(count > 0, "the rows came before the query had ended");
        assert_eq!(error.code(), Some(395), "{error}");
        assert_eq!(rows.next().await.unwrap_err().code(), Some(395));
    }
}

#[tokio::test]
async fn a_proxys_page_is_no_result_and_a_row_may_quote_an_error() {
    let proxy = Proxy::start(Server::shared()).await;
    let quote = "Code: 60. DB::Exception: x (version 1.2.3.4)";
    let rows = fetch_all::<(String,)>(proxy.client().query("SELECT ?").bind(quote)).await.unwrap();
    assert_eq!(rows, [(quote.to_owned(),)]);
    for page in ["", "<html>Please sign in</html>", "\u{1}\u{1}a\u{6}String\u{9}cut"] {
        proxy.decide(move |_| Some(Fault::Answer(200, page)));
        fetch_all::<(String,)>(proxy.client().query("SELECT 'a'")).await.unwrap_err();
    }
}

#[tokio::test]
async fn no_profile_changes_a_value_or_shortens_a_result() {
    let profiles = "<odd><session_timezone>Asia/Tokyo</session_timezone><date_time_output_format>unix_timestamp\
        </date_time_output_format><output_format_json_quote_64bit_integers>1</output_format_json_quote_64bit_integers>\
        <readonly>1</readonly></odd>\
        <cut><max_result_rows>5</max_result_rows><result_overflow_mode>break</result_overflow_mode></cut>\
        <fixed><profile>cut</profile><readonly>1</readonly></fixed>";
    let user = |(name, profile)| format!("<{name}><password></password><profile>{profile}</profile></{name}>");
    let users = [("reader", "odd"), ("limited", "cut"), ("fixed", "fixed")].map(user).concat();
    let server = Server::start(&Config { profiles: profiles.to_owned(), users, ..Config::default() });
    for (user, cause) in [("limited", "Limit for result exceeded"), ("fixed", "result_overflow_mode")] {
        let query = server.client().with_user(user).query("SELECT number FROM numbers(500000)");
        assert_mentions(fetch_all::<u64>(query).await.unwrap_err(), &[cause]);
    }
    let binary_types = server.client().with_setting("output_format_binary_encode_types_in_binary_format", "1");
    for client in [server.client().with_user("reader"), binary_types] {
        let query = client.query("SELECT fromUnixTimestamp64Milli(toInt64(?)), -inf").bind(1500);
        let rows: Vec<(DateTime<Utc>, f64)> = fetch_all(query).await.unwrap();
        assert_eq!(rows, [(DateTime::from_timestamp_millis(1500).unwrap(), f64::NEG_INFINITY)]);
        assert_eq!(fetch_all::<u64>(client.query("SELECT toUInt64(65)")).await.unwrap(), [65]);
    }
}
