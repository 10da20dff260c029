//! A workflow's nodes and links, and what follows from them.

use copilot_kit_core::Result;
use fixedbitset::FixedBitSet;
use serde_json::Value;

use super::node::{Node, Type};

/// The positions of the two nodes that every graph has.
pub(super) const START: usize = 0;
pub(super) const END: usize = 1;

/// Edges from one node to some, or from some to one. `N` is a node's name, or its position.
pub(super) struct Link<N = usize> {
    pub(super) from: Vec<N>,
    pub(super) to: Vec<N>,
    pub(super) rule: Rule,
}

pub(super) enum Rule {
    Always,
    Pick { reads: Type, pick: Picker },
    Join { needs_all: bool },
}

/// Which of a link's targets a message goes to, if any.
pub(super) type Picker = Box<dyn Fn(&Value) -> Result<Option<usize>> + Send + Sync>;

impl Link {
    pub(super) fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.from.iter().flat_map(|&from| self.to.iter().map(move |&to| (from, to)))
    }
}

pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) links: Vec<Link>,
    /// For each node, the links that leave it, and its place among each one's sources.
    pub(super) exits: Vec<Vec<(usize, usize)>>,
    /// For each link that is a join, the nodes from which a message could still get to it.
    pub(super) upstream: Vec<FixedBitSet>,
}

impl Graph {
    pub(super) fn new(nodes: Vec<Node>, links: Vec<Link>) -> Self {
        let (mut exits, mut senders) =
            (vec![Vec::new(); nodes.len()], vec![Vec::new(); nodes.len()]);
        for (at, link) in links.iter().enumerate() {
            link.from.iter().enumerate().for_each(|(place, &from)| exits[from].push((at, place)));
            link.edges().for_each(|(from, to)| senders[to].push(from));
        }
        let upstream = links.iter().map(|link| match link.rule {
            Rule::Join { .. } => {
                flood(nodes.len(), &link.from, |node, next| next.extend(&senders[node]))
            }
            _ => FixedBitSet::new(),
        });
        Self { upstream: upstream.collect(), nodes, links, exits }
    }

    pub(super) fn name(&self, node: usize) -> &str {
        &self.nodes[node].name
    }

    /// The nodes that a message at `node` could get to, other than by the link `except`.
    pub(super) fn downstream(&self, node: usize, except: Option<usize>) -> FixedBitSet {
        flood(self.nodes.len(), &[node], |node, next| {
            let exits = self.exits[node].iter().filter(|(link, _)| Some(*link) != except);
            next.extend(exits.flat_map(|(link, _)| &self.links[*link].to));
        })
    }

    /// Whether all that `node` sends is an output.
    pub(super) fn is_final(&self, node: usize) -> bool {
        let ends = |link: &Link| matches!(link.rule, Rule::Always) && link.to == [END];
        self.exits[node].iter().all(|(link, _)| ends(&self.links[*link]))
    }

    /// All that its checkpoints depend on.
    pub(super) fn shape(&self) -> impl Iterator<Item = String> {
        self.links.iter().map(|link| {
            let names =
                |nodes: &[usize]| Vec::from_iter(nodes.iter().map(|it| self.name(*it))).join(", ");
            let arrow = match link.rule {
                Rule::Always => "->",
                Rule::Pick { .. } => "?->",
                Rule::Join { .. } => "=>",
            };
            format!("{} {arrow} {}", names(&link.from), names(&link.to))
        })
    }
}

/// The nodes in `first`, and all that `neighbours` leads to from them.
fn flood(size: usize, first: &[usize], neighbours: impl Fn(usize, &mut Vec<usize>)) -> FixedBitSet {
    let (mut found, mut next) = (FixedBitSet::with_capacity(size), first.to_vec());
    while let Some(node) = next.pop() {
        if !found.put(node) {
            neighbours(node, &mut next);
        }
    }
    found
}
