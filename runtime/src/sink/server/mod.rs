//! One request to the server: its settings, its time-out, its errors and its retries.

pub(crate) mod connection;
mod facts;
pub(crate) mod failure;
pub(crate) mod insert;
pub(crate) mod replicas;
pub(crate) mod reply;
pub(crate) mod retry;
mod settings;
