//! The rules of valid time: how one more statement changes what is believed.
//!
//! A statement is cut out of the believed facts, and the pieces that touch and say the same are
//! joined again. A fact keeps each instant from which it was stated, so the order in which dated
//! statements arrive does not change the result.

use jiff::Timestamp;

use super::Fact;

/// Part of a fact's valid time. An end of [`Timestamp::MAX`] is no end.
struct Piece<'a> {
    fact: &'a Fact,
    from: Timestamp,
    to: Timestamp,
}

fn end(fact: &Fact) -> Timestamp {
    fact.valid_to.unwrap_or(Timestamp::MAX)
}

fn restated_after(fact: &Fact, time: Timestamp) -> &[Timestamp] {
    &fact.restated[fact.restated.partition_point(|at| *at <= time)..]
}

/// What is left of `facts` outside `from..to`.
fn outside(facts: &[Fact], from: Timestamp, to: Timestamp) -> Vec<Piece<'_>> {
    let sides = facts.iter().flat_map(|fact| {
        [
            Piece { fact, from: fact.valid_from, to: end(fact).min(from) },
            Piece { fact, from: fact.valid_from.max(to), to: end(fact) },
        ]
    });
    sides.filter(|piece| piece.from < piece.to).collect()
}

fn joined(mut pieces: Vec<Piece<'_>>) -> Vec<Fact> {
    pieces.sort_by_cached_key(|piece| (piece.fact.statement_label(), piece.from));
    let mut facts = Vec::<Fact>::new();
    for Piece { fact, from, to } in pieces {
        let valid_to = Some(to).filter(|to| *to < Timestamp::MAX);
        let restated = restated_after(fact, from);
        let restated = &restated[..restated.partition_point(|at| *at < to)];
        match facts.last_mut() {
            Some(last) if end(last) == from && last.statement_label() == fact.statement_label() => {
                if fact.recorded_at < last.recorded_at {
                    // It belongs to whoever said it first, and is forgotten only with them.
                    (last.recorded_at, last.source) = (fact.recorded_at, fact.source.clone());
                }
                last.restated.push(from);
                last.restated.extend(restated);
                last.valid_to = valid_to;
            }
            _ => {
                let restated = restated.to_vec();
                facts.push(Fact { valid_from: from, valid_to, restated, ..fact.clone() });
            }
        }
    }
    facts
}

/// What `rivals`, the believed facts that cannot hold beside `new`, become with it among them.
///
/// With no end of its own, it holds until the next thing that is known: the start of a rival, or
/// the end of one that says the same.
pub(super) fn with(rivals: &[Fact], new: &Fact) -> Vec<Fact> {
    let (from, statement) = (new.valid_from, new.statement_label());
    let next = rivals.iter().filter_map(|fact| match restated_after(fact, from) {
        _ if fact.valid_from > from => Some(fact.valid_from),
        [again, ..] => Some(*again),
        [] => (end(fact) > from && fact.statement_label() == statement).then_some(end(fact)),
    });
    let to = new.valid_to.or_else(|| next.min()).unwrap_or(Timestamp::MAX);
    let mut pieces = outside(rivals, from, to);
    pieces.push(Piece { fact: new, from, to });
    joined(pieces)
}

/// What is left of `fact` if it ceased to hold at `time`.
pub(super) fn ended(fact: &Fact, time: Timestamp) -> Vec<Fact> {
    joined(outside(std::slice::from_ref(fact), time, Timestamp::MAX))
}
