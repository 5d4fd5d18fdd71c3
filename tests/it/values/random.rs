//! Random values of every supported type, through the real server and back.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::{NonZero, Wrapping};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use clickhouse_sink::{ClickHouseSink, Commit, SinkEvent, SinkField, UnixMillis, UnixSeconds};
use fastrand::Rng;
use rust_decimal::{Decimal, RoundingStrategy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use test_server::Database;
use uuid::Uuid;

use super::{is_older, read_cells, respell};
use crate::support::{assert_mentions, connect, objects, rounds, time};
use crate::views::{assert_precomputed_as_the_server_would, connect_with_views};

struct Dice {
    rng: Rng,
    /// The seconds since 1970 that the server reads exactly.
    seconds: Range<i64>,
}

/// A value, and the text that its column must give.
type Case<T> = (T, String);

fn shown<T: ToString>(value: T) -> Case<T> {
    let text = value.to_string();
    (value, text)
}

fn map<T, U>((value, text): Case<T>, convert: impl FnOnce(T) -> U) -> Case<U> {
    (convert(value), text)
}

fn float<T: std::fmt::Debug>(value: T) -> Case<T> {
    let text = format!("{value:?}");
    (value, text)
}

impl Dice {
    async fn for_server(db: &Database, seed: u64) -> Self {
        // A day inside the limits, so that an offset keeps the written year inside them too.
        let seconds = if is_older(db).await { 86_400..10_413_705_600 } else { -62_135_510_400..253_402_128_000 };
        Self { rng: Rng::with_seed(seed), seconds }
    }

    /// Of every magnitude, and often at the edge of some width.
    fn bits(&mut self) -> u128 {
        let edge = 1u128 << self.rng.choice([0, 7, 8, 15, 16, 31, 32, 53, 63, 64, 127]).unwrap();
        let magnitude = match self.rng.u8(..4) {
            0 => edge - 1,
            1 => edge,
            _ => self.rng.u128(..) >> self.rng.u32(..128),
        };
        if self.rng.bool() { magnitude } else { !magnitude }
    }

    fn f64(&mut self) -> f64 {
        let special = [0.0, -0.0, 0.1, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN_POSITIVE, 5e-324];
        match self.rng.u8(..4) {
            0 => self.rng.choice(special).unwrap(),
            1 => self.bits() as f64,
            _ => f64::from_bits(self.rng.u64(..)),
        }
    }

    fn f32(&mut self) -> f32 {
        let special = [-0.0, f32::NAN, f32::INFINITY, f32::MAX, f32::MIN, 1e-45, 7.038_531e-26];
        if self.rng.u8(..4) == 0 { self.rng.choice(special).unwrap() } else { f32::from_bits(self.rng.u32(..)) }
    }

    fn char(&mut self) -> char {
        if self.rng.bool() { self.rng.char('\0'..='\x7f') } else { self.rng.char(..) }
    }

    fn text(&mut self) -> String {
        if self.rng.u8(..5) == 0 {
            return self.rng.choice(["null", "{}", "12", "\\u0000", "\"", "\\N", "'; --", "nan"]).unwrap().to_owned();
        }
        (0..self.rng.usize(..12)).map(|_| self.char()).collect()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> Case<T>) -> Case<Option<T>> {
        if self.rng.u8(..4) == 0 { (None, "NULL".to_owned()) } else { map(make(self), Some) }
    }

    fn decimal(&mut self, scale: u32) -> Case<Decimal> {
        let mut value = Decimal::from_i128_with_scale((self.bits() % (1 << 96)) as i128, self.rng.u32(..=28));
        value.set_sign_negative(self.rng.bool() && !value.is_zero());
        (value, value.round_dp_with_strategy(scale, RoundingStrategy::ToZero).normalize().to_string())
    }

    /// Only zeros follow the scale's last digit.
    fn exact_decimal(&mut self, scale: u32) -> Case<Decimal> {
        let (_, text) = self.decimal(scale);
        let mut value: Decimal = text.parse().unwrap();
        value.rescale(scale + self.rng.u32(..3));
        (value, text)
    }

    fn instant_within(&mut self, limits: Range<i64>, digits: usize) -> Case<DateTime<Utc>> {
        let seconds = self.rng.i64(self.seconds.start.max(limits.start)..self.seconds.end.min(limits.end));
        let nanos = if self.rng.u8(..4) == 0 { 0 } else { self.rng.u32(..1_000_000_000) };
        let instant = DateTime::from_timestamp(seconds, nanos).unwrap();
        let text = instant.format("%Y-%m-%d %H:%M:%S%.9f").to_string();
        (instant, text[..20 + digits].trim_end_matches('.').to_owned())
    }

    /// Half of them lie in the decades round 1970, where the sign changes.
    fn instant(&mut self, digits: usize) -> Case<DateTime<Utc>> {
        let limit = if self.rng.bool() { 1 << 31 } else { i64::MAX };
        self.instant_within(-limit..limit, digits)
    }

    fn date(&mut self) -> Case<NaiveDate> {
        shown(self.instant(0).0.date_naive())
    }

    /// In seconds, a whole number of minutes.
    fn offset(&mut self) -> i32 {
        self.rng.i32(-14 * 60..=14 * 60) * 60
    }

    fn jiff(&mut self) -> Case<jiff::Timestamp> {
        map(self.instant(6), |instant| instant.to_rfc3339().parse().unwrap())
    }

    fn time(&mut self, digits: usize) -> Case<time::OffsetDateTime> {
        map(self.instant(digits), |instant| {
            let whole = time::OffsetDateTime::from_unix_timestamp(instant.timestamp()).unwrap();
            whole.replace_nanosecond(instant.timestamp_subsec_nanos()).unwrap()
        })
    }

    fn offset_time(&mut self) -> Case<time::OffsetDateTime> {
        let offset = time::UtcOffset::from_whole_seconds(self.offset() + self.rng.i32(..) % 60).unwrap();
        map(self.time(6), |time| time.to_offset(offset))
    }

    fn status(&mut self) -> Case<Status> {
        let (status, name) = match self.rng.u8(..4) {
            0 => (Status::Paid, "Paid"),
            1 => (Status::Failed { reason: self.text() }, "Failed"),
            2 => (Status::Split(self.bits(), self.f64()), "Split"),
            _ => (Status::Noted(self.text()), "Noted"),
        };
        (status, name.to_owned())
    }
}

#[derive(Serialize, SinkField)]
enum Status {
    Paid,
    Failed { reason: String },
    Split(u128, f64),
    Noted(String),
}

/// A view has only the variant's name.
impl<'de> Deserialize<'de> for Status {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match &*String::deserialize(deserializer)? {
            "Paid" => Self::Paid,
            "Failed" => Self::Failed { reason: String::new() },
            "Split" => Self::Split(0, 0.0),
            other => Self::Noted(other.to_owned()),
        })
    }
}

