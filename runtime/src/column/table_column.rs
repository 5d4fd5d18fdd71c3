//! A column of a table, as DDL spells it.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableColumn {
    pub(crate) name: String,
    pub(crate) ty: String,
    /// What follows the name in DDL.
    pub(crate) definition: String,
}

impl TableColumn {
    /// This stored column with a faster expression, which gives the same value wherever a view can read the row.
    pub(crate) fn computed_by(self, expression: &str) -> Self {
        Self { definition: format!("{} MATERIALIZED {expression}", self.ty), ..self }
    }

    pub(crate) fn plain(name: &str, ty: &str) -> Self {
        Self { name: name.to_owned(), ty: ty.to_owned(), definition: ty.to_owned() }
    }
}
