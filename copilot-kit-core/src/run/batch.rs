//! Many independent runs over a stream of inputs.

use std::future::Future;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{Extract, Run};
use crate::{Advice, Output, Reply, Result, Usage};

/// One run for each item of a stream, each with a fresh context.
///
/// Items are taken only as places come free and outcomes are read, so memory stays flat. Outcomes
/// come as they finish, one for every item that was taken. After an error whose advice is
/// [`Advice::Stop`], no more are taken.
#[must_use = "a batch does nothing until its stream is read"]
pub struct Batch<I> {
    items: BoxStream<'static, I>,
    run: Box<dyn Fn(&I) -> Run + Send>,
    concurrency: usize,
}

crate::debug_fields!(Batch<I> { concurrency: concurrency });

/// What became of one item of a [`Batch`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome<I, T> {
    /// The item.
    pub item: I,
    /// Its answer, or why it has none.
    pub result: Result<T>,
    /// What its run used.
    pub usage: Usage,
    /// The batch so far, with this item.
    pub progress: Progress,
}

/// How far a [`Batch`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Items with an outcome.
    pub done: u64,
    /// Those among them that failed.
    pub failed: u64,
    /// What they used.
    pub usage: Usage,
}

impl<I> Batch<I> {
    pub(crate) fn new(
        items: impl Stream<Item = I> + Send + 'static,
        run: impl Fn(&I) -> Run + Send + 'static,
    ) -> Self {
        Self { items: items.boxed(), run: Box::new(run), concurrency: 8 }
    }
}

impl<I: Send + 'static> Batch<I> {
    /// The most runs at once. The default is 8.
    pub fn concurrency(self, runs: usize) -> Self {
        Self { concurrency: runs.max(1), ..self }
    }

    /// Sets each run up: with a budget, say, or with its item's tenant.
    pub fn each(self, set_up: impl Fn(Run, &I) -> Run + Send + 'static) -> Self {
        Self { run: Box::new(move |item| set_up((self.run)(item), item)), ..self }
    }

    /// Starts it, with a reply for each item.
    pub fn replies(self) -> BoxStream<'static, Outcome<I, Reply>> {
        self.outcomes(|run| async { run.await.map(|reply| (reply.usage, reply)) })
    }

    /// Starts it, with a `T` for each item.
    pub fn extract<T: JsonSchema + DeserializeOwned + Send + 'static>(
        self,
    ) -> BoxStream<'static, Outcome<I, T>> {
        let compiled = Output::of::<T>().ok();
        self.outcomes(move |run| {
            let extract = Extract::new(run, compiled.clone().map_or_else(Output::of::<T>, Ok));
            async { extract.with_reply().await.map(|(value, reply)| (reply.usage, value)) }
        })
    }

    fn outcomes<T, F>(
        self,
        finish: impl Fn(Run) -> F + Send + 'static,
    ) -> BoxStream<'static, Outcome<I, T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<(Usage, T)>> + Send + 'static,
    {
        let Self { items, run, concurrency } = self;
        let stop = tokio_util::sync::CancellationToken::new();
        let runs = items.take_until(stop.clone().cancelled_owned()).map(move |item| {
            let running = finish(run(&item));
            async { (item, running.await) }
        });
        let mut progress = Progress::default();
        let outcomes = runs.buffer_unordered(concurrency).map(move |(item, result)| {
            let usage = result.as_ref().map_or_else(|error| error.usage(), |(usage, _)| *usage);
            progress.done += 1;
            progress.failed += u64::from(result.is_err());
            progress.usage += usage;
            if result.as_ref().is_err_and(|error| error.advice() == Advice::Stop) {
                stop.cancel();
            }
            Outcome { item, result: result.map(|(_, value)| value), usage, progress }
        });
        outcomes.boxed()
    }
}
