//! Asking a graph: by time, by neighbourhood and by text.

use std::fmt;
use std::sync::Arc;

use copilot_kit_core::Result;
use foldhash::{HashMap, HashSet};
use futures::future::BoxFuture;
use jiff::Timestamp;

use super::node::{Node, about_label, name_label, relation_name};
use super::{Entity, Fact, write};
use crate::layer::fold;
use crate::scope::MemoryScope;
use crate::shelf::{Probe, Replica, Shelf};

/// What a fact gains when the text names one of its entities, beside a match of at most 1.
const NAMED: f32 = 0.5;
/// How much of a text is searched for names, and how long they can be.
const MAX_NAMING_BYTES: usize = 4 << 10;
const MAX_NAME_PARTS: usize = 12;

/// A question to a graph that has not run yet. Await it for its [`Fact`]s.
///
/// By default it finds all that holds now, as it is known now, in the order in which it began.
#[derive(Clone)]
#[must_use = "a query does nothing until it is awaited"]
pub struct Query {
    shelf: Arc<Shelf<Node>>,
    scope: MemoryScope,
    about: Option<String>,
    hops: usize,
    relation: Option<String>,
    text: Option<String>,
    as_of: Option<Timestamp>,
    is_any_time: bool,
    known_at: Option<Timestamp>,
    has_superseded: bool,
    limit: Option<usize>,
    offset: usize,
}

impl Query {
    pub(super) fn new(shelf: Arc<Shelf<Node>>, scope: MemoryScope) -> Self {
        let (about, relation, text, as_of, known_at, limit) = Default::default();
        let (hops, is_any_time, has_superseded, offset) = (1, false, false, 0);
        Self {
            shelf,
            scope,
            about,
            hops,
            relation,
            text,
            as_of,
            is_any_time,
            known_at,
            has_superseded,
            limit,
            offset,
        }
    }

    /// Keeps the facts that an entity is part of, given its name, an alias or its id.
    pub fn about(self, entity: impl Into<String>) -> Self {
        Self { about: Some(entity.into()), ..self }
    }

    /// Goes this many facts out from that entity, nearest first. The default is 1.
    pub fn hops(self, hops: usize) -> Self {
        Self { hops, ..self }
    }

    /// Keeps the facts of one relation.
    pub fn relation(self, relation: &str) -> Self {
        Self { relation: Some(relation_name(relation)), ..self }
    }

    /// Finds the facts that best match a text, best first: by its words, its meaning, and the
    /// entities that it names. The default limit is then 10.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    /// Asks what held at this time.
    pub fn as_of(self, time: Timestamp) -> Self {
        Self { as_of: Some(time), is_any_time: false, ..self }
    }

    /// Asks what has held, or will hold, at any time.
    pub fn any_time(self) -> Self {
        Self { is_any_time: true, ..self }
    }

    /// Answers as the graph would have at this time. It is also the default for
    /// [`as_of`](Self::as_of).
    pub fn known_at(self, time: Timestamp) -> Self {
        Self { known_at: Some(time), ..self }
    }

    /// Also finds the facts that are no longer believed.
    pub fn superseded(self) -> Self {
        Self { has_superseded: true, ..self }
    }

