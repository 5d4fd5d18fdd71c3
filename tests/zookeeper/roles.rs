//! A role that is not a default one. Only SQL can grant such a role, which needs a full server: set `CLICKHOUSE_ENGINE`
//! to 24.8 or 25.8.

use clickhouse_sink::{ClickHouseSink, Sink, SinkOptions};
use test_server::{Config, Database, Server};

#[derive(serde::Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Order {
    cents: u64,
}

#[tokio::test]
async fn definer_views_are_refused_until_the_default_roles_can_read_the_tables() {
    let server = Server::start(&Config {
        xml: "<access_control_path>access/</access_control_path>".to_owned(),
        users: "<admin><password/><access_management>1</access_management></admin>".to_owned(),
        ..Config::default()
    });
    let (db, admin) = (Database::on(&server).named("analytics"), server.client().with_user("admin"));
    for sql in [
        "CREATE ROLE writer",
        "GRANT ALL ON analytics.* TO writer",
        "CREATE USER app IDENTIFIED BY 'secret' DEFAULT ROLE NONE",
        "GRANT writer TO app",
    ] {
        admin.query(sql).execute().await.unwrap();
    }
    let client = server.client().with_user("app").with_password("secret").with_roles(["writer"]);
    let connect = || Sink::<Order>::connect(client.clone(), SinkOptions::new("analytics").definer_views(true));
    let error = connect().await.unwrap_err().to_string();
    assert!(error.contains("SET DEFAULT ROLE"), "{error}");

    admin.query("SET DEFAULT ROLE writer TO app").execute().await.unwrap();
    connect().await.unwrap();
    assert_eq!(db.query("SELECT sum(cents) FROM $db.sales_order_state_flat").await, "0");
}
