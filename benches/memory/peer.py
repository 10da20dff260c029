"""mem0, with no inference and with precomputed vectors, driven line by line.

Usage: peer.py STORE FOLDER SIZE. FOLDER has texts.txt and vectors.f32. The first SIZE texts are
stored. Then each line of stdin, `add N` or `search N`, is answered with the milliseconds it took.
"""

import hashlib
import logging
import os
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np

DIMENSIONS = 384
USER = "u"


class Precomputed:
    """An embedder that looks its vectors up."""

    def __init__(self, texts: list[str], vectors: Any) -> None:
        self.vectors = dict(zip(texts, vectors, strict=True))

    def embed(self, text: str, memory_action: str = "") -> list[float]:
        return list(self.vectors[text].tolist())


def open_memory(store: str, home: Path) -> Any:
    # Both are read on import.
    os.environ["MEM0_TELEMETRY"] = "False"
    os.environ["MEM0_DIR"] = str(home)
    from mem0 import Memory

    # The clients of both models are built, and never called.
    unused = {"provider": "openai", "config": {"api_key": "unused"}}
    config = {"path": str(home / "vectors"), "embedding_model_dims": DIMENSIONS}
    if store == "qdrant":
        config["on_disk"] = True
    else:
        config["distance_strategy"] = "inner_product"
    return Memory.from_config(
        {
            "vector_store": {"provider": store, "config": config},
            "history_db_path": str(home / "history.db"),
            "llm": unused,
            "embedder": unused,
        }
    )


def main() -> None:
    store, folder, size = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    logging.disable(logging.WARNING)
    texts = (folder / "texts.txt").read_text().splitlines()
    vectors = np.fromfile(folder / "vectors.f32", dtype="<f4").reshape(-1, DIMENSIONS)
    memory = open_memory(store, folder / store)
    memory.embedding_model = Precomputed(texts, vectors)

    # Filling is not timed, so it goes to the vector store in one call.
    payloads = [
        {"data": text, "user_id": USER, "hash": hashlib.md5(text.encode()).hexdigest()}
        for text in texts[:size]
    ]
    ids = [str(uuid.uuid4()) for _ in payloads]
    memory.vector_store.insert(vectors=vectors[:size].tolist(), ids=ids, payloads=payloads)
    print(0, flush=True)

    for line in sys.stdin:
        verb, number = line.split()
        text, start = texts[int(number)], time.perf_counter()
        if verb == "add":
            found, expected = memory.add(text, user_id=USER, infer=False), 1
        else:
            found, expected = memory.search(text, filters={"user_id": USER}, top_k=10), 10
        elapsed = time.perf_counter() - start
        if len(found["results"]) != expected:
            sys.exit(f"{verb} gave {len(found['results'])} results")
        print(elapsed * 1e3, flush=True)


if __name__ == "__main__":
    main()
