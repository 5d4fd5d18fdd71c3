//! A table's comment, which names its storage format and its owner. It is a stored format.

use serde_json::Value;

use crate::model::aggregate::AggregateType;

const MARKER: &str = "clickhouse-sink storage/";
const FORMAT: u64 = 1;

pub(crate) enum Owner {
    Aggregate(AggregateType),
    LaterFormat(u64),
    /// This crate did not write the comment.
    Unknown,
}

/// `clickhouse-sink storage/1 ["sales","order"]`
pub(crate) fn comment(owner: &AggregateType) -> String {
    format!("{MARKER}{FORMAT} {}", Value::from([owner.context(), owner.aggregate()].as_slice()))
}

pub(crate) fn parse(comment: &str) -> Owner {
    let text = comment.strip_prefix(MARKER).unwrap_or_default();
    let (format, names) = text.split_once(' ').unwrap_or((text, ""));
    match (format.parse(), serde_json::from_str::<[String; 2]>(names)) {
        (Ok(FORMAT), Ok([context, aggregate])) => Owner::Aggregate(AggregateType::new(context, aggregate)),
        (Ok(format), _) if format > FORMAT => Owner::LaterFormat(format),
        _ => Owner::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_names_its_owner_or_a_later_format() {
        let owner = AggregateType::new("a \"b", "é");
        assert!(matches!(parse(&comment(&owner)), Owner::Aggregate(parsed) if parsed == owner));
        assert!(matches!(parse("clickhouse-sink storage/2 anything"), Owner::LaterFormat(2)));
        assert!(matches!(parse("clickhouse-sink storage/1 []"), Owner::Unknown));
    }
}
