//! Without the sink, and with default features only: the DDL as a migration file, and commits as
//! `JSONEachRow`, to load through Kafka, Vector or any client.
//!
//! `cargo run --example migration -- <folder>`

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, FlatLineage, SinkOptions, SinkSchema};
use serde::Serialize;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "billing", aggregate = "invoice")]
pub(crate) struct Invoice {
    customer: String,
    due_cents: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os().nth(1).map_or_else(|| "target/migration".into(), PathBuf::from);
    let schema = write_files(&folder, "analytics")?;
    println!("Wrote schema.sql and commits.jsonl in {}.", folder.display());
    println!("Load the rows with: INSERT INTO {} FORMAT JSONEachRow", schema.qualified(schema.target()));
    Ok(())
}

pub(crate) fn write_files(folder: &Path, database: &str) -> Result<SinkSchema, Box<dyn Error>> {
    fs::create_dir_all(folder)?;
    let schema = SinkSchema::of::<Invoice>(&SinkOptions::new(database))?;

    // A later migration passes `FlatLineage::parse` of each view's comment, to keep its lineage.
    let views = schema.views().map(|view| schema.view_sql(view, &FlatLineage::default()));
    let statements = schema.ddl().into_iter().chain(views);
    fs::write(folder.join("schema.sql"), statements.map(|sql| sql + ";\n\n").collect::<String>())?;

    let mut rows = String::new();
    for (version, due_cents, event) in [(1, 12_000, "Issued"), (2, 2000, "PartlyPaid")] {
        let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + version * 86_400);
        let invoice = Invoice { customer: "customer-1".to_owned(), due_cents };
        rows += &Commit::new("invoice-1", version, time, &invoice)?.event(event, 1, &due_cents)?.to_json_row();
        rows += "\n";
    }
    fs::write(folder.join("commits.jsonl"), rows)?;
    Ok(schema)
}
