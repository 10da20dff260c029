//! The queries of a search.

use std::collections::HashSet;

use copilot_kit_core::Result;
use copilot_kit_core::postgres::{Parameters, Row, ToSql, Transaction};

use super::Postgres;
use crate::analysis::keywords;
use crate::backend::{Query, visible_keys};
use crate::filter::Condition;
use crate::score::{B, K1};

/// A passage: its document's serial number, and its own number in that.
type Key = (i64, i32);

/// The formulas are those of [`crate::score`]. Each posting is counted for its keyword's rarity
/// before the filter and the weights drop any.
const BY_KEYWORD: &str = "
    WITH totals AS MATERIALIZED (
        SELECT sum(passages)::float8 AS passages, greatest(sum(length)::float8 / sum(passages), 1) AS mean_length
        FROM {name}_documents WHERE owner = ANY ($1)
    ), forms AS (
        SELECT * FROM unnest($4::int[], $5::text[], $6::real[]) AS form (keyword, term, weight)
    ), live AS (
        SELECT keyword FROM forms, LATERAL (
            SELECT FROM {name}_postings p WHERE p.term = forms.term AND owner = ANY ($1) LIMIT 1
        ) one WHERE weight > 0
    ), matches AS (
        SELECT document, chunk, count, length, weight, count(*) OVER (PARTITION BY keyword) AS matching
        FROM forms, LATERAL (
            SELECT * FROM {name}_postings p WHERE p.term = forms.term AND owner = ANY ($1) OFFSET 0
        ) p WHERE keyword = ANY (ARRAY (SELECT keyword FROM live))
    )
    SELECT document, chunk, sum(
        weight * ln(1 + (passages - matching + 0.5) / (matching + 0.5))
        * count / (count + $7::real * (1 - $8::real + $8 * length / mean_length))
    )::real AS score
    FROM matches, totals WHERE weight > 0 AND {filter}
    GROUP BY document, chunk ORDER BY score DESC, document, chunk LIMIT $2";

const BY_VECTOR: &str = "
    SELECT document, chunk, -(embedding <#> $4::real[]::vector)::real FROM {name}_passages
    WHERE owner = ANY ($1) AND embedding IS NOT NULL AND {filter}
    ORDER BY (embedding <#> $4::real[]::vector) {exact} LIMIT $2";

const KEYS: &str = "unnest($1::bigint[], $2::int[]) WITH ORDINALITY AS key (document, chunk, rank)
    JOIN {name}_passages USING (document, chunk)";

impl Postgres {
    /// The best passages, as JSON, with their scores.
    pub(super) async fn rank(
        &self,
        tx: &Transaction<'_>,
        query: &Query,
    ) -> Result<Vec<(String, f32)>> {
        let mut bounds = Vec::new();
        let filter = query.filter.as_ref().map_or("$3::bytea[] IS NOT NULL".into(), |filter| {
            format!(
                "$3::bytea[] IS NOT NULL AND document IN
                (SELECT serial FROM {{name}}_documents WHERE owner = ANY ($1) AND {})",
                sql(&filter.0, &mut bounds)
            )
        });
        let (owners, depth) = (visible_keys(&query.owner), query.depth() as i64);
        let shared: Parameters = &[&owners, &depth, &bounds];
        let ranking = |sql: &str| self.sql(&sql.replace("{filter}", &filter));
        // Compiling these queries takes longer than running them.
        tx.batch_execute("SET LOCAL jit = off").await?;

        let mut by_keyword = Vec::new();
        if let Some(text) = &query.text {
            let (mut numbers, mut terms, mut weights) = (Vec::new(), Vec::new(), Vec::new());
            for (keyword, number) in keywords(text).into_iter().zip(0_i32..) {
                for form in keyword.forms {
                    numbers.push(number);
                    terms.push(form.term);
                    weights.push(form.weight);
                }
            }
            let values = [shared, &[&numbers, &terms, &weights, &K1, &B]].concat();
            by_keyword = scored(tx, &ranking(BY_KEYWORD), &values).await?;
        }

        let (mut by_vector, mut embedded) = (Vec::new(), HashSet::new());
        if let Some(vector) = &query.vector {
            let values = [shared, &[vector as &(dyn ToSql + Sync)]].concat();
            let explored = (depth * 4).clamp(200, 1000);
            tx.batch_execute(&format!("SET LOCAL hnsw.ef_search = {explored}")).await?;
            // The graph index filters after it ranks. If that leaves too few, adding 0 to the
            // distance makes the planner scan what passes the filter.
            for exact in ["", "+ 0, document, chunk"] {
                by_vector =
                    scored(tx, &ranking(BY_VECTOR).replace("{exact}", exact), &values).await?;
                if by_vector.len() == query.depth() {
                    break;
                }
            }
            let sql = format!("SELECT document, chunk FROM {KEYS} WHERE embedding IS NOT NULL");
            for row in self.by_keys(tx, &sql, &by_keyword).await? {
                embedded.insert((row.try_get(0)?, row.try_get(1)?));
            }
        }

        let best = query.rank(by_keyword, by_vector, |key| embedded.contains(key));
        let rows =
            self.by_keys(tx, &format!("SELECT passage FROM {KEYS} ORDER BY rank"), &best).await?;
        rows.iter().zip(best).map(|(row, (_, score))| Ok((row.try_get(0)?, score))).collect()
    }

    async fn by_keys(
        &self,
        tx: &Transaction<'_>,
        sql: &str,
        ranking: &[(Key, f32)],
    ) -> Result<Vec<Row>> {
        let (documents, chunks): (Vec<_>, Vec<_>) = ranking.iter().map(|(key, _)| *key).unzip();
        Ok(tx.query(&self.sql(sql), &[&documents, &chunks]).await?)
    }
}

async fn scored(
    tx: &Transaction<'_>,
    sql: &str,
    values: Parameters<'_>,
) -> Result<Vec<(Key, f32)>> {
    let rows = tx.query(sql, values).await?;
    rows.iter().map(|row| Ok(((row.try_get(0)?, row.try_get(1)?), row.try_get(2)?))).collect()
}

/// The condition as SQL on a document. Its values go to `bounds`, which is the parameter `$3`.
fn sql<'a>(condition: &'a Condition, bounds: &mut Vec<&'a [u8]>) -> String {
    let mut joined = |parts: &'a [Condition], empty: &str, operator: &str| {
        let parts = parts.iter().map(|part| sql(part, bounds));
        format!("({})", parts.chain([empty.into()]).collect::<Vec<_>>().join(operator))
    };
    match condition {
        Condition::All(all) => joined(all, "true", " AND "),
        Condition::Any(any) => joined(any, "false", " OR "),
        Condition::Not(inner) => format!("NOT {}", sql(inner, bounds)),
        Condition::Invalid(_) => "false".into(),
        Condition::Has(range) => {
            bounds.extend([&range.start[..], &range.end[..]]);
            let (start, end) = (bounds.len() - 1, bounds.len());
            format!(
                "EXISTS (SELECT FROM unnest(facets) f WHERE f >= $3[{start}] AND f < $3[{end}])"
            )
        }
    }
}