    /// Sets the most results.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Skips this many results, for the pages after the first.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    async fn run(self) -> Result<Vec<Fact>> {
        let probe = self.text.as_deref().map(Probe::new);
        Ok(self.scored(probe.as_ref()).await?.into_iter().map(|(fact, _)| fact).collect())
    }

    pub(super) async fn scored(&self, probe: Option<&Probe<'_>>) -> Result<Vec<(Fact, f32)>> {
        let Self { shelf, scope, .. } = self;
        let replica = match probe {
            Some(probe) => shelf.read_for(scope, probe).await?,
            None => shelf.read(scope).await?,
        };
        let time = self.as_of.or(self.known_at).unwrap_or_else(|| replica.now());
        let is_in_time = |fact: &Fact| {
            let is_believed = match (self.known_at, self.has_superseded) {
                (Some(known), false) => fact.was_believed_at(known),
                (known, true) => known.is_none_or(|known| fact.recorded_at <= known),
                (None, false) => fact.superseded_at.is_none(),
            };
            is_believed && (self.is_any_time || fact.holds_at(time))
        };
        let near = match &self.about {
            Some(entity) => Some(self.neighbourhood(&replica, entity, &is_in_time)?),
            None => None,
        };
        let near_ids = near.as_ref().map(|near| HashSet::from_iter(near.iter().map(|it| &it.id)));
        let allows = |fact: &Fact| {
            is_in_time(fact)
                && self.relation.as_ref().is_none_or(|relation| *relation == fact.relation)
                && near_ids.as_ref().is_none_or(|ids| ids.contains(&fact.id))
        };

        let Some(probe) = probe else {
            let facts =
                near.clone().unwrap_or_else(|| replica.items().filter_map(Node::fact).collect());
            return Ok(self
                .page(facts.into_iter().filter(|it| allows(it)).map(|it| (it, 0.0)), usize::MAX));
        };
        let is_allowed = |node: &Node| node.fact().is_some_and(allows);
        let mut scores = HashMap::from_iter(shelf.rank(scope, &replica, probe, &is_allowed).await?);
        for entity in named_in(&replica, probe.text) {
            let facts = replica.labelled(&about_label(&entity.id)).filter_map(Node::fact);
            for slot in facts.filter(|fact| allows(fact)).filter_map(|fact| replica.slot(&fact.id))
            {
                *scores.entry(slot).or_default() += NAMED;
            }
        }
        let ranking = replica.sorted(scores.into_iter().collect()).into_iter();
        Ok(self.page(
            ranking.filter_map(|(slot, score)| Some((replica.item(slot)?.fact()?, score))),
            10,
        ))
    }

    fn page<'a>(
        &self,
        found: impl Iterator<Item = (&'a Fact, f32)>,
        usual: usize,
    ) -> Vec<(Fact, f32)> {
        let page = found.skip(self.offset).take(self.limit.unwrap_or(usual));
        page.map(|(fact, score)| (fact.clone(), score)).collect()
    }

    /// The facts within reach of an entity, by distance and then by time.
    fn neighbourhood<'a>(
        &self,
        replica: &'a Replica<Node>,
        entity: &str,
        follows: &dyn Fn(&Fact) -> bool,
    ) -> Result<Vec<&'a Fact>> {
        let mut frontier = Vec::from_iter(find(replica, entity)?.map(|entity| &entity.id));
        let (mut seen, mut found) = (HashSet::from_iter(frontier.clone()), Vec::new());
        for _ in 0..self.hops {
            let touching = frontier.iter().flat_map(|id| replica.labelled(&about_label(id)));
            let touching = touching.filter_map(Node::fact).filter(|fact| follows(fact));
            let mut ring = Vec::from_iter(touching.filter(|fact| seen.insert(&fact.id)));
            if ring.is_empty() {
                break;
            }
            ring.sort_by_key(|fact| (fact.valid_from, fact.recorded_at, &fact.id));
            frontier =
                ring.iter().flat_map(|it| it.entity_ids()).filter(|id| seen.insert(id)).collect();
            found.extend(ring);
        }
        Ok(found)
    }
}

/// The entity with this id or name, or else alias.
pub(super) fn find<'a>(replica: &'a Replica<Node>, name: &str) -> Result<Option<&'a Entity>> {
    if let Some(entity) = replica.get(name).and_then(Node::entity) {
        return Ok(Some(entity));
    }
    let named = replica.labelled(&name_label(name)).filter_map(Node::entity);
    let (by_name, by_alias): (Vec<_>, _) = named.partition(|it| fold(&it.name) == fold(name));
    write::only(name, if by_name.is_empty() { by_alias } else { by_name }.into_iter())
}

/// The entities whose name or alias stands in `text`.
pub(super) fn named_in<'a>(replica: &'a Replica<Node>, text: &str) -> Vec<&'a Entity> {
    let text = fold(crate::clip(text, MAX_NAMING_BYTES));
    // In scripts without spaces, a name can begin and end at any character.
    let joins = |c: char| {
        c.is_alphanumeric() && !matches!(c, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{d7ff}')
    };
    let is_edge = |at: &usize| !(text[..*at].ends_with(joins) && text[*at..].starts_with(joins));
    let edges =
        Vec::from_iter(text.char_indices().map(|(at, _)| at).chain([text.len()]).filter(is_edge));
    let mut named = Vec::<&Entity>::new();
    for (index, start) in edges.iter().enumerate() {
        for end in edges[index + 1..].iter().take(MAX_NAME_PARTS) {
            let name = text[*start..*end].trim_end_matches('.');
            named.extend(replica.labelled(&format!("name {name}")).filter_map(Node::entity));
        }
    }
    named.sort_by_key(|entity| &entity.id);
    named.dedup_by_key(|entity| &entity.id);
    named
}

impl IntoFuture for Query {
    type Output = Result<Vec<Fact>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("scope", &self.scope).finish_non_exhaustive()
    }
}
