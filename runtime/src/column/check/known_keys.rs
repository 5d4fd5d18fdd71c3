//! Whether an event has only keys that its type knows. A key that such an event lacks is a field that was added later.

use crate::column::node::{Content, Node, children};
use crate::column::path::Path;
use crate::sql::condition::all;
use crate::sql::writer::{list, literal};

/// The condition for the JSON text `json`, which is the value of this scope.
pub(crate) fn has_only_known_keys(nodes: &[Node], scope: usize, json: &str) -> String {
    let is_object = |&index: &usize| {
        let node = &nodes[index];
        node.scope == scope
            && (index == scope || node.key.is_some())
            && matches!(node.content, Content::Fields | Content::Variants | Content::UntaggedVariants)
    };
    all((scope..nodes[scope].end).filter(is_object).filter_map(|index| {
        let mut keys = Vec::new();
        collect_keys(nodes, index, &mut keys)?;
        let path = Path::to_node(json, nodes, index).arguments();
        Some(format!("hasAll([{}], JSONExtractKeys({path}))", list(keys.into_iter().map(literal))))
    }))
}

/// Adds the keys that a node's object may have. Returns `None` if the object may have any key, as with a flattened map.
fn collect_keys(nodes: &[Node], index: usize, keys: &mut Vec<&str>) -> Option<()> {
    for child in children(nodes, index) {
        match (nodes[child].key, nodes[child].content) {
            (Some((key, aliases)), _) => keys.extend([key].iter().chain(aliases)),
            (None, Content::Value | Content::Rows(_)) => return None,
            (None, _) => collect_keys(nodes, child, keys)?,
        }
    }
    Some(())
}
