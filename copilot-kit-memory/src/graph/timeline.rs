//! The rules of valid time: how one more statement changes what is believed.
//!
//! Believed facts are cut into pieces wherever they were stated, the pieces are changed, and
//! those that touch and say the same are joined again. So the order in which dated statements
//! arrive does not change the result.

use jiff::Timestamp;

use super::Fact;

/// Part of a fact's valid time. An end of [`Timestamp::MAX`] is no end.
#[derive(Clone)]
struct Piece<'a> {
    fact: &'a Fact,
    from: Timestamp,
    to: Timestamp,
}

fn end(fact: &Fact) -> Timestamp {
    fact.valid_to.unwrap_or(Timestamp::MAX)
}

fn pieces(facts: &[Fact]) -> Vec<Piece<'_>> {
    let cut = facts.iter().flat_map(|fact| {
        let starts = [fact.valid_from].into_iter().chain(fact.restated.iter().copied());
        let ends = fact.restated.iter().copied().chain([end(fact)]);
        starts.zip(ends).map(move |(from, to)| Piece { fact, from, to })
    });
    cut.collect()
}

/// What is left of `pieces` outside `from..to`.
fn outside(pieces: Vec<Piece<'_>>, from: Timestamp, to: Timestamp) -> Vec<Piece<'_>> {
    let sides = pieces.into_iter().flat_map(|piece| {
        [
            Piece { to: piece.to.min(from), ..piece.clone() },
            Piece { from: piece.from.max(to), ..piece },
        ]
    });
    sides.filter(|piece| piece.from < piece.to).collect()
}

fn joined(mut pieces: Vec<Piece<'_>>) -> Vec<Fact> {
    pieces.sort_by_cached_key(|piece| (piece.fact.statement_label(), piece.from));
    let mut facts = Vec::<Fact>::new();
    for Piece { fact, from, to } in pieces {
        let valid_to = Some(to).filter(|to| *to < Timestamp::MAX);
        match facts.last_mut() {
            Some(last) if end(last) == from && last.statement_label() == fact.statement_label() => {
                if fact.recorded_at < last.recorded_at {
                    // It belongs to whoever said it first, and is forgotten only with them.
                    (last.recorded_at, last.source) = (fact.recorded_at, fact.source.clone());
                }
                last.restated.push(from);
                last.valid_to = valid_to;
            }
            _ => facts.push(Fact {
                valid_from: from,
                valid_to,
                restated: Vec::new(),
                ..fact.clone()
            }),
        }
    }
    facts
}

/// What `rivals`, the believed facts that cannot hold beside `new`, become with it among them.
///
/// With no end of its own, it holds until the next thing that is known: the start of a rival, or
/// the end of one that says the same.
pub(super) fn with(rivals: &[Fact], new: &Fact) -> Vec<Fact> {
    let (pieces, from, statement) = (pieces(rivals), new.valid_from, new.statement_label());
    let next = pieces.iter().filter_map(|piece| match piece.from > from {
        true => Some(piece.from),
        false => (piece.to > from && piece.fact.statement_label() == statement).then_some(piece.to),
    });
    let to = new.valid_to.or_else(|| next.min()).unwrap_or(Timestamp::MAX);
    let mut pieces = outside(pieces, from, to);
    pieces.push(Piece { fact: new, from, to });
    joined(pieces)
}

/// What is left of `fact` if it ceased to hold at `time`.
pub(super) fn ended(fact: &Fact, time: Timestamp) -> Vec<Fact> {
    joined(outside(pieces(std::slice::from_ref(fact)), time, Timestamp::MAX))
}
