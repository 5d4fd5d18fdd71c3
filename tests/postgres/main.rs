//! `postgres::EventTable` on a real PostgreSQL. Each test starts its own.

mod account;
mod chaos;
mod cqrs;
mod order;
mod restores;
mod support;
mod tables;
