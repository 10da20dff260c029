//! What the tests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ModelRequest, ScriptedModel, Step};
use copilot_kit_memory::{Database, Memories};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

/// An empty database of a test's own. A layer works on every job in its store, so tests share none.
pub(crate) struct Place {
    pub(crate) url: String,
    _folder: Option<tempfile::TempDir>,
    _redis: Option<MutexGuard<'static, ()>>,
}

fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run scripts/test"))
}

impl Place {
    pub(crate) async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = folder.path().join("memory.db").display().to_string();
        Self { url, _folder: Some(folder), _redis: None }
    }

    pub(crate) async fn redis() -> Self {
        static DATABASES: [Mutex<()>; 8] = [const { Mutex::const_new(()) }; 8];
        let (held, number, _) =
            futures::future::select_all(DATABASES.iter().map(|it| Box::pin(it.lock()))).await;
        let url = format!("{}/{}", server("TEST_REDIS_URL"), 8 + number);
        let place = Self { url, _folder: None, _redis: Some(held) };
        place.command::<()>(&["FLUSHDB"]).await;
        place
    }

    pub(crate) async fn postgres() -> Self {
        let mut place = Self { url: server("TEST_DATABASE_URL"), _folder: None, _redis: None };
        let name = format!("memory_{}", uuid::Uuid::new_v4().simple());
        place.sql().await.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        place.url = format!("{}/{name}", place.url.rsplit_once('/').unwrap().0);
        place
    }

    pub(crate) async fn open(&self) -> Database {
        Database::open(&self.url).await.unwrap()
    }

    pub(crate) async fn command<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(&*self.url).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub(crate) async fn sql(&self) -> tokio_postgres::Client {
        let (client, driver) =
            tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(driver);
        client
    }
}

/// Makes a test of `$test(Place)` for each store.
macro_rules! on_every_store {
    ($($test:ident),*) => {$(
        mod $test {
            $crate::support::on_every_store!(@ $test: sqlite, redis, postgres);
        }
    )*};
    (@ $test:ident: $($store:ident),*) => {$(
        #[tokio::test]
        async fn $store() -> copilot_kit_core::Result<()> {
            super::$test($crate::support::Place::$store().await).await
        }
    )*};
}
pub(crate) use on_every_store;

/// What a layer has asked the model, if this request is a layer's.
pub(crate) fn task(request: &ModelRequest) -> Option<Value> {
    request.schema().and(serde_json::from_str(&request.prompt()).ok())
}

pub(crate) fn tasks(model: &ScriptedModel) -> Vec<Value> {
    model.requests().iter().filter_map(task).collect()
}

/// All that the model was sent in the last turn of a conversation.
pub(crate) fn last_turn(model: &ScriptedModel) -> String {
    let turn = model.requests().into_iter().rfind(|request| task(request).is_none());
    turn.unwrap().body["messages"].to_string()
}

/// A model that says "Noted." in conversations, and answers the layers by `learn`.
pub(crate) async fn model(learn: impl Fn(&Value) -> Step + Send + Sync + 'static) -> ScriptedModel {
    let answer =
        move |request: &ModelRequest| task(request).map_or(Step::text("Noted."), |it| learn(&it));
    ScriptedModel::from_fn(answer).await.unwrap()
}

/// Has every layer keep the user's words as they are.
pub(crate) fn parrot(task: &Value) -> Step {
    Step::json(if let Some(turns) = task["turns"].as_array() {
        let said = turns.iter().map(|turn| turn["user"].as_str().unwrap());
        let all = Vec::from_iter([task["summary"].as_str().unwrap()].into_iter().chain(said));
        json!({ "summary": all.join(" ") })
    } else if task["turn"].is_object() {
        let said = statement(
            task["speaker"].as_str().unwrap(),
            "said",
            task["turn"]["user"].as_str().unwrap(),
        );
        json!({ "statements": [said], "ended": [] })
    } else if task["facts"].is_array() {
        json!({ "decisions": [] })
    } else {
        json!({ "facts": [task["user"]] })
    })
}

pub(crate) fn statement(subject: &str, relation: &str, object: &str) -> Value {
    let named = |name| json!({ "name": name, "kind": "thing", "aliases": [] });
    json!({ "subject": named(subject), "relation": relation, "object": named(object), "one_at_a_time": false })
}

/// A model that never answers a layer until the flag is set, and is a [`parrot`] from then on.
pub(crate) async fn stalling_model() -> (ScriptedModel, Arc<std::sync::OnceLock<()>>) {
    let awake = Arc::new(std::sync::OnceLock::new());
    let flag = awake.clone();
    (model(move |task| flag.get().map_or(Step::text("{").stall(), |()| parrot(task))).await, awake)
}

pub(crate) async fn texts(memories: &Memories) -> Vec<String> {
    memories.list().await.unwrap().into_iter().rev().map(|memory| memory.text).collect()
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(120), "it never came true that {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Runs the current test again in a process of its own, with `variable` set.
pub(crate) fn child(variable: &str, value: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env(variable, value).kill_on_drop(true);
    command
}
