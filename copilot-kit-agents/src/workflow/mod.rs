//! A graph of agents and functions.

mod builder;
mod check;
mod graph;
mod mermaid;
mod node;
mod run;

use std::sync::Arc;

pub use builder::WorkflowBuilder;
use copilot_kit_core::{AgentPattern, Context, Input, Reply, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::graph::Graph;
use crate::prompt::task;
use crate::team::{Team, details, pattern};

/// The node that sends the run's input. If no edge leaves it, the first node gets the input.
pub const START: &str = "START";

/// A node whose message is an output, for leaving a loop with nothing more to do.
pub const END: &str = "END";

/// A graph of agents and async functions, which pass typed messages along its edges.
///
/// A node runs once for each message that it gets, as soon as it gets it. A node that no edge
/// leaves is an end, and its message is the answer: a string as it is, and any other value as JSON.
/// In a conversation each node's message is checkpointed, so no finished node runs again after a
/// pause or a crash.
///
/// ```
/// use copilot_kit_agents::{END, Workflow};
/// use copilot_kit_core::prelude::*;
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let flow = Workflow::builder("doubling")
///     .function("double", |n: u32| async move { Ok(n * 2) })
///     .switch("double", ["double", END], |n: &u32| if *n < 100 { "double" } else { END })
///     .build()?;
/// assert_eq!(flow.extract::<u32>("3").await?, 192);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Workflow {
    team: Team,
    graph: Arc<Graph>,
    max_visits: usize,
    concurrency: usize,
}

/// The messages that reached the ends of a [`Workflow`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outputs {
    /// Each with the name of the node that made it, in the order in which the nodes were added.
    pub outputs: Vec<(String, Value)>,
}

pattern!(Workflow);
details!(Outputs);

impl Workflow {
    /// An empty graph under this name.
    pub fn builder(name: impl AsRef<str>) -> WorkflowBuilder {
        WorkflowBuilder::new(name.as_ref())
    }

    /// The graph as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        mermaid::flowchart(&self.graph)
    }

    async fn answer(&self, input: Input, cx: &Context) -> Result<Reply> {
        self.team.check_shape("workflow", self.graph.shape(), cx).await?;
        run::run(self, &task(input, cx).await?, cx).await
    }
}
