//! The library as its users see it, against a real ClickHouse.
//!
//! The tests in `own_server` run on embedded servers, which they break or configure. The others run
//! wherever `test_server::Database` points, each in a database of its own.

mod batcher;
mod checks;
mod commit;
mod corrections;
mod cqrs;
mod dbt;
mod drift;
mod fetch;
mod folding;
mod folds;
mod following;
mod formats;
mod hygiene;
mod lineage;
mod manual;
mod metrics;
mod migration;
mod old_rows;
mod own_server;
mod replicated;
mod schema;
mod state_parse;
mod stored;
mod stored_all;
mod support;
mod tables;
mod tags;
mod values;
mod verify;
mod view_upgrades;
mod views;
mod writing;
