"""The tokenizer case: a batch of paragraphs to token ids, on all of the host's cores. rankbench has no such case."""

import hashlib
import itertools
import os
import statistics
import time
from pathlib import Path

from tokenizers import Tokenizer

from peer.bench import Bench
from peer.cases import Case
from peer.run_file import Record, checked, timed

MANUAL = Path(__file__).resolve().parents[2] / "docs"
BATCH_BYTES = 1 << 18


def paragraphs() -> list[str]:
    """The project's manual, repeated if it is too short."""
    pages = [page.read_text(encoding="utf-8") for page in sorted(MANUAL.glob("*.md"))]
    batch, size = [], 0
    for paragraph in itertools.cycle(part.strip() for page in pages for part in page.split("\n\n") if part.strip()):
        batch.append(paragraph)
        size += len(paragraph.encode())
        if size >= BATCH_BYTES:
            return batch
    raise ValueError(f"there is no text in {MANUAL}")


def measure(case: Case, bench: Bench) -> Record:
    assert case.source is not None
    tokenizer = Tokenizer.from_str(case.source.read_text(encoding="utf-8-sig"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    batch = paragraphs()
    ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(batch, add_special_tokens=False)]
    if bench.corrupt:
        ids[0].pop()
    decoded = tokenizer.decode_batch(ids, skip_special_tokens=False)
    lost = sum(text != again for text, again in zip(batch, decoded, strict=True))
    result = checked("round-trip", {"the paragraphs that decode to other text": lost / len(batch)}, 0)
    if result["status"] != "ok":
        return result

    samples = []
    for _ in range(case.samples):
        start = time.perf_counter()
        tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        samples.append(time.perf_counter() - start)
    text, tokens, median = "".join(batch).encode(), sum(map(len, ids)), statistics.median(samples)
    params = case.record["params"] | {
        "tokenizer_sha256": hashlib.sha256(case.source.read_bytes()).hexdigest(),
        "vocabulary": tokenizer.get_vocab_size(),
        "text_sha256": hashlib.sha256(text).hexdigest(),
        "tokens": tokens,
        "host_cores": len(os.sched_getaffinity(0)),
    }
    metrics = {"tokens_per_second": tokens / median, "bytes_per_second": len(text) / median}
    return result | timed(samples) | {"params": params, "bytes": len(text), "metrics": metrics}
