"""Runs copilot-kit-rag and its peers in turn, and prints Markdown rows. See `run --help`."""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median, quantiles
from typing import Any

Figures = dict[str, Any]
Runs = dict[str, list[Any]]


def call(*command: object) -> Figures:
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    figures: Figures = json.loads(output)
    return figures


def ours(*arguments: object) -> Figures:
    return call("target/release/bench-rag", *arguments)


def peer(*arguments: object) -> Figures:
    return call(sys.executable, Path(__file__).with_name("peers.py"), *arguments)


def in_turn(rounds: int, *sides: Callable[[], Figures]) -> list[Runs]:
    """Each side's figures over interleaved runs."""
    runs = zip(*([side() for side in sides] for _ in range(rounds)), strict=True)
    return [{key: [run[key] for run in side] for key in side[0]} for side in runs]


def row(*cells: str) -> None:
    """What, ours, the peer, theirs, the ratio, its spread and the target."""
    print("| " + " | ".join(cells) + " |", flush=True)


def compare(
    what: str, unit: str, mine: list[float], name: str, theirs: list[float], target: str
) -> None:
    """A row as the other benchmarks print it. The samples are costs, unless they are rates."""

    def show(samples: list[float]) -> str:
        value = median(samples)
        return f"{value:,.{0 if value >= 100 else 2}f} {unit}"

    ratios = [a / b if unit == "/s" else b / a for a, b in zip(mine, theirs, strict=True)]
    low, middle, high = quantiles(ratios, method="inclusive") if ratios[1:] else ratios * 3
    row(what, show(mine), name, show(theirs), f"{middle:.2f}x", f"{low:.2f} to {high:.2f}", target)


def keywords(corpus: Path, count: int, rounds: int) -> None:
    mine, bm25s, tantivy = in_turn(
        rounds,
        lambda: ours("keywords", corpus, count),
        lambda: peer("bm25s", corpus, count),
        lambda: peer("tantivy", corpus, count),
    )
    size = f"{mine['added'][0]:,} passages"
    for what, key, unit, targets in [
        ("Keyword indexing", "seconds", "s", ("3x", "")),
        ("Peak memory of indexing", "mib", "MiB", ("8x", "")),
        ("Keyword queries", "qps", "/s", ("", "1.5x")),
    ]:
        compare(f"{what}, {size}", unit, mine[key], "bm25s", bm25s[key], targets[0])
        compare(f"{what}, {size}", unit, mine[key], "tantivy from Python", tantivy[key], targets[1])


def embed(corpus: Path, rounds: int) -> None:
    mine, onnx = in_turn(
        rounds, lambda: ours("embed", corpus, 300), lambda: peer("onnx", corpus, 300)
    )
    what = f"Embedding passages (a 5 ms timer waited at most {max(mine['stall_ms']):.0f} ms)"
    rate = mine["per_second"]
    compare(what, "/s", rate, "ONNX Runtime, all cores on each text", onnx["shared"], "1.4x")
    compare(what, "/s", rate, "ONNX Runtime, a text on each core", onnx["separate"], "")


def hybrid(corpus: Path, count: int, rounds: int, scratch: Path) -> None:
    vectors = scratch / "vectors.f32"
    peer("vectors", corpus, count, vectors)
    mine, lance = in_turn(
        rounds,
        lambda: ours("hybrid", corpus, count, vectors),
        lambda: peer("lancedb", corpus, count, vectors),
    )
    what = f"Hybrid query, {count:,} passages ({min(mine['recall']):.1%} of the exact top 10)"
    name = f"LanceDB ({lance['index'][0]}; {lance['recall'][0]:.1%})"
    compare(what, "ms", mine["ms"], name, lance["ms"], "2x")


def sync(corpus: Path, count: int) -> None:
    passes = ours("sync", corpus, count)
    first, again = passes["first"]["seconds"], passes["again"]["seconds"]
    what = f"Syncing {count:,} unchanged files ({passes['again']['embedded']} passages embedded)"
    compare(what, "s", [again], "our first sync", [first], "50x")


def quality(folder: Path) -> None:
    scores = {mode: f"{both['ndcg']:.3f}" for mode, both in ours("quality", folder).items()}
    parts = f"{scores['keywords']}, {scores['vectors']}"
    row(f"nDCG@10, {folder.name}", scores["hybrid"], "our keywords, vectors", parts, "", "", "")


def crate_passages() -> Iterator[str]:
    sources = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "registry", "src")
    for path in sorted([*sources.rglob("*.md"), *sources.rglob("*.rs")]):
        words = re.findall(r"\b[A-Za-z]{2,}\b", path.read_text(errors="ignore"))[:2000]
        yield from (" ".join(words[n : n + 90]) for n in range(0, len(words) - 89, 90))


def crate_corpus(folder: Path, count: int) -> Path:
    """A corpus of the words in the crates that Cargo has downloaded, with queries taken from it."""
    rng, passages = random.Random(7), list(islice(crate_passages(), count))
    rng.shuffle(passages)
    queries = [" ".join(text.split()[40 : 40 + rng.randint(3, 12)]) for text in passages[:2000]]
    for name, lines in [("corpus", passages), ("queries", queries)]:
        rows = (json.dumps({"_id": str(n), "text": text}) for n, text in enumerate(lines))
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
    return folder


def main() -> None:
    parts = ["keywords", "embed", "hybrid", "sync"]
    parser = argparse.ArgumentParser(prog="benches/rag/run")
    parser.add_argument(
        "--corpus",
        type=Path,
        help="a BEIR folder (default: text from downloaded crates)",
    )
    parser.add_argument("--passages", type=int, nargs="+", default=[100_000])
    parser.add_argument("--files", type=int, default=10_000, help="how many files to sync")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--judged", type=Path, nargs="+", default=[], help="BEIR folders to score")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        corpus = options.corpus or crate_corpus(Path(scratch), max(options.passages))
        if "keywords" in options.only:
            for count in options.passages:
                keywords(corpus, count, options.rounds)
        if "embed" in options.only:
            embed(corpus, options.rounds)
        if "hybrid" in options.only:
            hybrid(corpus, options.passages[0], options.rounds, Path(scratch))
        if "sync" in options.only:
            sync(corpus, options.files)
    for folder in options.judged:
        quality(folder)


if __name__ == "__main__":
    main()
