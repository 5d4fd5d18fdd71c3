//! What generated code refers to. It is not public API, and may change in any release.

pub use serde::Serialize;

pub use crate::column::layout::columns::{Capacity, Columns, Root, check_tree, count_bytes, count_nodes, count_rows};
pub use crate::commit::json::default::{DefaultProbe, JsonProbe, Unimplemented, default_json};
pub use crate::commit::json::secret::{AnySerializer, check_secret};
pub use crate::model::aggregate::aggregate_type;
pub use crate::model::field::traits::{Collection, Members, NotOptional, OptionProbe, Unscaled};
pub use crate::model::omit::Omit;
pub use crate::model::shape::{Member, Role, Shape, Tagging, check_shape};
pub use crate::view::distinct::check_distinct;
pub use crate::view::event::{Event, EventType, NestedEvents};
pub use crate::view::list::ViewList;
pub use crate::view::secrets::check_secrets;
pub use crate::view::state::{FoldProbe, NoFold, check_pin};
pub use crate::view::valid::check_views;
