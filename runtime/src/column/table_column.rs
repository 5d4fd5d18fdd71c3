//! A column of a table, as DDL spells it.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableColumn {
    pub(crate) name: String,
    pub(crate) ty: String,
    /// What follows the name in DDL.
    pub(crate) definition: String,
}

impl TableColumn {
    /// Gives a stored column another expression for the same values. `wrap` gets the present expression.
    pub(crate) fn wrap_expression(&mut self, wrap: impl FnOnce(&str) -> String) {
        if let Some((ty, expression)) = self.definition.split_once(" MATERIALIZED ") {
            self.definition = format!("{ty} MATERIALIZED {}", wrap(expression));
        }
    }

    pub(crate) fn plain(name: &str, ty: &str) -> Self {
        Self { name: name.to_owned(), ty: ty.to_owned(), definition: ty.to_owned() }
    }
}
