//! What every pattern has: a name, members, and a shape that its checkpoints belong to.

use std::collections::HashSet;
use std::sync::Arc;

use copilot_kit_core::{AgentPattern, Context, Copilot, Error, Result};

use crate::PatternError;

pub(crate) type Member = Arc<dyn AgentPattern>;

#[derive(Clone)]
pub(crate) struct Team {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) members: Vec<Member>,
    /// That of the first one to join who has one.
    pub(crate) copilot: Option<Copilot>,
}

impl Team {
    pub(crate) fn new(name: &str, members: impl IntoIterator<Item: AgentPattern>) -> Self {
        let (description, copilot) = Default::default();
        let mut team = Self { name: name.into(), description, members: Vec::new(), copilot };
        members.into_iter().for_each(|member| team.add(member));
        team
    }

    pub(crate) fn add(&mut self, member: impl AgentPattern) {
        let member = self.enlist(member);
        self.members.push(member);
    }

    /// Takes on one who has a role of its own, such as a router.
    pub(crate) fn enlist(&mut self, helper: impl AgentPattern) -> Member {
        self.copilot = self.copilot.take().or_else(|| helper.copilot().cloned());
        Arc::new(helper)
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.members.iter().map(|member| member.name().to_owned()).collect()
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.members.iter().position(|member| member.name() == name).ok_or_else(|| {
            let known = list(&self.names());
            Error::invalid(format!("`{}` has no member `{name}`: it has {known}", self.name))
        })
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Member> {
        Ok(&self.members[self.position(name)?])
    }

    /// The members, one to a line, for a model that chooses among them.
    pub(crate) fn roster(&self) -> String {
        let line = |member: &Member| match member.description() {
            "" => format!("- {}", member.name()),
            description => format!("- {}: {description}", member.name()),
        };
        Vec::from_iter(self.members.iter().map(line)).join("\n")
    }

    pub(crate) fn check_not_empty(&self) -> Result<()> {
        if self.members.is_empty() {
            return Err(Error::invalid(format!("`{}` has no members", self.name)));
        }
        Ok(())
    }

    /// Members that are chosen by name each need their own.
    pub(crate) fn check_names(&self) -> Result<()> {
        let mut seen = HashSet::new();
        match self.members.iter().find(|member| !seen.insert(member.name())) {
            None => self.check_not_empty(),
            Some(twin) => Err(Error::invalid(format!(
                "`{}` has two members named `{}`: give each its own name, with `named`",
                self.name,
                twin.name()
            ))),
        }
    }

    /// Refuses to go on from the checkpoints of a pattern that had other members or `links`.
    pub(crate) async fn check_shape(
        &self,
        kind: &str,
        links: impl IntoIterator<Item = String>,
        cx: &Context,
    ) -> Result<()> {
        if cx.scope().conversation.is_none() {
            return Ok(());
        }
        let members = self.names().into_iter().zip(1..).map(|(name, at)| format!("{at}. {name}"));
        let now = Vec::from_iter([kind.to_owned()].into_iter().chain(members).chain(links));
        let then: Vec<String> = cx.step("shape").once(|_| async { Ok(now.clone()) }).await?;
        let missing = |parts: &[String], from: &[String]| {
            let from = HashSet::<&String>::from_iter(from);
            Vec::from_iter(parts.iter().filter(|part| !from.contains(part)).cloned())
        };
        let (removed, added) = (missing(&then, &now), missing(&now, &then));
        if removed.is_empty() && added.is_empty() {
            return Ok(());
        }
        Err(PatternError::DifferentGraph { pattern: self.name.clone(), removed, added }.into())
    }
}

/// Names, for a message.
pub(crate) fn list(names: &[String]) -> String {
    if names.is_empty() { "nothing".into() } else { format!("`{}`", names.join("`, `")) }
}

/// Makes an `AgentPattern` of a type that has a `team` and an `answer` method.
macro_rules! pattern {
    ($type:ident) => {
        impl $type {
            /// Its name in events and checkpoints, and as a member or a tool of another.
            pub fn named(mut self, name: impl Into<String>) -> Self {
                self.team.name = name.into();
                self
            }

            /// What it is good at, for a model or a person who chooses among agents.
            pub fn described(mut self, description: impl Into<String>) -> Self {
                self.team.description = description.into();
                self
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({}, {:?})", stringify!($type), self.team.name, self.team.names())
            }
        }

        #[copilot_kit_core::async_trait]
        impl AgentPattern for $type {
            fn name(&self) -> &str {
                &self.team.name
            }

            fn description(&self) -> &str {
                &self.team.description
            }

            fn copilot(&self) -> Option<&copilot_kit_core::Copilot> {
                self.team.copilot.as_ref()
            }

            async fn respond(&self, input: Input, cx: &Context) -> Result<Reply> {
                self.answer(input, cx).await
            }
        }
    };
}
pub(crate) use pattern;

/// Makes a type the `details` of a pattern's reply.
macro_rules! details {
    ($type:ident) => {
        impl $type {
            /// Reads it from a reply's `details`. `None` if another kind of pattern gave the reply.
            pub fn of(reply: &Reply) -> Option<Self> {
                serde::Deserialize::deserialize(&reply.details).ok()
            }

            pub(crate) fn attach(&self, mut reply: Reply) -> Result<Reply> {
                reply.details = serde_json::to_value(self)?;
                Ok(reply)
            }
        }
    };
}
pub(crate) use details;
