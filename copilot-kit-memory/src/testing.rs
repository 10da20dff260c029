//! The layers' needs of a store, as a test.

use copilot_kit_core::store::Store;
use copilot_kit_core::testing::check_store;
use copilot_kit_core::{Context, ErrorKind, MemoryProvider, Owner, Result, async_trait};
use futures::future::try_join_all;

use crate::{
    Database, Edit, Embedder, Episodic, Fact, Graph, Memory, NewFact, NewMemory, Query, Summary,
    time,
};

/// Tests a store against core's contract, and then every layer on it, with no model.
///
/// `connect` gives a new handle on the same data each time, as another process would have. The
/// store need not be empty: the test works under a random tenant, and forgets it.
///
/// # Panics
///
/// Where the store, or a layer on it, gives a wrong result.
pub async fn check_memory<S, F>(connect: impl Fn() -> F) -> Result<()>
where
    S: Store,
    F: Future<Output = Result<S>>,
{
    check_store(&connect).await?;
    let (here, there) = (Layers::on(connect().await?), Layers::on(connect().await?));
    let tenant = Owner::tenant(crate::random_id());
    let user = |id: &str| tenant.clone().with_user(id);
    editing(&here, &there, &user("editing")).await?;
    catching_up(&here, &there, &user("catching up")).await?;
    racing_duplicates(&here, &there, &user("racer"), &user("bystander")).await?;
    facts_that_coexist(&here, &user("coexist")).await?;
    facts_over_time(&here, &there, &user("time")).await?;
    deletion_scope(&here, &there, &user("u1"), &user("u2")).await?;
    here.forget(&tenant).await?;
    assert_eq!(there.recalled(&user("u2")).await?, [0, 0, 0], "a tenant goes with its users");
    Ok(())
}

/// Counts letters, slowly: texts in the same letters lie close, though they share no word.
struct Letters;

#[async_trait]
impl Embedder for Letters {
    fn name(&self) -> &str {
        "letters"
    }

    fn dimensions(&self) -> usize {
        26
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        let count = |text: String| ('a'..='z').map(|c| text.matches(c).count() as f32).collect();
        Ok(texts.iter().map(|text| count(text.to_lowercase())).collect())
    }
}

struct Layers {
    summary: Summary,
    episodic: Episodic,
    graph: Graph,
}

impl Layers {
    fn on(store: impl Store) -> Self {
        let store = Database::new(store);
        Self {
            summary: Summary::new(store.clone()),
            episodic: Episodic::new(store.clone()).embedder(Letters),
            graph: Graph::new(store).embedder(Letters).single_valued(["lives in"]),
        }
    }

    fn all(&self) -> [&dyn MemoryProvider; 3] {
        [&self.summary, &self.episodic, &self.graph]
    }

    async fn forget(&self, owner: &Owner) -> Result<()> {
        try_join_all(self.all().map(|layer| layer.forget(owner))).await.map(drop)
    }

    /// How many passages each layer recalls.
    async fn recalled(&self, owner: &Owner) -> Result<Vec<usize>> {
        let cx = Context::new(owner.clone());
        let found = try_join_all(self.all().map(|layer| layer.recall("Lisbon", &cx))).await?;
        Ok(found.iter().map(Vec::len).collect())
    }
}

fn texts(memories: Vec<Memory>) -> Vec<String> {
    memories.into_iter().map(|memory| memory.text).collect()
}

async fn objects(query: Query) -> Result<Vec<String>> {
    Ok(query.await?.into_iter().map(|fact| fact.object).collect())
}

async fn editing(here: &Layers, there: &Layers, owner: &Owner) -> Result<()> {
    let (ours, theirs) = (here.episodic.of(owner), there.episodic.of(owner));
    let odd = " Any text: \0 '\"\\ é 漢 🙂\n";
    let first = ours.add(NewMemory::new(odd).at(time("2020")?).meta("n", 1)).await?;
    assert_eq!(theirs.get(&first.id).await?.as_ref(), Some(&first), "text is stored as it is");
    let kayak = ours.add(NewMemory::new("kayak").at(time("2021")?)).await?;
    ours.add(NewMemory::new("cello").at(time("2022")?)).await?;
    assert_eq!(texts(theirs.search("yakka").limit(1).await?), ["kayak"], "vectors are searched");
    assert_eq!(texts(theirs.search("yakka").until(time("2021")?).await?), [odd], "and filtered");
    assert_eq!(texts(theirs.list().offset(1).limit(1).await?), ["kayak"]);

    theirs.edit(&kayak.id, Edit::new().text("bow")).await?;
    assert_eq!(texts(ours.search("wob").limit(1).await?), ["bow"], "an edit is seen everywhere");
    assert_eq!(texts(ours.search("kayak").await?), [odd], "and the old text and vector are gone");
    assert!(ours.delete(&kayak.id).await? && !theirs.delete(&kayak.id).await?);
    let missing = theirs.edit(&kayak.id, "back").await;
    assert!(missing.is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound(_))));

    let exported = theirs.export().await?;
    theirs.clear().await?;
    assert_eq!(ours.count().await?, 0);
    ours.add_all(exported).await?;
    assert_eq!(texts(theirs.list().await?), ["cello", odd], "an export can be added again");
    Ok(())
}

