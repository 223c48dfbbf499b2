"""Batch inference with a converted text encoder on Ray Data. Every node needs the `ray` extra.

    python examples/ray_batch.py models/encoder.onnx

It joins the cluster that `RAY_ADDRESS` names, or the one that `ray start --head` started on this machine.
The model goes through Ray's object store, so the workers need no shared folder. On each node the first worker
converts it, and the others find that in the cache. The nodes' CPUs need not be alike.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import onnxruntime
import ray

import onnxnorm

Batch = dict[str, np.ndarray]


class Embed:
    """One session for each worker, made once."""

    def __init__(self, model: ray.ObjectRef) -> None:
        onnxnorm.enable()  # it holds for one process, so each worker calls it
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the CPU that Ray reserves for the worker
        self.session = onnxruntime.InferenceSession(ray.get(model), options)

    def __call__(self, batch: Batch) -> Batch:
        feeds = {port.name: batch[port.name] for port in self.session.get_inputs()}
        embeddings = self.session.run(None, feeds)[0].mean(axis=1)
        facts = {"worker": os.getpid(), "native": onnxnorm.status(self.session).native}
        return {"row": batch["row"], "embedding": embeddings} | {
            name: np.full(len(embeddings), fact) for name, fact in facts.items()
        }


def tokenize(batch: Batch) -> Batch:
    """Stands in for reading and tokenising documents."""
    ids = np.stack([np.random.default_rng(row).integers(100, size=32) for row in batch["id"]])
    return {
        "row": batch["id"],
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": 0 * ids,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    ray.init(address="auto")
    model = ray.put(arguments.model.read_bytes())
    tokens = ray.data.range(arguments.rows, override_num_blocks=16).map_batches(tokenize).materialize()
    rows = tokens.map_batches(
        Embed,
        fn_constructor_args=(model,),
        batch_size=32,
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=arguments.workers),
    ).take_all()

    embeddings = np.stack([row["embedding"] for row in sorted(rows, key=lambda row: row["row"])])
    stock, feeds = onnxruntime.InferenceSession(arguments.model), tokenize({"id": np.arange(arguments.rows)})
    alone = stock.run(None, {port.name: feeds[port.name] for port in stock.get_inputs()})[0].mean(axis=1)
    np.testing.assert_allclose(embeddings, alone, atol=1e-5)
    workers, native = len({row["worker"] for row in rows}), min(row["native"] for row in rows)
    print(f"{len(rows)} rows from {workers} workers, each with {native} nodes on onnxnorm's kernels.")
    print(f"The largest difference from onnxruntime alone is {abs(embeddings - alone).max():.1e}.")


if __name__ == "__main__":
    main()
