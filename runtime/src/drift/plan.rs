//! The SQL that would fix a live schema.

use std::fmt;

use super::catalog::Catalog;
use super::detect::detect;
use super::findings::Findings;
use super::fix::{Fix, Phase, Risk};
use crate::schema::sink_schema::SinkSchema;
use crate::view::lineage::Occasion;

/// The SQL that would fix a live schema, in order. It prints as a script for review.
///
/// Besides fixing each [`Difference`](crate::Difference), a plan offers to back-fill stored columns in old rows, and to
/// drop the stored columns that nothing reads.
///
/// ```
/// # use clickhouse_sink::{Catalog, Plan, SinkSchema};
/// # fn run(schema: &SinkSchema, query: impl Fn(&str) -> String) -> clickhouse_sink::Result<()> {
/// let catalog: Catalog = query(&Catalog::query(schema)).parse()?;
/// for step in Plan::new(schema, &catalog).steps().iter().filter(|step| !step.is_destructive()) {
///     query(step.sql());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    steps: Vec<Step>,
    /// The differences that no SQL should fix.
    pub(crate) remarks: Vec<String>,
    /// Whether a fold has filled the tables, whose results may change although the schema does not.
    pub(crate) will_refold: bool,
}

/// One statement of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    sql: String,
    reason: String,
    destructive: bool,
    /// Whether it is destructive, and no sink would run it by itself.
    pub(crate) needs_consent: bool,
    pub(crate) phase: Phase,
}

impl Plan {
    /// The steps from what the servers report to what the schema expects. It reads no rows, so it takes each change of
    /// a column that may fail on old rows for destructive.
    pub fn new(schema: &SinkSchema, catalog: &Catalog) -> Self {
        Self::of(detect(schema, catalog, Occasion::StartUp), schema, catalog)
    }

    /// The plan for what a comparison of this schema with this catalog has found.
    pub(crate) fn of(findings: Findings, schema: &SinkSchema, catalog: &Catalog) -> Self {
        let steps = findings.fixes.into_iter().flat_map(|Fix { statements, reason, risk, phase }| {
            let destructive = risk.left_to_operator() == Risk::Destructive;
            let needs_consent = risk == Risk::Destructive;
            statements.into_iter().map(move |sql| Step {
                sql,
                reason: reason.clone(),
                destructive,
                needs_consent,
                phase,
            })
        });
        let state = catalog.connected.objects.get(schema.state_table());
        let will_refold = state.is_some() && (schema.is_folded() || catalog.shows_a_fold(schema));
        Self { steps: steps.collect(), remarks: findings.remarks, will_refold }
    }

    /// The steps, in the order in which to run them.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether there is no SQL to run. A plan can be empty despite drift, as when the tables belong to another
    /// aggregate.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

impl Step {
    /// The statement, without a closing `;`.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Why the statement is needed.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Whether the statement can lose data, break queries or undo someone's work. A sink runs destructive steps
    /// itself only on its own views, as when a new definition lacks a column, or fails on old rows.
    pub fn is_destructive(&self) -> bool {
        self.destructive
    }

    /// Any other step changes the schema, on every server of a cluster.
    #[cfg(feature = "cli")]
    pub(crate) fn copies_rows(&self) -> bool {
        self.sql.starts_with("INSERT")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A reason can quote text from the server or the user, which must not be able to end the SQL comment.
        let comment = |text: &str| text.replace(|c: char| c.is_control() || c == ';', " ");
        if self.will_refold {
            writeln!(
                f,
                "-- A refold will follow: the follower rewrites each commit that this release folds differently.\n"
            )?;
        } else if self.steps.is_empty() && self.remarks.is_empty() {
            return f.write_str("-- Nothing to do.\n");
        }
        for remark in &self.remarks {
            writeln!(f, "-- No SQL mends this: {}\n", comment(remark))?;
        }
        self.steps.iter().try_for_each(|step| {
            let mark = if step.destructive { "DESTRUCTIVE" } else { "safe" };
            writeln!(f, "-- {mark}: {}\n{};\n", comment(&step.reason), step.sql)
        })
    }
}
