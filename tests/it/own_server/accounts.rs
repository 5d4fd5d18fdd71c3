//! Accounts with few grants, and profiles that would weaken the guarantees.

use std::sync::LazyLock;
use std::time::Duration;

use clickhouse_sink::{ClickHouseSink, DdlMode, DifferenceKind, ErrorKind, Sink, SinkOptions};
use test_server::{Config, Database, Fault, Proxy, Server, engine_version};

use super::{lose_rows, write_with_late_retry};
use crate::folds::{First, Store, go_round, quick};
use crate::following::{Journal, orders};
use crate::old_rows::statements::{Stored, first_release, with_ttl};
use crate::support::*;
use crate::view_upgrades::{EACH_VIEW, Typed, typed_commit};

const PASSWORD: &str = "hunter2";

/// Settings that would each lose or double rows, if the sink did not send its own.
const CARELESS: [(&str, u8); 15] = [
    ("input_format_native_decode_types_in_binary_format", 1),
    ("async_insert", 1),
    ("wait_for_async_insert", 0),
    ("insert_deduplicate", 0),
    ("deduplicate_blocks_in_dependent_materialized_views", 0),
    ("materialized_views_ignore_errors", 1),
    ("ignore_materialized_views_with_dropped_target_table", 1),
    ("max_block_size", 7),
    ("max_insert_block_size", 7),
    ("min_insert_block_size_rows", 1),
    ("min_insert_block_size_bytes", 1),
    ("min_insert_block_size_rows_for_materialized_views", 1),
    ("max_insert_threads", 4),
    ("offset", 1),
    ("limit", 1),
];

/// A server with an account for each test. An account has the profile and the database of its own name.
static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let documented = documented_grants();
    let for_auto = [&documented[..4], if engine_version() == "25.8" { &["DROP TABLE ON analytics.*"] } else { &[] }];
    let views = Vec::from_iter(Typed::VIEWS.iter().map(|view| format!("SELECT ON analytics.{}", view.name())));
    let views = Vec::from_iter(views.iter().map(String::as_str));
    let accounts: [(_, &[_], &[_]); 12] = [
        ("validate", &[], &documented[..1]),
        ("recheck", &[], &documented[..1]),
        ("auto", &[], &for_auto.concat()),
        ("no_back_fill", &[], &for_auto.concat()),
        ("back_fill", &[], &documented),
        ("follower", &[], &documented),
        ("careless", &CARELESS, &documented),
        ("read_only", &[("readonly", 1)], &["ALL ON analytics.*"]),
        ("no_simdjson", &[("allow_simdjson", 0)], &documented),
        ("cloud", &[("cloud_mode", 1)], &documented),
        ("view_reader", &[("readonly", 1)], &views),
        ("with_roles", &[], &["reader, writer, other"]),
    ];
    let roles = [("reader", "SELECT"), ("writer", "SELECT, INSERT"), ("other", "SELECT")];
    let element = |name: &str, content: String| format!("<{name}>{content}</{name}>");
    let grants = |grants: &[&str], database: &str| {
        let queries =
            grants.iter().map(|grant| element("query", format!("GRANT {}", grant.replace("analytics", database))));
        element("grants", queries.collect())
    };
    let mut config = Config::default();
    for (name, settings, granted) in accounts {
        config.profiles +=
            &element(name, settings.iter().map(|(name, value)| element(name, value.to_string())).collect());
        config.users += &element(
            name,
            format!("<password>{PASSWORD}</password><profile>{name}</profile>{}", grants(granted, name)),
        );
    }
    for (name, granted) in roles {
        config.roles += &element(name, grants(&[&format!("{granted} ON analytics.*")], "with_roles"));
    }
    Server::start(&config)
});

/// The database of an account, which has the account's name.
fn database(account: &str) -> Database {
    Database::on(&SERVER).named(account)
}

/// The grants in the manual, in order: one to write, three more for `Auto`, and then those for the other tasks.
fn documented_grants() -> Vec<&'static str> {
    let privileges = |code: &'static str| code.strip_prefix("GRANT ")?.strip_suffix(" TO app");
    include_str!("../../../docs/grants.md").split('`').filter_map(privileges).collect()
}

/// The client, for the account that this database belongs to.
fn as_owner(db: &Database, client: clickhouse::Client) -> clickhouse::Client {
    client.with_user(db.name()).with_password(PASSWORD)
}

#[tokio::test]
async fn validate_needs_only_select_and_insert() {
    let db = database("validate");
    let error = Sink::<Order>::connect(as_owner(&db, db.client()), options(&db)).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Rejected, Some(497)), "{error}");

    connect::<Order>(&db).await;
    let sink = Sink::connect(as_owner(&db, db.client()), options(&db).ddl(DdlMode::Validate)).await.unwrap();
    sink.write(&commits(0..2)).await.unwrap();
    sink.catch_up().await.unwrap();
    assert!(sink.plan().await.unwrap().is_empty());
    assert_eq!(counts(&db).await, [2, 2, 4]);

    stop_merges(&db).await;
    let proxy = Proxy::start(&SERVER).await;
    let sink = Sink::connect(as_owner(&db, proxy.client()), options(&db).ddl(DdlMode::Validate)).await.unwrap();
    write_with_late_retry(&proxy, &sink, &commits(2..3), lose_rows(&db, "state", "aggregate_id = 'order-2'")).await;
    assert_eq!((sink.stats().repairs, sink.write_missing(&commits(0..4)).await.unwrap()), (1, 1));
    assert_eq!(final_counts(&db).await, [4, 4, 8]);
}

