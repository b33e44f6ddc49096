"""DPO against D2PO with both origins: held-out accuracy and answer length over three seeds. Times nothing."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import fmean, stdev

from versus_trl import find_model
from workloads import MODEL

from d2po_core.data.check import check_dataset
from d2po_core.data.records import read_records
from d2po_core.engine.ranks import Ranks
from d2po_core.generation.batching import Request
from d2po_core.generation.model_writer import ModelWriter
from d2po_core.host import LocalHost, MemoryCache
from d2po_core.models.loading import load_encoder
from d2po_core.models.local import LocalModel
from d2po_core.models.sources import ModelSource
from d2po_core.specs import TrainSpec
from d2po_core.training.inputs import Inputs
from d2po_core.training.run import train

OBJECTIVES = {"DPO": {"name": "dpo"}, "D2PO from the response": {}, "D2PO from the prompt": {"origin": "prompt"}}


def answer_lengths(source: ModelSource, held_out: Path, limit: int) -> dict[str, float]:
    writer = ModelWriter(LocalModel(source, "fp32", held_out.parent), load_encoder(source))
    requests = [Request(writer.encoder.prompt_tokens(record), limit) for record in read_records(held_out)]
    answers = [answer for _, answer in writer.write(requests)]
    return {"answer_tokens": fmean(each.tokens for each in answers), "cut_off": fmean(each.cut_off for each in answers)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--longest-prompt", type=int, default=96, help="rows with longer ones are left out")
    parser.add_argument("--response-length", type=int, default=96)
    parser.add_argument("--answer-length", type=int, default=192)
    parser.add_argument("--held-out", type=int, default=24)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    options = parser.parse_args()

    source, cache = find_model(options.model), MemoryCache()
    with tempfile.TemporaryDirectory() as root:
        everything, inputs = Path(root, "all"), Inputs(source, Path(root, "training"), Path(root, "held-out"))
        check_dataset([options.data], everything)
        encoder = load_encoder(source)
        rows = [
            row.as_line()
            for row in read_records(everything)
            if len(encoder.prompt_tokens(row)) <= options.longest_prompt
        ]
        inputs.records.write_bytes(b"".join(rows[options.held_out :]))
        inputs.validation_records.write_bytes(b"".join(rows[: options.held_out]))
        print(
            len(rows),
            "rows; before:",
            answer_lengths(source, inputs.validation_records, options.answer_length),
            flush=True,
        )
        for name, objective in OBJECTIVES.items():
            runs = []
            for seed in range(3):
                training = {"seed": seed, "batch_size": 4, "learning_rate": options.learning_rate}
                training |= {"max_response_length": options.response_length}
                spec = TrainSpec(model="m", dataset="d", objective=objective, training=training)
                with tempfile.TemporaryDirectory() as scratch:
                    trained = train(spec, inputs, LocalHost(Path(scratch), Path(scratch, "kept"), cache), Ranks.join())
                    model = ModelSource(name, trained.folder, name)
                    before, after = trained.result["held_out"].values()
                    runs.append({"accuracy_before": before["accuracy"], "accuracy": after["accuracy"]})
                    runs[-1] |= {"reward_accuracy": after["reward_accuracy"]}
                    runs[-1] |= answer_lengths(model, inputs.validation_records, options.answer_length)
                print(name, seed, json.dumps(runs[-1]), flush=True)
            columns = {key: [run[key] for run in runs] for key in runs[0]}
            print(name, *(f"{key} {fmean(each):.3f} ± {stdev(each):.3f}" for key, each in columns.items()), sep="  ")


if __name__ == "__main__":
    main()
