//! Sources for [dbt](https://docs.getdbt.com/docs/build/sources), from the views that the derives list.

mod sources;
mod text;

pub use sources::sources;