#[tokio::test]
async fn a_mend_that_needs_a_grant_names_the_grant_and_stops_nothing() {
    let (db, store) = (database("recheck"), Store::of(2, 1));
    let follower = connect::<First>(&db).await.follow(store.source(), quick()).unwrap();
    go_round(&follower).await.unwrap();
    follower.shutdown().await.unwrap();
    store.edit("0", 1, |event| event.time += Duration::from_secs(90 * 86_400));

    let sink = Sink::<First>::connect(as_owner(&db, db.client()), options(&db).ddl(DdlMode::Validate)).await.unwrap();
    let follower = sink.follow(store.source(), quick()).unwrap();
    assert_mentions(follower.caught_up().await.unwrap_err(), &["grant ALTER DELETE"]);
    follower.reached("", "1", store.pay("1", 1)).await.unwrap();
}

#[tokio::test]
async fn the_manuals_grants_are_enough_for_auto() {
    #[derive(serde::Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored)]
    struct Next {
        total_cents: u64,
    }

    let db = database("auto");
    let old = Sink::connect(as_owner(&db, db.client()), options(&db).history_ttl(36_000 * DAY)).await.unwrap();
    old.write(&commits(0..2)).await.unwrap();
    let options = options(&db).history_ttl(36_500 * DAY).deduplication_window(2000);
    let new = Sink::<Next>::connect(as_owner(&db, db.client()), options).await.unwrap();
    assert_eq!(new.drift().await.unwrap().differences(), []);
    assert!(!new.plan().await.unwrap().is_empty());
}

#[tokio::test]
async fn the_back_fill_of_stored_checks_needs_its_grant_and_the_start_does_not() {
    for (account, mutations) in [("no_back_fill", "0"), ("back_fill", "1")] {
        let db = first_release(database(account)).await;
        Sink::<Stored>::connect(as_owner(&db, db.client()), with_ttl(&db)).await.unwrap();
        assert_eq!(
            db.query("SELECT uniqExact(mutation_id) FROM system.mutations WHERE database = '$db'").await,
            mutations
        );
    }
}

#[tokio::test]
async fn a_careless_profile_weakens_nothing() {
    let (db, proxy) = (database("careless"), Proxy::start(&SERVER).await);
    let sink = Sink::connect(as_owner(&db, proxy.client()), options(&db).deduplication_window(1)).await.unwrap();
    stop_merges(&db).await;

    proxy.break_inserts([Fault::CutBody(0.6), Fault::LostReply]);
    sink.write(&commits(0..500)).await.unwrap();
    assert_eq!(counts(&db).await, [500, 500, 1000]);
    db.query("DROP TABLE $db.sales_order_events").await;
    sink.write(&commits(500..501)).await.unwrap_err();
}

#[tokio::test]
async fn an_account_that_may_only_read_fails_at_once() {
    let db = database("read_only");
    let error = Sink::<Order>::connect(as_owner(&db, db.client()), options(&db)).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Rejected, Some(164)), "{error}");
}

#[tokio::test]
async fn no_error_shows_a_password() {
    let app = format!(
        "<app><password>{PASSWORD}</password><profile>default</profile><grants><query>GRANT SELECT ON app.*</query></grants></app>"
    );
    let mut server = Server::start(&Config { users: app, ..Config::default() });
    let db = Database::on(&server).named("app");
    let address = server.address();
    let with_url = |url: String| clickhouse::Client::default().with_url(url);
    let clients = || {
        [
            as_owner(&db, db.client()),
            db.client().with_user("nobody").with_password(PASSWORD),
            db.client().with_password(format!("{PASSWORD}\n")),
            with_url(format!("http://nobody:{PASSWORD}@{address}/missing")),
            with_url(format!("http://{address}/missing?user=nobody&password={PASSWORD}")),
            with_url(format!("https://nobody:{PASSWORD}@{address}")),
            with_url(format!("nobody:{PASSWORD}@{address}")),
        ]
    };
    for is_up in [true, false] {
        if !is_up {
            server.kill();
        }
        for client in clients() {
            let error = Sink::<Order>::connect(client, options(&db).retry_for(Duration::ZERO)).await.unwrap_err();
            assert!(!format!("{error} {error:?}").contains(PASSWORD), "{error}");
        }
    }
}

