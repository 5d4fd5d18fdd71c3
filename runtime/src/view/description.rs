//! A view: its name, its source of rows and its columns. Its `SELECT` is a stored format.

use std::borrow::Cow;

use crate::column::flat_column::{FlatColumn, STATE_SYSTEM_COLUMNS, SYSTEM_COLUMNS, VIEW_STATE};
use crate::column::{expression, stored};
use crate::model::aggregate::{AggregateType, STATE, STATE_FLAT};
use crate::sql::fingerprint::Fingerprint;
use crate::sql::sha256::Sha256;
use crate::sql::writer::{SqlWriter, render};

/// A typed view of one of an aggregate's tables.
#[derive(Clone, Debug)]
pub(crate) struct View {
    aggregate: Cow<'static, AggregateType>,
    columns: Cow<'static, [FlatColumn]>,
    stored: bool,
}

impl View {
    /// The view of the current state.
    pub(crate) fn flat(aggregate: AggregateType, columns: Vec<FlatColumn>, stored: bool) -> Self {
        Self { aggregate: Cow::Owned(aggregate), columns: Cow::Owned(columns), stored }
    }

    /// Its name, unquoted and without the database.
    pub(crate) fn name(&self) -> String {
        self.aggregate.name(STATE_FLAT)
    }

    /// The name of the table that it reads, unquoted and without the database.
    pub(crate) fn table(&self) -> String {
        self.aggregate.name(STATE)
    }

    /// Its columns, without the system columns.
    pub(crate) fn columns(&self) -> &[FlatColumn] {
        &self.columns
    }

    /// The name and type of every column, as `system.columns` shows them.
    pub(crate) fn all_columns(&self) -> Vec<(String, String)> {
        let system = STATE_SYSTEM_COLUMNS.iter().map(|column| (column.name().to_owned(), column.ty().to_owned()));
        system.chain(self.columns.iter().map(|column| (column.name().to_owned(), column.ty().to_string()))).collect()
    }

    /// Its `SELECT` without the database: the text that the fingerprint hashes.
    pub(crate) fn select(&self) -> String {
        render(|out| write_select(out, None, &self.aggregate, &self.columns, self.stored))
    }

    /// Its `SELECT` for tables in this database.
    pub(crate) fn select_in(&self, database: &str) -> String {
        render(|out| write_select(out, Some(database), &self.aggregate, &self.columns, self.stored))
    }
}

pub(super) const fn flat_fingerprint(aggregate: &AggregateType, columns: &[FlatColumn], stored: bool) -> Fingerprint {
    let mut hash = Sha256::new();
    write_select(&mut SqlWriter::Hash(&mut hash), None, aggregate, columns, stored);
    Fingerprint(hash.finish())
}

const fn write_select(
    out: &mut SqlWriter<'_>,
    database: Option<&str>,
    aggregate: &AggregateType,
    mut columns: &[FlatColumn],
    stored: bool,
) {
    let mut index = 0;
    while index < SYSTEM_COLUMNS.len() {
        out.text(if index == 0 { "SELECT " } else { ", " });
        out.text(SYSTEM_COLUMNS[index]);
        index += 1;
    }
    while let [column, rest @ ..] = columns {
        out.text(", ");
        if stored {
            out.text("s.");
            stored::write_stored_name(out, column);
        } else {
            expression::write(out, column.ty, &column.source, VIEW_STATE);
        }
        out.text(" AS ");
        out.identifier(column.name());
        columns = rest;
    }
    out.text(" FROM ");
    if let Some(database) = database {
        out.identifier(database);
        out.text(".");
    }
    out.text("`");
    aggregate.write_name(out, STATE);
    out.text("` AS s FINAL");
}
