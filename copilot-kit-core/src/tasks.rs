//! A register of work under way, so that shutdown and forgetting can stop it and wait for it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::Owner;

#[derive(Clone, Default)]
pub(crate) struct Tasks(Arc<Mutex<Register>>);

#[derive(Default)]
struct Register {
    next: u64,
    tasks: HashMap<u64, Task>,
}

#[derive(Clone)]
struct Task {
    owner: Owner,
    cancel: CancellationToken,
    done: CancellationToken,
}

/// Keeps a task in the register until it is dropped.
pub(crate) struct Ticket {
    tasks: Tasks,
    number: u64,
}

impl Tasks {
    pub(crate) fn enter(&self, owner: Owner, cancel: CancellationToken) -> Ticket {
        let mut register = self.0.lock();
        register.next += 1;
        let number = register.next;
        register.tasks.insert(number, Task { owner, cancel, done: CancellationToken::new() });
        Ticket { tasks: self.clone(), number }
    }

    /// Waits for the tasks that are under way now.
    pub(crate) async fn wait(&self) {
        for task in self.matching(|_| true) {
            task.done.cancelled().await;
        }
    }

    /// Cancels the tasks of some owners, and waits for them.
    pub(crate) async fn cancel(&self, of: impl Fn(&Owner) -> bool) {
        let tasks = self.matching(of);
        tasks.iter().for_each(|task| task.cancel.cancel());
        for task in tasks {
            task.done.cancelled().await;
        }
    }

    fn matching(&self, of: impl Fn(&Owner) -> bool) -> Vec<Task> {
        self.0.lock().tasks.values().filter(|task| of(&task.owner)).cloned().collect()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(task) = self.tasks.0.lock().tasks.remove(&self.number) {
            task.done.cancel();
        }
    }
}