#[derive(Serialize, Deserialize, SinkField)]
struct Money(#[sink(scale = 4)] Decimal);

/// Makes structs with these fields: plain, as `Option`s, as lists, and as maps of `Option`s.
macro_rules! state {
    ($dice:ident; $($(#[sink $sink:tt])? $name:ident: $ty:ty = $make:expr,)*) => {
        #[derive(Serialize, Deserialize, SinkField)]
        struct Required {
            $($(#[sink $sink])? $name: $ty,)*
        }

        #[derive(Serialize, Deserialize, SinkField)]
        struct Optional {
            $($(#[sink $sink])? $name: Option<$ty>,)*
        }

        #[derive(Serialize, Deserialize, SinkField)]
        struct Lists {
            $($(#[sink $sink])? #[sink(column)] $name: Vec<$ty>,)*
        }

        #[derive(Serialize, Deserialize, SinkField)]
        struct Maps {
            $($(#[sink $sink])? #[sink(column)] $name: BTreeMap<u8, Option<$ty>>,)*
        }

        impl Lists {
            /// The text is that of each second element.
            fn random($dice: &mut Dice, texts: &mut Vec<String>) -> Self {
                Self { $($name: { let (value, text) = $make; texts.push(text); vec![$make.0, value] },)* }
            }
        }

        impl From<Optional> for Maps {
            fn from(values: Optional) -> Self {
                Self { $($name: [(1, None), (2, values.$name)].into(),)* }
            }
        }

        impl Required {
            fn random($dice: &mut Dice, texts: &mut Vec<String>) -> Self {
                Self { $($name: { let (value, text) = $make; texts.push(text); value },)* }
            }
        }

        impl Optional {
            fn random($dice: &mut Dice, texts: &mut Vec<String>) -> Self {
                Self { $($name: { let (value, text) = $dice.maybe(|$dice| $make); texts.push(text); value },)* }
            }
        }
    };
}

state! { dice;
    bool: bool = shown(dice.rng.bool()),
    i8: i8 = shown(dice.bits() as i8),
    i16: i16 = shown(dice.bits() as i16),
    i32: i32 = shown(dice.bits() as i32),
    i64: i64 = shown(dice.bits() as i64),
    i128: i128 = shown(dice.bits() as i128),
    isize: isize = shown(dice.bits() as isize),
    u8: u8 = shown(dice.bits() as u8),
    u16: u16 = shown(dice.bits() as u16),
    u32: u32 = shown(dice.bits() as u32),
    u64: u64 = shown(dice.bits() as u64),
    u128: u128 = shown(dice.bits()),
    usize: usize = shown(dice.bits() as usize),
    non_zero: NonZero<i128> = shown(NonZero::new(dice.bits() as i128 | 1).unwrap()),
    wrapping: Wrapping<u16> = shown(Wrapping(dice.bits() as u16)),
    f32: f32 = float(dice.f32()),
    f64: f64 = float(dice.f64()),
    string: String = shown(dice.text()),
    #[sink(low_cardinality)] label: String = shown(dice.text()),
    char: char = shown(dice.char()),
    cow: Cow<'static, str> = map(shown(dice.text()), Cow::Owned),
    boxed: Box<str> = map(shown(dice.text()), Box::from),
    shared: Rc<Arc<i64>> = shown(Rc::new(Arc::new(dice.bits() as i64))),
    path: PathBuf = map(shown(dice.text()), PathBuf::from),
    ip: IpAddr = shown(IpAddr::V6(Ipv6Addr::from(dice.bits()))),
    socket: SocketAddr = shown(SocketAddr::from((Ipv4Addr::from(dice.bits() as u32), 443))),
    status: Status = dice.status(),
    uuid: Uuid = shown(Uuid::from_u128(dice.bits())),
    simple_uuid: uuid::fmt::Simple = map(shown(Uuid::from_u128(dice.bits())), Uuid::simple),
    #[sink(scale = 0, truncate)] whole: Decimal = dice.decimal(0),
    #[sink(scale = 9)] widest_in_38: Decimal = dice.exact_decimal(9),
    #[sink(scale = 10, truncate)] narrowest_in_76: Decimal = dice.decimal(10),
    #[sink(scale = 28)] finest: Decimal = dice.decimal(28),
    money: Money = map(dice.exact_decimal(4), Money),
    system_time: SystemTime = map(dice.instant_within(0..i64::MAX, 6), |instant| {
        UNIX_EPOCH + Duration::new(instant.timestamp() as u64, instant.timestamp_subsec_nanos())
    }),
    #[sink(as = UnixSeconds)] unix_seconds: i64 = map(dice.instant(0), |instant| instant.timestamp()),
    #[sink(as = UnixMillis)] unix_millis: i64 = map(dice.instant(3), |instant| instant.timestamp_millis()),
    chrono_utc: DateTime<Utc> = dice.instant(6),
    #[sink(precision = 0)] chrono_seconds: DateTime<Utc> = dice.instant(0),
    #[sink(precision = 9)] chrono_nanos: DateTime<Utc> = dice.instant_within(-9_000_000_000..9_000_000_000, 9),
    chrono_offset: DateTime<FixedOffset> = {
        let offset = FixedOffset::east_opt(dice.offset()).unwrap();
        map(dice.instant(6), |instant| instant.with_timezone(&offset))
    },
    chrono_naive: NaiveDateTime = map(dice.instant(6), |instant| instant.naive_utc()),
    chrono_date: NaiveDate = dice.date(),
    chrono_time: NaiveTime = shown(dice.instant(0).0.time()),
    jiff_timestamp: jiff::Timestamp = dice.jiff(),
    jiff_zoned: jiff::ZonedDateTime = {
        let zone = jiff::tz::Offset::from_seconds(dice.offset()).unwrap().to_time_zone();
        map(dice.jiff(), |timestamp| timestamp.to_zoned_datetime(zone))
    },
    jiff_civil: jiff::civil::DateTime = map(dice.jiff(), |timestamp| jiff::tz::TimeZone::UTC.to_datetime(timestamp)),
    jiff_date: jiff::civil::Date = map(dice.date(), |date| date.to_string().parse().unwrap()),
    jiff_time: jiff::civil::Time = shown(jiff::tz::TimeZone::UTC.to_datetime(dice.jiff().0).time()),
    time_offset: time::OffsetDateTime = dice.offset_time(),
    #[sink(precision = 0)] time_seconds: time::OffsetDateTime = dice.time(0),
    time_utc: time::UtcDateTime = map(dice.time(6), time::OffsetDateTime::to_utc),
    time_primitive: time::PrimitiveDateTime = map(dice.time(6), |at| time::PrimitiveDateTime::new(at.date(), at.time())),
    time_date: time::Date = map(dice.date(), |date| {
        time::Date::from_ordinal_date(date.year(), date.ordinal() as u16).unwrap()
    }),
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "everything")]
pub struct Everything {
    /// What has no column must not harm those that follow.
    noise: (Vec<i128>, BTreeMap<u128, f64>, HashSet<String>),
    #[serde(flatten)]
    required: Required,
    #[sink(expand)]
    optional: Optional,
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn every_type_reads_back_exactly() {
    for seed in 0..rounds(1, 30) {
        let db = Database::new();
        let mut dice = Dice::for_server(&db, seed).await;
        let mut random = || {
            let mut texts = Vec::new();
            let noise = (vec![dice.bits() as i128], [(dice.bits(), dice.f64())].into(), [dice.text()].into());
            let required = Required::random(&mut dice, &mut texts);
            (Everything { noise, required, optional: Optional::random(&mut dice, &mut texts) }, texts)
        };
        let (states, expected): (Vec<_>, Vec<_>) = (0..400).map(|_| random()).unzip();

        let mut wrong = BTreeMap::new();
        for (row, expected) in read_cells::<_, Everything>(&db, &states).await.iter().zip(&expected) {
            assert_eq!(row.len(), expected.len());
            for ((column, read), written) in Everything::FLAT_COLUMNS.iter().zip(row).zip(expected) {
                if read != written {
                    wrong.insert(column.name(), format!("wrote {written}, read {read}"));
                }
            }
        }
        assert!(wrong.is_empty(), "with the seed {seed}: {wrong:#?}");
    }
}

#[derive(Serialize, SinkEvent)]
enum Event {
    Changed(Required),
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "nested", events = Event)]
struct Nested {
    #[sink(rows)]
    list: [Required; 1],
    #[sink(rows)]
    map: BTreeMap<u8, Optional>,
    #[sink(expand)]
    lists: Lists,
    #[sink(expand)]
    maps: Maps,
}

/// The commits that the views show, under another tenant.
async fn fetch_commits(db: &Database) -> Vec<Commit<Nested>> {
    async fn fetch<T: DeserializeOwned>(db: &Database, view: usize, prefix: &str) -> std::vec::IntoIter<T> {
        let (view, reader) = (&Nested::VIEWS[view], db.client().with_setting("session_timezone", "Asia/Kathmandu"));
        let columns = view
            .columns()
            .iter()
            .filter_map(|it| Some(format!("{} AS {}", it.name(), it.name().strip_prefix(prefix)?)));
        let sql = format!(
            "SELECT {} FROM {}.{} ORDER BY aggregate_id",
            Vec::from_iter(columns).join(", "),
            db.name(),
            view.name()
        );
        clickhouse_sink::fetch_all(reader.query(&sql)).await.unwrap().into_iter()
    }

    let collections = fetch(db, 0, "lists_").await.zip(fetch(db, 0, "maps_").await);
    let rows = fetch(db, 1, "").await.zip(fetch(db, 2, "").await).zip(collections).zip(fetch(db, 3, "").await);
    let commit = |(number, (((element, value), (lists, maps)), event))| {
        let state = Nested { list: [element], map: [(7, value)].into(), lists, maps };
        let commit = Commit::new(format!("{number:06}"), 1, time(), &state).unwrap().tenant_id("fetched");
        commit.typed_event(&Event::Changed(event)).unwrap()
    };
    rows.enumerate().map(commit).collect()
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn every_type_reads_back_exactly_in_collections_and_events() {
    let db = Database::new();
    let mut dice = Dice::for_server(&db, 0).await;
    let mut expected: [Vec<Vec<String>>; 4] = Default::default();
    let mut commits = Vec::new();
    for number in 0..rounds(100, 3000) {
        let [mut flat, mut list, mut map, mut event] = Default::default();
        let state = Nested {
            list: [Required::random(&mut dice, &mut list)],
            map: [(7, Optional::random(&mut dice, &mut map))].into(),
            lists: Lists::random(&mut dice, &mut flat),
            maps: Optional::random(&mut dice, &mut flat).into(),
        };
        let commit = Commit::new(format!("{number:06}"), 1, time(), &state).unwrap();
        commits.push(commit.typed_event(&Event::Changed(Required::random(&mut dice, &mut event))).unwrap());
        expected.iter_mut().zip([flat, list, map, event]).for_each(|(rows, row)| rows.push(row));
    }
    let sink = connect_with_views::<Nested>(&db).await;
    sink.write(&commits).await.unwrap();
    // Each value takes a second turn: out of its view into its Rust type, and into the view again.
    sink.write(&fetch_commits(&db).await).await.unwrap();

    let mut wrong = BTreeMap::new();
    for (view, expected) in Nested::VIEWS.iter().zip(expected) {
        let values = view.columns().iter().map(|column| match column.ty() {
            ty if ty.is_array() => format!("{}[2]", column.name()),
            ty if ty.is_map() => format!("{}['2']", column.name()),
            _ => column.name().to_owned(),
        });
        let sql = format!(
            "SELECT {} FROM $db.{} ORDER BY tenant_id, aggregate_id",
            Vec::from_iter(values).join(", "),
            view.name()
        );
        let text = db.try_query(&sql, "JSONCompactStringsEachRow").await.unwrap();
        let rows = Vec::from_iter(serde_json::Deserializer::from_str(&text).into_iter::<Vec<String>>());
        assert_eq!(rows.len(), 2 * expected.len());
        for (row, expected) in rows.into_iter().zip(expected.iter().cycle()) {
            for ((column, read), written) in view.columns().iter().zip(row.unwrap()).zip(expected) {
                // The server drops the sign of a zero when it cuts an element out of the JSON.
                let read = respell(column, read);
                if read != *written && !(written == "-0.0" && read == "0.0") {
                    wrong.insert((view.name(), column.name()), format!("wrote {written}, read {read}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "stored", stored = all, events = Event)]
struct StoredEvents {}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "required", stored = all)]
#[serde(transparent)]
struct StoredRequired(Required);

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "optional", stored = all)]
#[serde(transparent)]
struct StoredOptional(Optional);

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "rows", stored = all)]
struct StoredRows {
    #[sink(rows)]
    list: [Required; 1],
}

/// One unusual value leaves its whole column to the server, so each insert has one commit.
async fn write_one_by_one<T: ClickHouseSink>(new: impl Fn(&mut Dice, String) -> Commit<T>) -> Database {
    let db = Database::new();
    let (sink, mut dice) = (connect(&db).await, Dice::for_server(&db, 0).await);
    for number in 0..rounds(12, 400) {
        sink.write(&[new(&mut dice, number.to_string())]).await.unwrap();
    }
    assert_precomputed_as_the_server_would::<T>(&db).await;
    db
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn an_insert_brings_the_stored_values_that_the_server_would_compute() {
    write_one_by_one(|dice, id| {
        let event = Event::Changed(Required::random(dice, &mut Vec::new()));
        Commit::new(id, 1, time(), &StoredEvents {}).unwrap().typed_event(&event).unwrap()
    })
    .await;
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_shared_parse_gives_the_values_of_each_columns_own() {
    async fn check<T: ClickHouseSink>(state: fn(&mut Dice) -> T) {
        let db = write_one_by_one(|dice, id| Commit::new(id, 1, time(), &state(dice)).unwrap()).await;
        assert_mentions(objects(&db).await, &["defaultValueOfArgumentType(parse_"]);
    }

    check(|dice| StoredRequired(Required::random(dice, &mut Vec::new()))).await;
    check(|dice| StoredOptional(Optional::random(dice, &mut Vec::new()))).await;
    write_one_by_one(|dice, id| {
        Commit::new(id, 1, time(), &StoredRows { list: [Required::random(dice, &mut Vec::new())] }).unwrap()
    })
    .await;
}
