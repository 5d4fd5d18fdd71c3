//! Finds the users' own views that read what a release would remove.

use serde::Serialize;

use crate::drift::changes::Changes;
use crate::error::Result;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::lexer::{Token, tokenize};
use crate::sql::writer::literal;

#[derive(Serialize)]
pub(super) struct Reader {
    /// With its database.
    pub(super) view: String,
    /// Views, and columns as `view.column`.
    pub(super) reads: Vec<String>,
}

/// It goes by the names in each view's text, so it may name a view that has such a column from another table.
pub(super) async fn readers(connection: &Connection, changes: &Changes) -> Result<Vec<Reader>> {
    let (schema, mut readers) = (&connection.schema, Vec::new());
    let sql = format!(
        "SELECT database, name, as_select FROM system.tables WHERE position(as_select, {}) > 0 \
         AND NOT startsWith(comment, 'clickhouse-sink ') ORDER BY 1, 2",
        literal(&schema.aggregate_type().name("_"))
    );
    for [database, name, select] in
        connection.with_short_retries(|| connection.query::<[String; 3]>(Extent::Schema, &sql)).await?
    {
        let tokens = tokenize(&select);
        let is = |token: &Token, name: &str| matches!(token, Token::Word(word) | Token::Quoted(word) if word == name);
        let names_view = |view: &&String| tokens.windows(3).any(|it| is(&it[0], schema.database()) && is(&it[2], view));
        // A view keeps the columns that its `*` stood for when it was created.
        let has_star = tokens
            .windows(2)
            .any(|it| it[1] == Token::Punct('*') && (it[0].is("SELECT") || it[0] == Token::Punct('.')));
        let names_column = |column: &&String| has_star || tokens.iter().any(|token| is(token, column));
        let mut reads = Vec::from_iter(changes.removed_views.iter().filter(names_view).cloned());
        for changed in &changes.changed_views {
            for view in changed.views.iter().filter(names_view) {
                reads.extend(
                    changed.columns.removed_columns.iter().filter(names_column).map(|it| format!("{view}.{it}")),
                );
            }
        }
        readers.extend((!reads.is_empty()).then(|| Reader { view: format!("{database}.{name}"), reads }));
    }
    Ok(readers)
}
