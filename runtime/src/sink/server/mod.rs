//! One request to the server: its settings, its time-out, its errors and its retries.

pub(crate) mod change;
pub(crate) mod connection;
pub(crate) mod each_replica;
mod facts;
pub(crate) mod failure;
mod insert;
mod load_balancer;
pub(crate) mod reply;
pub(crate) mod retry;
pub(crate) mod settings;
