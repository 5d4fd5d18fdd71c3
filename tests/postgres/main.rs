//! `postgres::EventTable` on a real PostgreSQL. Each test starts its own.

mod account;
mod chaos;
mod cli;
mod cqrs;
mod layouts;
mod migration;
mod order;
mod pooler;
mod restores;
mod serial;
mod support;
mod tables;