#[tokio::test]
async fn stored_floats_are_exact_under_a_profile_without_simdjson() {
    #[derive(serde::Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", stored)]
    struct Weighed {
        weight: f64,
    }

    let db = database("no_simdjson");
    let sink = Sink::connect(as_owner(&db, db.client()), options(&db)).await.unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let commit = |_| {
        let weight = rng.f64() * 1e9;
        clickhouse_sink::Commit::new(weight.to_bits().to_string(), 1, time(), &Weighed { weight }).unwrap()
    };
    sink.write(&Vec::from_iter((0..500).map(commit))).await.unwrap();
    let exact = "SELECT countIf(toString(reinterpretAsUInt64(weight)) = aggregate_id) FROM $db.sales_order_state_flat";
    assert_eq!(db.query(exact).await, "500");

    db.query("TRUNCATE TABLE $db.sales_order_state").await;
    sink.catch_up().await.unwrap();
    assert_eq!(db.query(exact).await, "500");
}

#[tokio::test]
async fn an_insert_has_the_clients_role_and_several_are_refused() {
    let db = database("with_roles");
    connect::<Order>(&db).await;
    let write_as = async |roles: &[&str]| {
        let client = as_owner(&db, db.client()).with_roles(roles.iter().copied());
        Sink::connect(client, options(&db).ddl(DdlMode::Validate)).await?.write(&commits(0..1)).await
    };
    assert_eq!(write_as(&["reader"]).await.unwrap_err().code(), Some(497));
    assert_mentions(write_as(&["reader", "other"]).await.unwrap_err(), &["several roles"]);
    assert_eq!(counts(&db).await, [0, 0, 0]);
    for roles in [&["writer"][..], &[]] {
        write_as(roles).await.unwrap();
    }
}

#[tokio::test]
async fn a_refusal_says_that_credentials_in_the_url_are_ignored() {
    let client = clickhouse::Client::default().with_url(format!("http://auto:{PASSWORD}@{}", SERVER.address()));
    let error = Sink::<Order>::connect(client.with_user("auto"), SinkOptions::new("analytics")).await.unwrap_err();
    assert_mentions(error, &["name or password is wrong", "ignores credentials in its URL"]);
}

#[tokio::test]
async fn a_single_topology_is_refused_on_cloud() {
    let db = database("cloud");
    let error = Sink::<Order>::connect(as_owner(&db, db.client()), options(&db)).await.unwrap_err();
    assert_mentions(error, &["use `Topology::replicated()`"]);
    assert_eq!(db.query("EXISTS DATABASE $db").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_a_session_serves_concurrent_writes() {
    let db = Database::embedded();
    let client = db.client().with_setting("session_id", "mine").with_setting("query_id", "mine");
    let sink = Sink::connect(client, options(&db)).await.unwrap();
    let write =
        |(sink, number): (Sink<Order>, u64)| async move { sink.write(&commits(number..number + 1)).await.unwrap() };
    tokio::task::JoinSet::from_iter(vec![sink; 16].into_iter().zip(0..).map(write)).join_all().await;
    assert_eq!(final_counts(&db).await, [16, 16, 32]);
}

#[tokio::test]
async fn with_definer_views_an_account_reads_the_views_and_not_the_json() {
    let db = database("view_reader");
    let read = async |sql: &str| {
        let query = as_owner(&db, db.client()).query_raw(&sql.replace("$db", db.name()));
        query.fetch_bytes("TSV").unwrap().collect().await.map_err(|error| error.to_string())
    };
    let without = connect(&db).await;
    without.write(&[typed_commit("a")]).await.unwrap();
    assert_mentions(read(EACH_VIEW).await.unwrap_err(), &["Code: 497"]);

    let options = options(&db).definer_views(true);
    let error = Sink::<Typed>::connect(db.client(), options.clone().ddl(DdlMode::Validate)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap())[0], (DifferenceKind::ViewSecurity, "state_flat"));
    assert!(connect_with::<Typed>(&db, options).await.plan().await.unwrap().is_empty());
    without.check().await.unwrap();
    let mut readable = EACH_VIEW.to_owned();
    if engine_version() == "24.8" {
        assert_mentions(read(EACH_VIEW).await.unwrap_err(), &["Code: 497"]);
        readable = EACH_VIEW.replace("state_at(at = '2030-01-01')", "state_flat");
    }
    assert_eq!(read(&readable).await.unwrap(), "5\t5\t5\t1\n");
    for sql in ["SELECT state FROM $db.sales_order_state", "SELECT state FROM $db.sales_order_state_flat"] {
        read(sql).await.unwrap_err();
    }

    run_script(&db, &without.plan().await.unwrap()).await;
    read(&readable).await.unwrap_err();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_manuals_grants_are_enough_to_follow_rebuild_replace_and_erase() {
    let db = database("follower");
    let sink = Sink::connect(as_owner(&db, db.client()), options(&db).definer_views(true)).await.unwrap();
    for generation in [0, 1] {
        let follower = sink.follow(Journal::of(commits(0..3)), orders(generation)).unwrap();
        follower.caught_up().await.unwrap();
        follower.shutdown().await.unwrap();
    }
    sink.replace(&[commit_at("order-0", 1, time() + 40 * DAY)]).await.unwrap();
    sink.erase("", "order-1").await.unwrap();
    assert_eq!(final_counts(&db).await, [2, 2, 4]);
}
