//! Both axes of time, against a model that keeps a whole table of years for every write.

use std::collections::BTreeSet;

use copilot_kit_core::Result;
use copilot_kit_core::store::MemoryStore;
use copilot_kit_memory::{Fact, Graph, NewFact, Subgraph, Timestamp, time};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const YEARS: usize = 10;

fn year(number: usize) -> Timestamp {
    time(&(2000 + number).to_string()).unwrap()
}

#[derive(Clone, Debug)]
enum Write {
    Add {
        object: u8,
        from: usize,
        years: Option<usize>,
    },
    /// Of the object's fact that holds in `during`.
    End {
        object: u8,
        during: usize,
    },
    Retract {
        object: u8,
        during: usize,
    },
}

fn writes() -> impl Strategy<Value = Vec<Write>> {
    let (object, year) = (0..3_u8, 0..YEARS - 4);
    let write = prop_oneof![
        4 => (object.clone(), year.clone(), prop::option::weighted(0.3, 1..4_usize))
            .prop_map(|(object, from, years)| Write::Add { object, from, years }),
        1 => (object.clone(), year.clone()).prop_map(|(object, during)| Write::End { object, during }),
        1 => (object, year).prop_map(|(object, during)| Write::Retract { object, during }),
    ];
    prop::collection::vec(write, 1..12)
}

/// For each year and object: `None` if it does not hold, or else whether something says that it
/// holds from that year.
#[derive(Clone, Default)]
struct Table([[Option<bool>; 3]; YEARS]);

impl Table {
    fn add(&mut self, object: usize, from: usize, years: Option<usize>, is_single: bool) {
        let rivals = if is_single { 0..3 } else { object..object + 1 };
        let was_holding = self.0[from][object].is_some();
        let is_news = |year: &usize| {
            self.0[*year][rivals.clone()].contains(&Some(true))
                || (was_holding && self.0[*year][object].is_none())
        };
        let to = years
            .map_or_else(|| (from + 1..YEARS).find(is_news).unwrap_or(YEARS), |years| from + years);
        for year in from..to {
            self.0[year][rivals.clone()].fill(None);
            self.0[year][object] = Some(year == from);
        }
        for resumed in self.0.iter_mut().skip(to).take(1).flat_map(|year| &mut year[rivals.clone()])
        {
            *resumed = resumed.map(|_| true);
        }
    }

    fn remove(&mut self, object: usize, years: impl Iterator<Item = usize>) {
        for year in years {
            if self.0[year][object].take().is_none() {
                break;
            }
        }
    }

    fn holding(&self, year: usize) -> Vec<String> {
        (0..3).filter(|object| self.0[year][*object].is_some()).map(|it| it.to_string()).collect()
    }
}

async fn holding(graph: &Subgraph, object: u8, during: usize) -> Result<Option<Fact>> {
    Ok(graph
        .facts()
        .as_of(year(during))
        .await?
        .into_iter()
        .find(|it| it.object == object.to_string()))
}

async fn check(writes: Vec<Write>, is_single: bool) -> Result<()> {
    let graph = Graph::new(MemoryStore::new())
        .keywords_only()
        .single_valued(is_single.then_some("has"))
        .shared();
    let (mut table, mut beliefs, mut seen) = (Table::default(), Vec::new(), Vec::<Fact>::new());
    for write in writes {
        match write {
            Write::Add { object, from, years } => {
                let fact = NewFact::value("Mara", "has", object).since(year(from));
                graph
                    .add(years.into_iter().fold(fact, |it, years| it.until(year(from + years))))
                    .await?;
                table.add(object.into(), from, years, is_single);
            }
            Write::End { object, during } => {
                let Some(fact) = holding(&graph, object, during).await? else { continue };
                graph.end(&fact.id, year(during + 1)).await?;
                table.remove(object.into(), during + 1..YEARS);
            }
            Write::Retract { object, during } => {
                let Some(fact) = holding(&graph, object, during).await? else { continue };
                graph.retract(&fact.id).await?;
                table.remove(object.into(), during..YEARS);
                table.remove(object.into(), (0..during).rev());
            }
        }
        let facts = graph.export().await?.facts;
        let span = |fact: &Fact| {
            (fact.id.clone(), fact.object.clone(), fact.valid_from, fact.valid_to, fact.recorded_at)
        };
        let spans = BTreeSet::from_iter(facts.iter().map(span));
        assert!(seen.iter().all(|fact| spans.contains(&span(fact))), "nothing is overwritten");
        let written = facts.iter().map(|it| it.superseded_at.unwrap_or(it.recorded_at)).max();
        beliefs.push((written.unwrap(), table.clone()));
        seen = facts;
    }
    for (known_at, table) in beliefs {
        for number in 0..YEARS {
            let facts = graph.about("Mara").as_of(year(number)).known_at(known_at).await?;
            let mut objects = Vec::from_iter(facts.into_iter().map(|fact| fact.object));
            objects.sort();
            assert_eq!(objects, table.holding(number), "in year {number}");
        }
    }
    Ok(())
}

fn run<T>(work: impl Future<Output = Result<T>>) -> T {
    futures::executor::block_on(work).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_belief_about_every_year_matches_the_model(writes in writes(), is_single: bool) {
        run(check(writes, is_single));
    }

    #[test]
    fn the_order_of_arrival_does_not_matter(
        moves in prop::collection::btree_map(0..YEARS, 0..3_u8, 1..7).prop_map(Vec::from_iter).prop_shuffle(),
    ) {
        let graph = Graph::new(MemoryStore::new()).keywords_only().shared();
        for (from, town) in &moves {
            run(graph.add(NewFact::value("Mara", "lives in", town).since(year(*from)).exclusive()));
        }
        for number in 0..YEARS {
            let latest = moves.iter().filter(|(from, _)| *from <= number).max();
            let found = run(graph.facts().as_of(year(number)).into_future());
            let towns = Vec::from_iter(found.into_iter().map(|fact| fact.object));
            prop_assert_eq!(towns, Vec::from_iter(latest.map(|(_, town)| town.to_string())));
        }
    }
}
