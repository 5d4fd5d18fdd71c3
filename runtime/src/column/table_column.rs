//! A column of a table, as DDL spells it.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableColumn {
    pub(crate) name: String,
    pub(crate) ty: String,
    /// What follows the name in DDL.
    pub(crate) definition: String,
}

impl TableColumn {
    /// Gives this stored column a faster expression, which has the same value wherever a view can read the row.
    pub(crate) fn compute_by(&mut self, expression: &str) {
        self.definition = format!("{} MATERIALIZED {expression}", self.ty);
    }

    pub(crate) fn plain(name: &str, ty: &str) -> Self {
        Self { name: name.to_owned(), ty: ty.to_owned(), definition: ty.to_owned() }
    }
}
