//! One request to the server: its settings, its time-out, its errors and its retries.

pub(crate) mod connection;
pub(crate) mod failure;
mod reply;
pub(crate) mod retry;
mod settings;
