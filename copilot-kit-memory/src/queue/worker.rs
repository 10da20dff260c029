//! Doing the jobs: one owner's in order, under a lease, and several owners side by side.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use copilot_kit_core::store::{Change, Key, Lease, Owners, Record, Store};
use copilot_kit_core::{
    Advice, AgentPattern, Copilot, Error, ErrorKind, Extract, Overrides, Owner, Provider, Result,
    async_trait,
};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Notify;

use super::Job;
use crate::stored::{decode, encode, list_all};

pub(super) const MAX_OWNERS_AT_ONCE: usize = 8;
const MAX_ATTEMPTS: u32 = 5;
/// How often the store is searched for jobs that are due, such as those of a process that died.
const POLL: Duration = Duration::from_secs(15);
const LEASE_TTL: Duration = Duration::from_secs(10);

/// A layer, as its queue sees it.
#[async_trait]
pub(crate) trait Learner: Send + Sync + 'static {
    /// Whether an owner's pending jobs, oldest first, should be done now.
    fn is_due(&self, _jobs: &[Job]) -> bool {
        true
    }

    /// How many of `jobs`, at least one, to learn from together.
    fn batch(&self, _jobs: &[Job]) -> usize {
        1
    }

    /// Stores what `jobs` teach, in one change with `done`. If an expectation of `done` fails,
    /// the error is [`ErrorKind::LeaseLost`].
    async fn learn(&self, jobs: &[Job], model: &Model, done: Change) -> Result<()>;
}

/// The model that a job may be shown to.
pub(crate) struct Model {
    copilot: Copilot,
    owner: Owner,
    provider: Option<Provider>,
    name: Option<String>,
    instructions: Option<String>,
}

impl Model {
    /// A one-off run, apart from the user's conversation, under the user's own owner.
    pub(crate) fn ask<T>(&self, task: &str, input: &Value) -> Extract<T>
    where
        T: JsonSchema + DeserializeOwned + 'static,
    {
        let agent = self.copilot.agent(task).named("memory");
        let mut run = agent.run(input.to_string()).owner(self.owner.clone());
        run = self.provider.iter().cloned().fold(run, |run, it| run.provider(it));
        run = self.name.iter().fold(run, |run, it| run.model(it));
        self.instructions.iter().fold(run, |run, it| run.instructions(it)).extract()
    }
}

/// The provider that a turn brought, for as long as its job is pending.
#[derive(Clone)]
struct Loan {
    agent: String,
    provider: Provider,
    model: Option<String>,
    since: Instant,
}

pub(super) struct Worker {
    pub(super) store: Arc<dyn Store>,
    pub(super) layer: &'static str,
    /// The kinds of its records.
    pub(super) pending: String,
    pub(super) failed: String,
    pub(super) lease: String,
    attached: Mutex<Option<(Copilot, Arc<dyn Learner>)>>,
    /// By owner and job.
    loans: Mutex<BTreeMap<(Owner, String), Loan>>,
    /// The owners that may have work, and since when.
    wanted: Mutex<HashMap<Owner, Instant>>,
    alarm: Notify,
}

impl Worker {
    pub(super) fn new(store: Arc<dyn Store>, layer: &'static str) -> Self {
        let [pending, failed, lease] = ["job", "failed", "lease"].map(|it| format!("{layer}-{it}"));
        let (attached, loans, wanted, alarm) = Default::default();
        Self { store, layer, pending, failed, lease, attached, loans, wanted, alarm }
    }

    pub(super) fn attach(&self, copilot: Copilot, learner: Arc<dyn Learner>) {
        let _earlier = self.attached.lock().replace((copilot, learner));
    }

    pub(super) fn lend_provider(&self, job: &Job, overrides: &Overrides) {
        if let Some(provider) = overrides.provider.clone() {
            let (agent, model) = (job.source.agent.clone(), overrides.model.clone());
            let loan = Loan { agent, provider, model, since: Instant::now() };
            self.loans.lock().insert((job.source.owner.clone(), job.id.clone()), loan);
        }
    }

