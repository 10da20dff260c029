//! Extraction, ranking and input of episodic memory.

use copilot_kit_core::prelude::*;
use copilot_kit_core::store::MemoryStore;
use copilot_kit_core::testing::{ScriptedModel, Step};
use copilot_kit_memory::{Embedder, Episodic, Memories, NewMemory, Search, Timestamp, time};
use jiff::ToSpan;

use crate::support::{Place, model, on_every_store, task, tasks, texts};

on_every_store!(turns_add_update_and_retire, another_embedder_needs_a_reindex);

/// An embedder of this name that knows only how long a text is. As a service does, it refuses one
/// that is far past its window.
pub(crate) struct Lengths(pub(crate) &'static str);

#[async_trait]
impl Embedder for Lengths {
    fn name(&self) -> &str {
        self.0
    }

    fn dimensions(&self) -> usize {
        self.0.len() + 1
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        if texts.iter().any(|text| self.count_tokens(text) > 4 * self.window()) {
            return Err(Error::invalid("the input is too long"));
        }
        let vector = |text: &String| [vec![text.len() as f32], vec![9.0; self.0.len()]].concat();
        Ok(texts.iter().map(vector).collect())
    }
}

fn memories() -> Memories {
    Episodic::new(MemoryStore::new()).keywords_only().user("u")
}

async fn found(search: Search) -> Vec<String> {
    search.await.unwrap().into_iter().map(|memory| memory.text).collect()
}

async fn turns_add_update_and_retire(place: Place) -> Result<()> {
    let model = model(|task| {
        let Some(memories) = task["memories"].as_array() else {
            return Step::json(json!({ "facts": [task["user"]] }));
        };
        let (action, old) = match task["facts"][0]["text"].as_str().unwrap() {
            "Lives in Bergen" => ("update", "Lives in Oslo"),
            "Sold the kayak" => ("retire", "Owns a kayak"),
            "Is at home in Bergen" => ("known", ""),
            _ => ("add", ""),
        };
        let old = memories.iter().position(|memory| memory["text"] == old);
        Step::json(json!({ "decisions": [{ "fact": 0, "action": action, "memory": old }] }))
    })
    .await;
    let memory = Episodic::new(place.open().await).embedder(Lengths("a"));
    let chat =
        model.copilot().await?.agent("Help.").memory(memory.clone()).conversation("c").user("u");
    for said in [
        "Lives in Oslo",
        "Owns a kayak",
        "Lives in Bergen",
        "Sold the kayak",
        "Is at home in Bergen",
    ] {
        chat.run(said).await?;
    }
    memory.flush().await?;

    assert_eq!(found(memory.user("u").search("kayak")).await, ["Lives in Bergen"]);
    let [kayak, home] = &memory.user("u").export().await?[..] else { panic!("two memories") };
    assert!(kayak.retired.is_some() && home.earlier[0].text == "Lives in Oslo");
    let source = home.source.clone().unwrap();
    let said = chat.history().await?.into_iter().find(|message| message.at == source.at).unwrap();
    assert_eq!((source.conversation.as_deref(), &*said.text), (Some("c"), "Lives in Bergen"));
    Ok(())
}

#[tokio::test]
async fn recall_does_not_feed_itself() -> Result<()> {
    // This extractor even takes the assistant's word.
    let model = ScriptedModel::from_fn(|request| match task(request) {
        Some(task) => Step::json(json!({ "facts": [task["assistant"]] })),
        None => Step::text("owns a  Kayak."),
    })
    .await?;
    let memory = Episodic::new(MemoryStore::new()).embedder(Lengths("a"));
    memory.user("u").add("Owns a kayak").await?;
    let agent = model.copilot().await?.agent("Secret instructions.").memory(memory.clone());
    for _ in 0..5 {
        agent.run("thanks").user("u").await?;
    }
    memory.flush().await?;

    let (extractions, turns): (Vec<_>, Vec<_>) =
        model.requests().into_iter().partition(|it| task(it).is_some());
    assert!(turns.len() == 5 && turns.iter().all(|turn| turn.passages()[0].1 == "Owns a kayak"));
    assert_eq!(extractions.len(), 5);
    for request in extractions {
        let (body, task) = (request.body.to_string(), task(&request).unwrap());
        assert!(!body.contains("Owns a kayak") && !body.contains("Secret"), "{body}");
        assert_eq!(
            (&task["user"], &task["assistant"]),
            (&json!("thanks"), &json!("owns a  Kayak."))
        );
    }
    assert_eq!(texts(&memory.user("u")).await, ["Owns a kayak"]);
    Ok(())
}

#[tokio::test]
async fn a_decision_about_an_unknown_memory_goes_back_to_the_model() -> Result<()> {
    let decide = |memory| {
        Step::json(json!({ "decisions": [{ "fact": 0, "action": "update", "memory": memory }] }))
    };
    let facts = Step::json(json!({ "facts": ["Lives in Bergen"] }));
    let model = ScriptedModel::new([Step::text("Noted."), facts, decide(7), decide(0)]).await?;
    let memory = Episodic::new(MemoryStore::new())
        .keywords_only()
        .model("small")
        .instructions("Homes only.");
    memory.user("u").add("Lives in Oslo").await?;
    let agent = model.copilot().await?.agent("Help.").memory(memory.clone());
    agent.run("I moved.").user("u").await?;
    memory.flush().await?;
    assert_eq!(texts(&memory.user("u")).await, ["Lives in Bergen"]);
    let extraction = &model.requests()[1];
    assert!(extraction.model() == "small" && extraction.system().contains("Homes only."));
    Ok(())
}

#[tokio::test]
async fn recall_only_calls_no_model_and_queues_nothing() -> Result<()> {
    let (model, memory) = (model(crate::support::parrot).await, Episodic::new(MemoryStore::new()));
    let memory = memory.keywords_only().recall_only().recall_limit(1);
    memory.user("u").add_all(["Owns a kayak", "Rents a kayak too"]).await?;
    let agent = model.copilot().await?.agent("Help.").memory(memory.clone());
    agent.run("My kayak leaks.").user("u").await?;
    assert_eq!(model.requests()[0].passages().len(), 1);
    assert!(
        memory.queue().pending(&Owner::user("u")).await?.is_empty() && tasks(&model).is_empty()
    );
    Ok(())
}

#[tokio::test]
async fn a_hit_brings_the_lines_of_its_own_sitting() -> Result<()> {
    let (memories, day) = (memories(), time("2023-05-08")?);
    memories.add(NewMemory::new("Ivo: Good night.").at(day - 24.hours())).await?;
    let lines =
        ["Ivo: Which instrument did you take up?", "Mara: The cello.", "Ivo: Wow.", "Mara: Bye."];
    memories.add_all(lines.map(|line| NewMemory::new(line).at(day))).await?;
    assert_eq!(found(memories.search("instrument")).await, lines[..3]);
    Ok(())
}

#[tokio::test]
async fn a_time_or_a_speaker_in_the_query_counts() -> Result<()> {
    let memories = memories();
    for (text, at) in [
        ("Mara: Ivo baked rye bread", time("2022-03-10")?),
        ("Ivo: Mara baked oat bread", time("2023-06-10")?),
        ("Went rowing", Timestamp::now() - 24.hours()),
    ] {
        memories.add(NewMemory::new(text).at(at)).await?;
    }
    for (query, best) in [
        ("bread", "oat"),
        ("bread in March 2022", "rye"),
        ("What did Mara say of bread?", "rye"),
        ("What happened yesterday?", "rowing"),
    ] {
        assert!(found(memories.search(query)).await[0].contains(best), "{query}");
    }
    Ok(())
}

#[tokio::test]
async fn pages_and_filters_cut_one_ranking() -> Result<()> {
    let (memories, start) = (memories(), time("2020")?);
    let note = |n: i64| {
        NewMemory::new(format!("tea {}", "and cake ".repeat(n as usize % 5))).at(start + n.hours())
    };
    memories.add_all((0..25).map(|n| note(n).meta("odd", n % 2 == 1))).await?;
    let all = memories.search("tea").limit(99).await?;
    assert!(
        all.len() == 25 && all.is_sorted_by(|a, b| a.score >= b.score) && all[0].score <= Some(1.0)
    );
    for offset in [0, 10, 20] {
        assert_eq!(memories.search("tea").offset(offset).await?, all[offset..25.min(offset + 10)]);
    }
    assert_eq!(memories.search("tea").meta("odd", true).limit(99).await?.len(), 12);
    assert_eq!(memories.list().since(start + 3.hours()).until(start + 5.hours()).await?.len(), 2);
    assert!(memories.search("?!").await?.is_empty() && memories.search("coffee").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn other_scripts_are_found() -> Result<()> {
    let memories = memories();
    for (text, year) in [("仓库周一关闭", "2020"), ("Die Häuser sind alt", "2021")] {
        memories.add(NewMemory::new(text).at(time(year)?)).await?;
    }
    assert_eq!(found(memories.search("仓库")).await, ["仓库周一关闭"]);
    assert_eq!(found(memories.search("Haus")).await, ["Die Häuser sind alt"]);
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_and_stores_nothing() -> Result<()> {
    let memories = memories();
    let kept = memories.add("Plays cello").await?;
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for (bad, cause) in [
        (NewMemory::new(" \n"), "is empty"),
        (NewMemory::new("a".repeat(70_000)), "too large"),
        (NewMemory::new("a").meta("deep", deep), "nests"),
        (NewMemory::new("a").meta("long", "a".repeat(70_000)), "too large"),
    ] {
        let error = memories.add_all([NewMemory::new("Fine"), bad]).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(memories.edit(&kept.id, "").await.is_err());
    assert_eq!(memories.export().await?, [kept]);
    Ok(())
}

#[tokio::test]
async fn a_long_text_is_embedded_by_its_opening() -> Result<()> {
    let memories = Episodic::new(MemoryStore::new()).embedder(Lengths("a")).user("u");
    let long = memories.add(format!("{}heron", "tea ".repeat(15_000))).await?;
    assert_eq!(memories.search("heron").await?[0].text, long.text);
    Ok(())
}

#[tokio::test]
async fn neighbours_follow_deletions_and_late_arrivals() -> Result<()> {
    let (memories, start) = (memories(), time("2023-05-08")?);
    let line = |(minute, text): (i64, &str)| NewMemory::new(text).at(start + minute.minutes());
    let lines = [(0, "one"), (2, "two"), (4, "cello"), (6, "three"), (8, "four"), (9, "five")];
    let added = memories.add_all(lines.map(line)).await?;
    memories.delete(&added[3].id).await?;
    memories.add(line((3, "late"))).await?;
    assert_eq!(found(memories.search("cello")).await, ["cello", "four", "late", "five", "two"]);
    Ok(())
}

#[tokio::test]
async fn a_scope_that_is_edited_without_end_stays_right_everywhere() -> Result<()> {
    let store = MemoryStore::new();
    let [ours, theirs] = [(); 2].map(|()| Episodic::new(store.clone()).keywords_only().user("u"));
    let id = ours.add("count 0").await?.id;
    for count in 1..2500 {
        ours.edit(&id, format!("count {count}")).await?;
        if count % 50 == 0 {
            assert_eq!(found(theirs.search("count")).await, [format!("count {count}")]);
        }
    }
    assert!(found(ours.search("1200")).await.is_empty());
    Ok(())
}

async fn another_embedder_needs_a_reindex(place: Place) -> Result<()> {
    let open = async |name| Episodic::new(place.open().await).embedder(Lengths(name)).user("u");
    let (old, new) = (open("a").await, open("other").await);
    old.add("Plays cello").await?;
    for error in [new.search("music").await.unwrap_err(), new.add("More").await.unwrap_err()] {
        assert!(
            error.to_string().contains("`a`") && error.to_string().contains("reindex"),
            "{error}"
        );
    }
    new.reindex().await?;
    assert_eq!(found(new.search("music")).await, ["Plays cello"]);
    assert!(old.search("music").await.is_err());
    Ok(())
}
