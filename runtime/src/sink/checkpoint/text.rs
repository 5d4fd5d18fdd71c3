//! The text of the column `samples`. It is a stored format: a JSON list of `[inserts, position before, commits]`, in
//! which a commit is `[tenant, id, version, milliseconds, tables]`.

use serde_json::{Value, json};

use super::samples::{Sample, SampledCommit, Samples};
use crate::sink::compare::wanted::Tables;

type SampleJson = (u64, Option<String>, Vec<(String, String, u64, i64, u8)>);

/// An earlier release leaves the text empty. `has_stored` says whether the follower has stored any commit.
pub(super) fn read_samples(text: &str, has_stored: bool) -> Samples {
    let Ok(samples) = serde_json::from_str::<Vec<SampleJson>>(text) else {
        return if has_stored { Samples::unsampled() } else { Samples::default() };
    };
    let commit = |(tenant_id, aggregate_id, version, millis, tables)| SampledCommit {
        tenant_id,
        aggregate_id,
        version,
        millis,
        tables: Tables(tables),
    };
    let sample = |(inserts, after, commits): SampleJson| Sample {
        inserts,
        after,
        commits: commits.into_iter().map(commit).collect(),
    };
    Samples(samples.into_iter().map(sample).collect())
}

pub(super) fn write_samples(samples: &Samples) -> String {
    let commit = |it: &SampledCommit| json!([it.tenant_id, it.aggregate_id, it.version, it.millis, it.tables.0]);
    let sample = |it: &Sample| json!([it.inserts, it.after, Vec::from_iter(it.commits.iter().map(commit))]);
    Value::from_iter(samples.0.iter().map(sample)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_frozen_and_reads_back() {
        let text = r#"[[1,null,[["\"","a",0,5,7],["","",0,0,0]]],[2,"1",[["t","b",2,6,3]]]]"#;
        let samples = read_samples(text, true);
        let (tenant_id, aggregate_id) = ("t".to_owned(), "b".to_owned());
        let commit = SampledCommit { tenant_id, aggregate_id, version: 2, millis: 6, tables: Tables(3) };
        assert_eq!(samples.0[1], Sample { inserts: 2, after: Some("1".to_owned()), commits: vec![commit] });
        assert_eq!(write_samples(&samples), text);
        assert!(read_samples("", true).are_unsampled() && !read_samples("", false).are_unsampled());
    }
}