    pub(super) fn wake(&self, owner: Owner) {
        self.wanted.lock().entry(owner).or_insert_with(Instant::now);
        self.alarm.notify_one();
    }

    pub(super) async fn run(self: Arc<Self>) {
        let polling = async {
            loop {
                if let Err(error) = self.poll().await {
                    tracing::warn!(layer = self.layer, %error, "pending turns could not be listed");
                }
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::join!(polling, self.serve());
    }

    async fn serve(&self) {
        let (mut busy, mut running) = (HashSet::new(), FuturesUnordered::new());
        loop {
            while busy.len() < MAX_OWNERS_AT_ONCE
                && let Some(owner) = self.longest_waiting(&busy)
            {
                busy.insert(owner.clone());
                running.push(async move { (self.drain(&owner, false).await, owner) });
            }
            tokio::select! {
                () = self.alarm.notified() => {}
                Some((outcome, owner)) = running.next() => {
                    busy.remove(&owner);
                    if let Err(error) = outcome {
                        tracing::warn!(layer = self.layer, %error, "a turn stays pending");
                    }
                }
            }
        }
    }

    fn longest_waiting(&self, busy: &HashSet<Owner>) -> Option<Owner> {
        let mut wanted = self.wanted.lock();
        let idle = wanted.iter().filter(|(owner, _)| !busy.contains(owner));
        let owner = idle.min_by_key(|(_, since)| **since)?.0.clone();
        wanted.remove(&owner).map(|_| owner)
    }

    async fn poll(&self) -> Result<()> {
        let Some((_, learner)) = self.attached.lock().clone() else { return Ok(()) };
        let records = list_all(&*self.store, &Owners::All, &self.pending).await?;
        let ids: HashSet<_> = records.iter().map(|record| &record.key.id).collect();
        self.loans
            .lock()
            .retain(|(_, id), loan| ids.contains(id) || loan.since.elapsed() < POLL * 8);
        for records in records.chunk_by(|a, b| a.key.owner == b.key.owner) {
            // One owner's unreadable job must not stop the others', and `drain` reports it.
            if self.ready(records, &*learner, false).map_or(true, |jobs| !jobs.is_empty()) {
                self.wake(records[0].key.owner.clone());
            }
        }
        Ok(())
    }

    /// Those of an owner's jobs that this process can do, if they are due.
    fn ready(&self, records: &[Record], learner: &dyn Learner, at_once: bool) -> Result<Vec<Job>> {
        let jobs = records.iter().map(|record| decode::<Job>(&record.value));
        let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
        jobs.retain(|job| !job.has_own_provider || self.loan(job).is_some());
        let is_due = |first: &Job| {
            first.retry_at.is_none_or(|at| at <= Timestamp::now()) && learner.is_due(&jobs)
        };
        Ok(if at_once || jobs.first().is_some_and(is_due) { jobs } else { Vec::new() })
    }

    /// The provider of the job's own turn, or else of its user's next one with the same agent.
    fn loan(&self, job: &Job) -> Option<Loan> {
        let (loans, owner) = (self.loans.lock(), &job.source.owner);
        let later = loans.range((owner.clone(), job.id.clone())..);
        let mut later = later.take_while(|((of, _), _)| of == owner).map(|(_, loan)| loan);
        later.find(|loan| job.has_own_provider && loan.agent == job.source.agent).cloned()
    }

    /// Does the jobs that an owner has now: if they are due, or `at_once`.
    pub(super) async fn drain(&self, owner: &Owner, at_once: bool) -> Result<()> {
        let owners = Owners::Exactly(owner.clone());
        let records = list_all(&*self.store, &owners, &self.pending).await?;
        let attached = self.attached.lock().clone();
        let (copilot, learner) = match attached {
            Some(attached) => attached,
            None if records.is_empty() || !at_once => return Ok(()),
            None => {
                return Err(Error::invalid(
                    "turns are pending, and there is no model to learn from them: give this memory to an agent first",
                ));
            }
        };
        if self.ready(&records, &*learner, at_once)?.is_empty() {
            return Ok(());
        }
        let key = Key::new(owner, &self.lease, "lease");
        let lease = Lease::acquire(self.store.clone(), key, LEASE_TTL).await?;
        let working = self.work(&owners, &copilot, &*learner, at_once);
        let lost = lease.lost();
        let outcome = lost.run_until_cancelled(working).await;
        _ = lease.release(Change::new()).await;
        match outcome {
            Some(Err(error)) if !matches!(error.kind(), ErrorKind::LeaseLost) => Err(error),
            // Otherwise the jobs are done, or forgotten, or another process has them.
            _ => Ok(()),
        }
    }

    async fn work(
        &self,
        owners: &Owners,
        copilot: &Copilot,
        learner: &dyn Learner,
        at_once: bool,
    ) -> Result<()> {
        let records = list_all(&*self.store, owners, &self.pending).await?;
        let stored: HashMap<_, _> = records.iter().map(|record| (&record.key.id, record)).collect();
        let jobs = self.ready(&records, learner, at_once)?;
        let same_model = |a: &Job, b: &Job| {
            (a.has_own_provider, &a.settings) == (b.has_own_provider, &b.settings)
                && (!a.has_own_provider || a.source.agent == b.source.agent)
        };
        for mut rest in jobs.chunk_by(same_model) {
            while let Some(first) = rest.first() {
                let batch;
                (batch, rest) = rest.split_at(learner.batch(rest));
                let records = batch.iter().map(|job| stored[&job.id]);
                let done = records.fold(Change::new(), |done, record| {
                    done.expect(record.key.clone(), Some(record.version)).delete(record.key.clone())
                });
                let Some(model) = self.model(copilot, first) else { continue };
                if let Err(error) = learner.learn(batch, &model, done.clone()).await {
                    self.fail(batch, done, error).await?;
                }
            }
        }
        Ok(())
    }

    fn model(&self, copilot: &Copilot, job: &Job) -> Option<Model> {
        let loan = if job.has_own_provider { Some(self.loan(job)?) } else { None };
        let (provider, model) = loan.map(|loan| (loan.provider, loan.model)).unzip();
        Some(Model {
            copilot: copilot.clone(),
            owner: job.source.owner.clone(),
            provider,
            name: job.settings.model.clone().or(model.flatten()),
            instructions: job.settings.instructions.clone(),
        })
    }

    /// Notes a failure. It is passed on unless the jobs are given up, since later ones must wait.
    async fn fail(&self, jobs: &[Job], mut change: Change, error: Error) -> Result<()> {
        use ErrorKind::{Cancelled, LeaseLost, ShuttingDown};
        if matches!(error.kind(), Cancelled | LeaseLost | ShuttingDown) {
            return Err(error);
        }
        let attempts = jobs.iter().map(|job| job.attempts).max().unwrap_or(0) + 1;
        let retry_at = match error.advice() {
            Advice::Retry(wait) if attempts < MAX_ATTEMPTS => {
                Some(Timestamp::now() + wait * attempts * attempts)
            }
            _ => None,
        };
        let kind = if retry_at.is_some() { &self.pending } else { &self.failed };
        for job in jobs {
            let job = Job { attempts, retry_at, error: Some(error.to_string()), ..job.clone() };
            change = change.put(Key::new(&job.source.owner, kind, &job.id), encode(&job)?, None);
        }
        if !self.store.apply(change).await? {
            return Err(ErrorKind::LeaseLost.into());
        }
        if retry_at.is_some() {
            return Err(error);
        }
        // The message can quote what was said, so it is only in the job.
        tracing::error!(
            layer = self.layer,
            error = error.code(),
            "a turn was not learned from: see `Queue::failed`"
        );
        Ok(())
    }
}
