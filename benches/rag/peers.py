"""The peers' side of the retrieval benchmarks. Each command prints one JSON object.

A peer is imported only by its own command, so that it alone counts toward the peak memory.
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import json
import math
import os
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

Figures = dict[str, Any]
CORES = len(os.sched_getaffinity(0))
HYBRID_QUERIES = 200


def texts(path: Path, count: int | None = None) -> Iterator[str]:
    with path.open(encoding="utf-8") as file:
        yield from (json.loads(line)["text"] for line in islice(file, count))


def timed(work: Callable[[], object], repeats: int = 3) -> float:
    """The fastest of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mib() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def bm25s(corpus: Path, count: int) -> Figures:
    import bm25s as peer
    import Stemmer

    tokenize = partial(peer.tokenize, stemmer=Stemmer.Stemmer("english"), show_progress=False)
    start = time.perf_counter()
    index = peer.BM25(backend="numba")
    index.index(tokenize(list(texts(corpus / "corpus.jsonl", count))), show_progress=False)
    seconds, mib = time.perf_counter() - start, peak_mib()
    queries = list(texts(corpus / "queries.jsonl"))
    spent = timed(lambda: index.retrieve(tokenize(queries), k=10, n_threads=1, show_progress=False))
    return {"seconds": seconds, "mib": mib, "qps": len(queries) / spent}


def tantivy(corpus: Path, count: int) -> Figures:
    import tantivy as peer

    analyzer = peer.TextAnalyzerBuilder(peer.Tokenizer.simple()).filter(peer.Filter.lowercase())
    analyzer = analyzer.filter(peer.Filter.stopword("english"))
    analyzer = analyzer.filter(peer.Filter.stemmer("english")).build()
    builder = peer.SchemaBuilder()
    builder.add_text_field("text", stored=True, tokenizer_name="english", index_option="freq")
    schema = builder.build()
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        index = peer.Index(schema, path=folder)
        index.register_tokenizer("english", analyzer)
        writer = index.writer()
        for text in texts(corpus / "corpus.jsonl", count):
            writer.add_document(peer.Document(text=text))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        seconds, mib = time.perf_counter() - start, peak_mib()
        searcher, queries = index.searcher(), list(texts(corpus / "queries.jsonl"))

        def search(query: str) -> list[str]:
            terms = [
                peer.Query.term_query(schema, "text", t, "freq") for t in analyzer.analyze(query)
            ]
            union = peer.Query.boolean_query([(peer.Occur.Should, term) for term in terms])
            hits = searcher.search(union, 10, count=False).hits
            return [searcher.doc(address).get_first("text") for _, address in hits]

        spent = timed(lambda: [search(query) for query in queries])
    return {"seconds": seconds, "mib": mib, "qps": len(queries) / spent}


def minilm(threads: int) -> Callable[[str], Any]:
    """all-MiniLM-L6-v2 in full precision on ONNX Runtime."""
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    fetch = partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2")
    tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(fetch("onnx/model.onnx"), options)

    def embed(text: str) -> Any:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {
            "input_ids": ids,
            "attention_mask": ids * 0 + 1,
            "token_type_ids": ids * 0,
        }
        return session.run(None, inputs)[0][0].mean(0)

    return embed


def onnx(corpus: Path, count: int) -> Figures:
    """Both ways to use all cores: each text on all of them, and one text on each."""
    passages = list(texts(corpus / "corpus.jsonl", count))
    figures = {}
    for name, threads, workers in [("shared", CORES, 1), ("separate", 1, CORES)]:
        embed = minilm(threads)
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(embed, passages[:8]))
            start = time.perf_counter()
            list(pool.map(embed, passages))
            figures[name] = len(passages) / (time.perf_counter() - start)
    return figures


