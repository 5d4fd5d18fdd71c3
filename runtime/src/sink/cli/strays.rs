//! The tables that a sink has made and that no aggregate of the pipeline uses, and `retire`.

use std::time::Duration;

use serde_json::json;

use super::arguments::Retire;
use super::console::{Outcome, Outcomes, Report, Stop, confirm, count, find};
use crate::error::Result;
use crate::model::aggregate::{AggregateType, SUFFIXES};
use crate::schema::ddl;
use crate::schema::owner::{self, Owner};
use crate::schema::sink_schema::SinkSchema;
use crate::sink::amend::staging;
use crate::sink::checkpoint::load::{Checkpoints, followers};
use crate::sink::checkpoint::record::Record;
use crate::sink::checkpoint::row::Contents;
use crate::sink::pipeline::builder::Pipeline;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;

/// A follower that has written its row this recently, and has not stopped, counts as alive.
const ALIVE: Duration = Duration::from_secs(120);

/// Such tables of one owner.
pub(super) struct Stray {
    pub(super) owner: AggregateType,
    pub(super) tables: Vec<String>,
    /// Whether the pipeline has that aggregate, so that these are copies, or tables that a plan has replaced.
    pub(super) is_followed: bool,
}

/// A table's comment names its owner, and `CREATE TABLE .. AS` copies that comment.
pub(super) async fn strays(pipeline: &Pipeline) -> Result<Vec<Stray>> {
    let (connection, mut strays) = (pipeline.members[0].connection()?, Vec::<Stray>::new());
    for (name, comment) in objects(&connection, "comment", "1").await? {
        let Owner::Aggregate(owner) = owner::parse(&comment) else { continue };
        let is_followed = pipeline.members.iter().any(|member| *member.aggregate_type == owner);
        // On shards, some tables of a rebuild have an owner of their own.
        let is_of_rebuild = owner.context().starts_with("rebuild_") || is_followed && name.starts_with("rebuild_");
        if is_of_rebuild || is_followed && is_own_name(&owner, &name) {
            continue;
        }
        match strays.iter_mut().find(|stray| stray.owner == owner) {
            Some(stray) => stray.tables.push(name),
            None => strays.push(Stray { owner, tables: vec![name], is_followed }),
        }
    }
    Ok(strays)
}

/// The name and one more column of each of the database's objects for which the condition holds.
async fn objects(connection: &Connection, column: &str, condition: &str) -> Result<Vec<(String, String)>> {
    let database = literal(connection.schema.database());
    let sql =
        format!("SELECT name, {column} FROM system.tables WHERE database = {database} AND {condition} ORDER BY name");
    connection.with_short_retries(|| connection.query(Extent::Schema, &sql)).await
}

fn is_own_name(owner: &AggregateType, table: &str) -> bool {
    SUFFIXES.iter().any(|suffix| owner.name(suffix) == table)
}

/// Whether a sink or a plan has made this table. Any other table with the owner's comment is a user's copy.
fn is_made_by_sink(owner: &AggregateType, table: &str) -> bool {
    let is_id = |id: &str| id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_own_name(owner, table.rsplit_once("_replaced_").filter(|(_, id)| is_id(id)).map_or(table, |(name, _)| name))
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
    if !options.topology.ddl_reaches_all_shards() {
        return Err(Stop(
            Outcome::No,
            "the other shards would keep their tables: give the topology `on_cluster`".to_owned(),
        ));
    }
    const WHY: &str = "would create everything again";
    refuse_live_followers(connection, WHY).await?;

    let server = connection.with_short_retries(|| connection.catalog()).await?.connected;
    let own_views = server.objects.iter().filter(|(_, object)| object.engine.ends_with("View"));
    let typed_views = server.other_views.iter().filter(|(_, view)| view.is_view_of(&connection.schema));
    let mut views = Vec::from_iter(own_views.chain(typed_views).map(|(name, _)| name.clone()));
    let mut tables = Vec::from_iter(tables.iter().filter(|table| is_made_by_sink(owner, table)).cloned());
    let of_rebuilds = format!("startsWith(name, {})", literal(&(staging::context(connection) + "_")));
    for (name, engine) in objects(connection, "engine", &of_rebuilds).await? {
        if engine.ends_with("View") { &mut views } else { &mut tables }.push(name);
    }
    if tables.is_empty() {
        return Err(Stop(Outcome::No, format!("only your own copies of {owner} are left: drop those yourself")));
    }
    let what = format!("{} and {} of {owner}", count(tables.len(), "table"), count(views.len(), "view"));
    confirm(consent.yes, &format!("drop {what} ({})", tables.join(", ")))?;

    refuse_live_followers(connection, WHY).await?;
    // The tables go last, so that a second call still finds what a failed call has left.
    let drops = views.iter().map(|view| ddl::drop_view(&options, view));
    for sql in Vec::from_iter(drops.chain(tables.iter().map(|table| ddl::drop_table(&options, table)))) {
        connection.with_retries(|| connection.run_ddl(Extent::Schema, &sql)).await?;
    }
    let json = json!({ "aggregate": owner.to_string(), "dropped_tables": tables, "dropped_views": views });
    Ok(Report { text: format!("Dropped {what}.\n"), json, ..Report::default() })
}

/// `why` says what such a follower would do.
pub(super) async fn refuse_live_followers(connection: &Connection, why: &str) -> Outcomes<()> {
    for name in connection.with_short_retries(|| followers(connection)).await? {
        let checkpoints = Checkpoints { connection, name: &name };
        let row = connection.with_short_retries(|| checkpoints.load()).await?;
        // An instance that stops marks the row, although another instance may still hold a fold's lease.
        let is_running = |Contents { freshness, fold, .. }: &Contents| {
            !freshness.has_stopped
                || freshness.last_error.is_empty() && Record::of(fold).is_some_and(|record| record.lease.is_some())
        };
        if row.is_some_and(|row| is_running(&row.contents) && row.age < ALIVE) {
            let message = format!(
                "the follower {name:?} of {} is alive, and {why}: stop it first. A follower that \
                 was killed counts as alive for two minutes",
                connection.schema.aggregate_type()
            );
            return Err(Stop(Outcome::No, message));
        }
    }
    Ok(())
}
