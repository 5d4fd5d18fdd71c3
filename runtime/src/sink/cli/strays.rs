//! The tables that a sink has made and that no aggregate of the pipeline uses, and `retire`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::arguments::Retire;
use super::console::{Outcome, Outcomes, Report, Stop, confirm, count, find};
use crate::error::Result;
use crate::model::aggregate::AggregateType;
use crate::schema::ddl;
use crate::schema::owner::{self, Owner};
use crate::schema::sink_schema::SinkSchema;
use crate::sink::checkpoint::load::{Checkpoints, followers};
use crate::sink::pipeline::builder::Pipeline;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;

/// A follower that has written its row this recently, and has not stopped, counts as alive.
const ALIVE: Duration = Duration::from_secs(120);

/// Such tables of one owner.
pub(super) struct Stray {
    pub(super) owner: AggregateType,
    pub(super) tables: Vec<String>,
    /// Whether the pipeline has that aggregate, so that these are tables which a plan has replaced.
    pub(super) is_followed: bool,
}

pub(super) async fn strays(pipeline: &Pipeline) -> Result<Vec<Stray>> {
    let (schemas, connection) = (pipeline.schemas()?, pipeline.members[0].connection()?);
    let sql = format!(
        "SELECT name, comment FROM system.tables WHERE database = {} ORDER BY name",
        literal(schemas[0].database())
    );
    let mut strays = Vec::<Stray>::new();
    for (name, comment) in
        connection.with_short_retries(|| connection.query::<(String, String)>(Extent::Schema, &sql)).await?
    {
        let Owner::Aggregate(owner) = owner::parse(&comment) else { continue };
        let schema = schemas.iter().find(|schema| *schema.aggregate_type() == owner);
        if schema.is_some() && !name.contains("_replaced_") {
            continue;
        }
        match strays.iter_mut().find(|stray| stray.owner == owner) {
            Some(stray) => stray.tables.push(name),
            None => strays.push(Stray { owner, tables: vec![name], is_followed: schema.is_some() }),
        }
    }
    Ok(strays)
}

pub(super) async fn retire(pipeline: &Pipeline, Retire { name, consent }: &Retire) -> Outcomes<Report> {
    let mut strays = strays(pipeline).await?;
    strays.retain(|stray| !stray.is_followed);
    let Stray { owner, tables, .. } = find(&strays, name, |stray| &stray.owner).map_err(|unknown| {
        let followed = find(&pipeline.members, name, |member| member.aggregate_type);
        let refuse = |it: &_| Stop(Outcome::No, format!("the pipeline still follows {it}: remove its source first"));
        followed.map_or(unknown, |member| refuse(member.aggregate_type))
    })?;
    let options = pipeline.options.clone().followed(true).history(true);
    let connection =
        &Connection::new(pipeline.client.clone(), SinkSchema::new(owner.clone(), &options, &[], 0, false)?);
    refuse_live_followers(connection).await?;

    let server = connection.with_short_retries(|| connection.catalog()).await?.connected;
    let own_views = server.objects.iter().filter(|(_, object)| object.engine.ends_with("View"));
    let typed_views = server.other_views.iter().filter(|(_, view)| view.is_view_of(&connection.schema));
    // A rebuild's tables have materialized views too.
    let sql = format!(
        "SELECT name FROM system.tables WHERE database = {} AND engine = 'MaterializedView' AND startsWith(name, 'rebuild_') \
         AND multiSearchAny(as_select, [{}])",
        literal(connection.schema.database()),
        Vec::from_iter(tables.iter().map(|table| literal(table))).join(", ")
    );
    let of_rebuilds = connection.with_short_retries(|| connection.query::<[String; 1]>(Extent::Schema, &sql)).await?;
    let views = BTreeSet::from_iter(own_views.chain(typed_views).map(|it| it.0).chain(of_rebuilds.iter().flatten()));
    let what = format!("{} and {} of {owner}", count(tables.len(), "table"), count(views.len(), "view"));
    confirm(consent.yes, &format!("drop {what}"))?;

    refuse_live_followers(connection).await?;
    // The tables go last, so that a second call still finds what a failed call has left.
    let drops = views.iter().map(|view| ddl::drop_view(&options, view));
    for sql in Vec::from_iter(drops.chain(tables.iter().map(|table| ddl::drop_table(&options, table)))) {
        connection.with_retries(|| connection.run_ddl(Extent::Schema, &sql)).await?;
    }
    let json = json!({ "aggregate": owner.to_string(), "dropped_tables": tables, "dropped_views": views });
    Ok(Report { text: format!("Dropped {what}.\n"), json, ..Report::default() })
}

async fn refuse_live_followers(connection: &Connection) -> Outcomes<()> {
    for name in connection.with_short_retries(|| followers(connection)).await? {
        let checkpoints = Checkpoints { connection, name: &name };
        let row = connection.with_short_retries(|| checkpoints.load()).await?;
        if row.is_some_and(|row| !row.contents.freshness.has_stopped && row.age < ALIVE) {
            let message = format!(
                "the follower {name:?} of {} is alive, and would create everything again: stop it first. A follower that \
                 was killed counts as alive for two minutes",
                connection.schema.aggregate_type()
            );
            return Err(Stop(Outcome::No, message));
        }
    }
    Ok(())
}