def vectors(corpus: Path, count: int, out: str) -> Figures:
    """A text's vector is the TF-IDF-weighted sum of the model's vectors for its common words."""
    import numpy as np

    every = [
        *texts(corpus / "corpus.jsonl", count),
        *texts(corpus / "queries.jsonl", HYBRID_QUERIES),
    ]
    bags = [Counter(re.findall("[a-z]+", text.lower())) for text in every]
    common = Counter(word for bag in bags for word in bag).most_common(8000)
    embed = minilm(CORES)
    table = np.array([embed(word) for word, _ in common])
    table -= table.mean(0)
    table *= np.array([[math.log(len(bags) / found)] for _, found in common], dtype="f4")
    numbers = {word: n for n, (word, _) in enumerate(common)}
    rows = np.zeros((len(bags), table.shape[1]), "<f4")
    for row, bag in zip(rows, bags, strict=True):
        known = [word for word in bag if word in numbers] or [common[0][0]]
        row += (
            np.log1p([max(bag[word], 1) for word in known])
            @ table[[numbers[word] for word in known]]
        )
    (rows / np.linalg.norm(rows, axis=1, keepdims=True)).tofile(out)
    return {}


def lancedb(corpus: Path, count: int, vector_file: str) -> Figures:
    """The fastest of its settings whose vector search finds 95% of the exact top 10."""
    os.environ["LANCEDB_LOG"] = "error"  # Or it pays for a warning on every query.
    warnings.simplefilter("ignore", DeprecationWarning)
    import lancedb as peer
    import numpy as np
    import pyarrow as pa

    passages = list(texts(corpus / "corpus.jsonl", count))
    queries = list(texts(corpus / "queries.jsonl", HYBRID_QUERIES))
    stored, near = np.split(np.fromfile(vector_file, "<f4").reshape(-1, 384), [len(passages)])
    exact = [set(np.argsort(-(stored @ vector))[:10]) for vector in near]
    column = pa.FixedSizeListArray.from_arrays(stored.ravel(), 384)
    data = pa.table({"id": range(len(passages)), "text": passages, "vector": column})
    database = peer.connect(Path(vector_file).with_suffix(".lance"))
    knobs = {"IVF_SQ": "nprobes", "IVF_HNSW_SQ": "ef"}
    tables = {kind: database.create_table(kind, data, exist_ok=True) for kind in knobs}

    def run(kind: str, knob: str, value: int, hybrid: bool) -> list[list[int]]:
        found = []
        for text, vector in zip(queries, near, strict=True):
            search: Any
            if hybrid:
                search = tables[kind].search(query_type="hybrid").vector(vector).text(text)
            else:
                search = tables[kind].search(vector)
            search = getattr(search.distance_type("dot"), knob)(value).select(["id", "text"])
            found.append(search.limit(10).to_arrow()["id"].to_pylist())
        return found

    # The first round builds and tunes the tables, and keeps them for the next.
    tuned = Path(vector_file).with_suffix(".json")
    if not tuned.exists():
        settings = []
        for kind, knob in knobs.items():
            tables[kind].create_fts_index("text")
            tables[kind].create_index(metric="dot", index_type=kind)
            for value in [10, 20, 40, 80, 160, 320, 640]:
                found = zip(exact, run(kind, knob, value, False), strict=True)
                recall = sum(len(right.intersection(ids)) for right, ids in found) / (
                    10 * len(exact)
                )
                if recall >= 0.95:
                    settings.append((kind, knob, value, recall))
                    break
        tuned.write_text(json.dumps(settings))
    results: list[Figures] = []
    for kind, knob, value, recall in json.loads(tuned.read_text()):
        ms = timed(partial(run, kind, knob, value, True)) * 1e3 / len(queries)
        results.append({"ms": ms, "recall": recall, "index": f"{kind}, {knob} {value}"})
    return min(results, key=lambda figures: figures["ms"])


if __name__ == "__main__":
    COMMANDS: list[Callable[..., Figures]] = [bm25s, tantivy, onnx, vectors, lancedb]
    command = {command.__name__: command for command in COMMANDS}[sys.argv[1]]
    print(json.dumps(command(Path(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])))
