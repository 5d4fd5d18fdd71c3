//! One pass over a catalog, which finds each difference together with what mends it.

use super::catalog::{Catalog, Server};
use super::difference::{Difference, DifferenceKind, Drift, Harm};
use super::plan::Step;
use crate::schema::ddl;
use crate::schema::owner::{self, Owner};
use crate::schema::sink_schema::SinkSchema;
use crate::sql::writer::literal;
use crate::view::lineage::{FlatLineage, Occasion, ViewAction};

#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) drift: Drift,
    /// In the order in which to apply them.
    pub(crate) mends: Vec<Mend>,
    pub(crate) remarks: Vec<String>,
}

/// Statements that belong together.
#[derive(Clone)]
pub(crate) struct Mend {
    pub(crate) phase: Phase,
    pub(crate) risk: Risk,
    pub(crate) statements: Vec<String>,
    pub(crate) reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// A materialized view goes before its table is made again, for the sake of `CatchUpBefore`.
    Unfeed,
    Create,
    Rebuild,
    Alter,
    /// The bulk of a catch-up comes while the materialized view is still missing, so that if it is
    /// cut short, the next writer still sees that it is needed.
    CatchUpBefore,
    Feeds,
    CatchUpAfter,
    View,
    Tidy,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Risk {
    /// Safe, and `DdlMode::Auto` applies it.
    Automatic,
    /// Safe, but left to an operator.
    Offered,
    Destructive,
}

impl Mend {
    pub(super) fn new(phase: Phase, risk: Risk, statements: impl Into<Vec<String>>) -> Self {
        Self { phase, risk, statements: statements.into(), reason: String::new() }
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = Step> {
        let destructive = self.risk == Risk::Destructive;
        self.statements.iter().map(move |sql| Step { sql: sql.clone(), reason: self.reason.clone(), destructive })
    }
}

impl Survey {
    pub(crate) fn of(schema: &SinkSchema, catalog: &Catalog, occasion: Occasion) -> Self {
        let view = catalog.connected.objects.get(schema.state_flat_view());
        let lineage = view.map(|view| FlatLineage::parse(&view.comment));
        let action = FlatLineage::decide(lineage.as_ref(), schema.definition(), occasion);

        let mut survey = Self::default();
        let servers =
            || [(&catalog.connected, false)].into_iter().chain(catalog.cluster.iter().map(|server| (server, true)));
        let visit = |survey: &mut Self, (server, is_remote), look: fn(&mut Surveyor<'_>)| {
            look(&mut Surveyor { schema, server, is_remote, occasion, action, survey, needs_operator: false });
        };
        servers().for_each(|server| visit(&mut survey, server, |surveyor| surveyor.owners()));
        // Nothing else about someone else's tables is our business.
        if survey.drift.is_empty() {
            servers().for_each(|server| visit(&mut survey, server, |surveyor| surveyor.objects()));
        }
        survey.mends.sort_by_key(|mend| mend.phase);
        survey
    }
}

/// Looks at one server.
pub(super) struct Surveyor<'a> {
    pub(super) schema: &'a SinkSchema,
    pub(super) server: &'a Server,
    is_remote: bool,
    pub(super) occasion: Occasion,
    /// What this writer does about the flat view of the server that answered.
    pub(super) action: ViewAction,
    survey: &'a mut Survey,
    /// Writes are at risk, and no safe step helps.
    needs_operator: bool,
}

impl Surveyor<'_> {
    fn owners(&mut self) {
        let schema = self.schema;
        for table in schema.tables() {
            let Some(live) = self.server.objects.get(&table.name) else { continue };
            let (kind, detail, mend) = match owner::parse(&live.comment) {
                Owner::Aggregate(owner) if owner == *schema.aggregate_type() => continue,
                Owner::Aggregate(owner) => (
                    DifferenceKind::Owner,
                    format!("belongs to {owner}: change the `context` or `aggregate` of one"),
                    None,
                ),
                Owner::LaterFormat(format) => (
                    DifferenceKind::StorageFormat,
                    format!("is in storage format {format}: upgrade clickhouse-sink"),
                    None,
                ),
                Owner::Unknown => {
                    let comment = format!("MODIFY COMMENT {}", literal(&owner::comment(schema.aggregate_type())));
                    let adopt = Mend::new(Phase::Alter, Risk::Destructive, [ddl::alter(schema, &table.name, &comment)]);
                    let detail = "has no owner in its comment: rename it, or hand it over as the plan shows";
                    (DifferenceKind::Owner, detail.to_owned(), Some(adopt))
                }
            };
            self.differs(kind, &table.name, Harm::Writes, detail, mend);
        }
    }

    fn objects(&mut self) {
        if !self.server.has_database {
            let create = Mend::new(Phase::Create, Risk::Automatic, [ddl::create_database(self.schema)]);
            self.differs(
                DifferenceKind::MissingObject,
                self.schema.database(),
                Harm::Writes,
                "(the database) is missing",
                Some(create),
            );
        }
        self.schema.tables().iter().for_each(|table| self.table(table));
        self.schema.feeds().iter().for_each(|feed| self.feed(feed));
        if !self.is_remote {
            self.flat_view();
            self.stored_columns();
        }
        // The writer is about to fail, and leaves things as the operator will find them in its error.
        if self.needs_operator {
            self.survey
                .mends
                .iter_mut()
                .filter(|mend| mend.risk == Risk::Automatic)
                .for_each(|mend| mend.risk = Risk::Offered);
        }
    }

    pub(super) fn differs(
        &mut self,
        kind: DifferenceKind,
        object: &str,
        harm: Harm,
        detail: impl Into<String>,
        mend: Option<Mend>,
    ) {
        let mut difference = Difference { kind, object: object.to_owned(), detail: detail.into(), host: None, harm };
        if self.is_remote {
            // The server that answered is in the cluster too, and others often have the same difference.
            if self.survey.drift.differences.contains(&difference) {
                return;
            }
            difference.host = Some(self.server.host.clone());
        }
        self.needs_operator |= harm == Harm::Writes && mend.as_ref().is_none_or(|mend| mend.risk == Risk::Destructive);
        match mend {
            Some(mend) => self.offer(difference.to_string(), mend),
            None => self.survey.remarks.push(difference.to_string()),
        }
        self.survey.drift.differences.push(difference);
    }

    pub(super) fn offer(&mut self, reason: String, mut mend: Mend) {
        let out_of_reach = self.is_remote && self.schema.options().topology.on_cluster.is_none();
        if out_of_reach && mend.risk == Risk::Automatic {
            mend.risk = Risk::Offered;
        }
        if !self.survey.mends.iter().any(|known| known.phase == mend.phase && known.statements == mend.statements) {
            self.survey.mends.push(Mend { reason, ..mend });
        }
    }
}
