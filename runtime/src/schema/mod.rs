//! Options, topology, tables and DDL.

pub(crate) mod catch_up;
pub(crate) mod ddl;
pub(crate) mod expected_view;
pub(crate) mod options;
pub(crate) mod owner;
pub(crate) mod sink_schema;
pub(crate) mod table;
pub(crate) mod topology;
mod valid;
