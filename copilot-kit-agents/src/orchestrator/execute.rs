//! Running one plan.

use copilot_kit_core::{Context, Error, Input, Reply, Result, Transcript};

use super::{Orchestrator, SubTask};
use crate::PatternEvent;
use crate::prompt::followed_by;
use crate::schedule::{Schedule, attempt};
use crate::seat::helping;

impl Orchestrator {
    /// Starts each sub-task as soon as those that it needs have ended, and fills in what came of it.
    pub(super) async fn execute(
        &self,
        mut tasks: Vec<SubTask>,
        goal: &Input,
        earlier: &[SubTask],
        cx: Context,
    ) -> Result<Vec<SubTask>> {
        let (cx, mut schedule) = (&cx, Schedule::new(self.parallelism));
        let (mut unstarted, mut ended) = (Vec::from_iter(0..tasks.len()), Vec::<SubTask>::new());
        let mut first_error = None;
        loop {
            let has_ended = |id: &String| ended.iter().any(|task| task.id == *id);
            for at in unstarted.extract_if(.., |at| tasks[*at].after.iter().all(has_ended)) {
                let task = tasks[at].clone();
                let needed = tasks.iter().filter(|other| task.after.contains(&other.id));
                let needed = Vec::from_iter(needed.cloned());
                schedule.add(async move {
                    Ok((at, self.perform(task, &needed, earlier, goal, cx).await?))
                });
            }
            let Some((at, outcome)) = schedule.next().await? else { break };
            match outcome {
                Ok(reply) => tasks[at].result = reply.text,
                Err(error) => {
                    tasks[at].error = Some(error.to_string());
                    first_error.get_or_insert(error);
                }
            }
            PatternEvent::TaskFinished(tasks[at].clone()).emit(cx)?;
            ended.push(tasks[at].clone());
        }
        let is_lost = self.max_rounds.is_none() && tasks.iter().all(|task| task.error.is_some());
        first_error.filter(|_| is_lost).map_or(Ok(tasks), Err)
    }

    async fn perform(
        &self,
        task: SubTask,
        needed: &[SubTask],
        earlier: &[SubTask],
        goal: &Input,
        cx: &Context,
    ) -> Result<Result<Reply>> {
        if let Some(failed) = needed.iter().find(|other| other.error.is_some()) {
            return Ok(Err(Error::other(format!("it needs sub-task {}, which failed", failed.id))));
        }
        let input =
            goal.attachments.iter().cloned().fold(Input::new(&task.description), Input::attach);
        let results = earlier.iter().chain(needed).filter(|other| other.error.is_none());
        let input = followed_by(&input, results.map(SubTask::report));
        // The id is the model's, and must not look like a path of several steps.
        let step = task.id.replace('%', "%25").replace('/', "%2F").replace('#', "%23");
        let seat = helping(cx, step).with_history(Transcript::default());
        let worker = self.team.get(&task.agent)?;
        PatternEvent::TaskStarted { task, path: seat.path().into() }.emit(cx)?;
        attempt(worker, input, seat).await
    }
}
