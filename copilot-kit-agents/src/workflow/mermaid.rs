//! A graph as a Mermaid flowchart.

use super::graph::{END, Graph, Rule};
use super::node::Work;

/// Agents are round, and functions square. Conditional edges are dotted, and those of a fan-in thick.
pub(super) fn flowchart(graph: &Graph) -> String {
    let has_end = graph.links.iter().any(|link| link.to.contains(&END));
    let nodes = graph.nodes.iter().enumerate().filter(|(at, _)| *at != END || has_end);
    let nodes = nodes.map(|(at, node)| {
        let (open, close) = match node.work {
            Work::Pass => ("((", "))"),
            Work::Member { .. } => ("([", "])"),
            Work::Function { .. } => ("[", "]"),
        };
        format!("    n{at}{open}\"{}\"{close}\n", label(&node.name))
    });
    let edges = graph.links.iter().flat_map(|link| {
        let arrow = match link.rule {
            Rule::Always => "-->",
            Rule::Pick { .. } => "-.->",
            Rule::Join { .. } => "==>",
        };
        link.edges().map(move |(from, to)| format!("    n{from} {arrow} n{to}\n"))
    });
    ["flowchart TD\n".to_owned()].into_iter().chain(nodes).chain(edges).collect()
}

/// A name as text: whatever Mermaid or HTML could act on becomes an entity code.
fn label(name: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-".contains(c);
    name.chars()
        .map(|c| if is_plain(c) { c.into() } else { format!("#{};", u32::from(c)) })
        .collect()
}
