//! Two releases of an application share the tables, and the flat view keeps the newer release's definition.
//!
//! `cargo run --example rolling_upgrade`

use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, Sink, SinkOptions};
use serde::Serialize;
use test_server::Database;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "crm", aggregate = "customer")]
struct OldCustomer {
    name: String,
}

/// The next release renames a field, adds one, and stores its columns.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "crm", aggregate = "customer", revision = 1, stored)]
struct NewCustomer {
    #[serde(alias = "name")]
    legal_name: String,
    credit_cents: Option<u64>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let database = Database::new();
    let options = SinkOptions::new(database.name());
    let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600);

    let old = Sink::<OldCustomer>::connect(database.client(), options.clone()).await?;
    old.write(&[Commit::new("a", 1, time, &OldCustomer { name: "Company A".into() })?]).await?;
    show(&database, "The old release runs alone").await?;

    let new = Sink::<NewCustomer>::connect(database.client(), options.clone()).await?;
    let customer = NewCustomer { legal_name: "Company B".into(), credit_cents: Some(50_000) };
    new.write(&[Commit::new("b", 1, time, &customer)?]).await?;
    show(&database, "The new release has started").await?;

    let old = Sink::<OldCustomer>::connect(database.client(), options).await?;
    old.write(&[Commit::new("c", 1, time, &OldCustomer { name: "Company C".into() })?]).await?;
    show(&database, "An old instance has restarted and written").await?;

    println!("What is left for an operator:\n{}", new.plan().await?);
    Ok(())
}

async fn show(database: &Database, title: &str) -> Result<(), Box<dyn Error>> {
    let lineage = "SELECT comment FROM system.tables WHERE database = '$db' AND name = 'crm_customer_state_flat'";
    let rows =
        "SELECT * EXCEPT (commit_id, tenant_id, commit_time, deleted) FROM $db.crm_customer_state_flat ORDER BY 1";
    println!("{title}: {}", database.query(lineage).await);
    println!("{}\n", database.try_query(rows, "PrettyCompactNoEscapes").await?);
    Ok(())
}
