//! A run whose answer is a typed value.

use std::future::IntoFuture;
use std::marker::PhantomData;

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;

use super::Run;
use crate::output::deserialize;
use crate::{Output, Reply, Result};

/// A run that answers with a `T`. Await it for the value.
///
/// The agent can use its tools first. A reply that is not a `T`, or fails a check, goes back to
/// the model with the reason, and in the end gives [`BadOutput`](crate::ErrorKind::BadOutput).
#[must_use = "a run does nothing until it is awaited"]
pub struct Extract<T> {
    run: Run,
    output: Result<Output>,
    answer: PhantomData<fn() -> T>,
}

crate::debug_fields!(Extract<T> { run: run });

impl<T: DeserializeOwned + 'static> Extract<T> {
    pub(super) fn new(run: Run, output: Result<Output>) -> Self {
        Self { run, output, answer: PhantomData }
    }

    /// Adds a check of your own. The model is told its error.
    pub fn check(self, check: impl Fn(&T) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self {
            output: self
                .output
                .map(|output| output.check(move |value| check(&deserialize(value)?))),
            ..self
        }
    }

    /// Runs it, and returns the reply too, with its usage and citations.
    pub async fn with_reply(self) -> Result<(T, Reply)> {
        let output = self.output?;
        let reply = self.run.output(output.clone()).await?;
        Ok((output.read(&reply)?, reply))
    }
}

impl<T: DeserializeOwned + 'static> IntoFuture for Extract<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.with_reply().await?.0) })
    }
}