async fn catching_up(here: &Layers, there: &Layers, owner: &Owner) -> Result<()> {
    let (ours, theirs) = (here.episodic.of(owner), there.episodic.of(owner));
    for (round, count) in [1, 20, 600, 3].into_iter().enumerate() {
        let added = ours.add_all((0..count).map(|number| format!("note {round} {number}"))).await?;
        theirs.delete(&added[0].id).await?;
        assert_eq!(ours.export().await?, theirs.export().await?, "all processes see the same");
    }
    assert_eq!(theirs.count().await?, 620);
    Ok(())
}

async fn racing_duplicates(
    here: &Layers,
    there: &Layers,
    one: &Owner,
    other: &Owner,
) -> Result<()> {
    let racers = [here, there].into_iter().cycle().take(10).map(|it| it.episodic.of(one));
    let racers = Vec::from_iter(racers.chain([here.episodic.of(other)]));
    try_join_all(racers.iter().map(|racer| racer.add("Plays cello"))).await?;
    for owner in [one, other] {
        assert_eq!(texts(there.episodic.of(owner).list().await?), ["Plays cello"], "one copy each");
    }
    try_join_all(racers[..10].iter().zip(0..).map(|(it, n)| it.add(format!("Fact {n}")))).await?;
    assert_eq!(racers[0].count().await?, 11, "no racing write is lost");
    Ok(())
}

async fn facts_that_coexist(layers: &Layers, owner: &Owner) -> Result<()> {
    let graph = layers.graph.of(owner);
    graph.add_all([("Mara", "speaks", "Polish"), ("Mara", "works at", "Northco")]).await?;
    graph.add(("Mara", "speaks", "Danish")).await?;
    graph.add(("Ivo", "works at", "Southco")).await?;
    assert_eq!(objects(graph.facts()).await?, ["Polish", "Northco", "Danish", "Southco"]);
    Ok(())
}

async fn facts_over_time(here: &Layers, there: &Layers, owner: &Owner) -> Result<()> {
    let mut added = Vec::<Fact>::new();
    for (layers, town, year) in
        [(here, "Oslo", "2021"), (there, "Bergen", "2024"), (here, "Tromsø", "2022")]
    {
        let fact = NewFact::new("Mara", "lives in", town).since(time(year)?);
        added.push(layers.graph.of(owner).add(fact).await?);
    }
    let mara = there.graph.of(owner).about("Mara");
    assert_eq!(objects(mara.clone()).await?, ["Bergen"], "the default is what holds now");
    for (when, town) in [
        ("2021", "Oslo"),
        ("2021-07", "Oslo"),
        ("2022", "Tromsø"),
        ("2023", "Tromsø"),
        ("2023-12-31T23:59:59.999999999Z", "Tromsø"),
        ("2024", "Bergen"),
    ] {
        assert_eq!(objects(mara.clone().as_of(time(when)?)).await?, [town], "as of {when}");
    }
    let believed = mara.as_of(time("2023")?).known_at(added[1].recorded_at);
    assert_eq!(objects(believed).await?, ["Oslo"], "old facts are closed, not erased");
    Ok(())
}

async fn deletion_scope(here: &Layers, there: &Layers, gone: &Owner, kept: &Owner) -> Result<()> {
    for owner in [gone, kept] {
        here.summary.set(owner, "Likes Lisbon").await?;
        here.episodic.of(owner).add_all(["Was born in Lisbon", "Flies to Lisbon in May"]).await?;
        here.graph.of(owner).add(("User", "lives in", "Lisbon")).await?;
        assert_eq!(there.recalled(owner).await?, [1, 2, 1]);
    }
    let before = (there.episodic.of(kept).export().await?, there.graph.of(kept).export().await?);
    here.forget(gone).await?;
    assert_eq!(there.recalled(gone).await?, [0, 0, 0], "a user is forgotten in every layer");
    for unnamed in [Owner::default(), Owner::user(""), kept.clone().with_user(" ")] {
        for layer in here.all() {
            assert!(layer.forget(&unnamed).await.is_err(), "a missing id never means everyone");
        }
    }
    assert!(
        here.episodic.user("").clear().await.is_err() && here.graph.user("").clear().await.is_err()
    );
    assert_eq!(there.recalled(kept).await?, [1, 2, 1], "and no one else is");
    let after = (there.episodic.of(kept).export().await?, there.graph.of(kept).export().await?);
    assert_eq!(before, after);
    Ok(())
}
