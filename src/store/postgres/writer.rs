//! A batch of appends as one statement.

use sqlx::Row;

use super::{Line, bind_columns};
use crate::journal::FORMAT;
use crate::store::Append;
use crate::store::commit::Writer;

type Statement<'q> = sqlx::query::Query<'q, sqlx::Postgres, sqlx::postgres::PgArguments>;

macro_rules! statement {
    ($($part:literal),+) => {
        concat!($(include_str!($part),)+ "select array(select id from won)")
    };
}

impl Writer for Line {
    async fn write(&mut self, batch: &[&Append]) -> sqlx::Result<Vec<i64>> {
        let mut births: Vec<_> =
            batch.iter().filter_map(|a| Some((a, &a.owner, a.summary.filter(|_| a.is_birth())?))).collect();
        births.sort_by_key(|(_, birth, _)| (&birth.name.tenant, &birth.name.id));
        let changes: Vec<_> = batch.iter().filter(|a| !a.is_birth()).filter_map(|a| Some((a, a.summary?))).collect();

        // Postgres pays for each table that a statement names, even with no rows for it. So the shortest that will do.
        let derives = batch.iter().any(|a| a.derives_more_than_costs());
        let charges = derives || batch.iter().any(|a| !a.costs.is_empty());
        let query = sqlx::query(match (charges, derives) {
            (_, true) => statement!("append.sql", "costs.sql", "derive.sql"),
            (true, _) => statement!("append.sql", "costs.sql"),
            _ => statement!("append.sql"),
        });
        let query =
            bind_columns!(query, batch, |a| a.thread, a.first_seq, a.last_seq, a.id, &a.events[..]).bind(FORMAT);
        let query = bind_columns!(
            query,
            births,
            |(a, b, s)| a.thread,
            &*b.name.tenant,
            &*b.name.id,
            &*b.workflow,
            b.user_id.as_deref(),
            s.status,
            s.worker,
            s.due_micros(),
            a.at
        );
        let query = bind_columns!(query, changes, |(a, s)| a.id, a.thread, s.status, s.worker, s.due_micros(), a.at);
        let query = if charges { bind_costs(query, batch) } else { query };
        let query = if derives { bind_derived(query, batch) } else { query };
        self.ask(query).await?[0].try_get(0)
    }
}

fn bind_costs<'q>(query: Statement<'q>, batch: &[&'q Append]) -> Statement<'q> {
    let costs: Vec<_> = batch.iter().flat_map(|a| a.costs.iter().map(move |cost| (a, cost))).collect();
    bind_columns!(
        query,
        costs,
        |(a, c)| a.id,
        a.thread,
        c.seq,
        c.run,
        c.at,
        &*a.owner.name.tenant,
        a.owner.user_id.as_deref(),
        &*a.owner.workflow,
        &*c.node,
        &*c.path,
        &*c.alias,
        &*c.model,
        c.input_tokens,
        c.cached_input_tokens,
        c.cache_write_tokens,
        c.output_tokens,
        c.usd.as_deref(),
        c.reserved_usd.as_deref(),
        c.hold,
        c.long_cache_write_tokens,
        c.reasoning_tokens,
        c.web_searches
    )
}

fn bind_derived<'q>(query: Statement<'q>, batch: &[&'q Append]) -> Statement<'q> {
    let interrupts: Vec<_> = batch.iter().flat_map(|a| a.interrupts.iter().map(move |change| (a, change))).collect();
    let deliveries: Vec<_> =
        batch.iter().flat_map(|a| a.deliveries.iter().map(move |delivery| (a, delivery))).collect();
    let query = bind_columns!(
        query,
        interrupts,
        |(a, i)| a.id,
        a.thread,
        i.id,
        i.run,
        &*a.owner.name.tenant,
        &*a.owner.workflow,
        a.owner.user_id.as_deref(),
        i.raised,
        i.kind,
        i.roles.as_deref(),
        i.question.as_deref(),
        i.decided,
        i.decided_by.as_deref(),
        i.answer.as_deref(),
        i.seq
    );
    let query = bind_columns!(
        query,
        deliveries,
        |(a, d)| a.id,
        a.thread,
        d.id,
        &*a.owner.name.tenant,
        &*d.webhook,
        d.seq,
        d.kind,
        &d.body[..],
        a.at
    );
    let concealing: Vec<_> = batch.iter().filter_map(|a| Some((a, a.secrets.as_deref()?))).collect();
    bind_columns!(query, concealing, |(a, secrets)| a.id, a.thread, a.first_seq, *secrets)
}
