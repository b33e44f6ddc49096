"""AlpacaEval 2, on its publisher's questions and prompts."""

from d2po_core.data.messages import said
from d2po_core.errors import InvalidFileError
from d2po_core.evaluation.official import GPT4_TURBO, asking
from d2po_core.evaluation.protocols import OneOrder, answer_both, judge_contests
from d2po_core.evaluation.sitting import Result, Rows, Sitting
from d2po_core.judging.asks import ANNOTATORS
from d2po_core.scoring import alpaca_eval, assets
from d2po_core.specs.evaluation import AlpacaEval


def run_alpaca_eval(sitting: Sitting, spec: AlpacaEval) -> tuple[Result, Rows]:
    everything = sitting.load(assets.ALPACA_BASELINE)
    controls = assets.alpaca_controls(everything, sitting.load(assets.ALPACA_GAMED))
    protocol = OneOrder(ANNOTATORS[spec.annotator], sitting.load(assets.ALPACA_PROMPTS[spec.annotator]))
    indices = sitting.sample(range(len(everything)))
    instructions, outputs, datasets = zip(*(everything[index] for index in indices), strict=True)
    if not controls.difficulty.keys() >= set(instructions):
        raise InvalidFileError(f"{assets.ALPACA_GAMED.name} lacks the difficulty of some instructions.")
    sitting.departs(spec.annotator != "logprob", "the leaderboard uses the logprob annotator")

    prompts = [
        sitting.prompt(f"alpaca-{index}", asking(said("user", instruction)), spec.temperature)
        for index, instruction in zip(indices, instructions, strict=True)
    ]
    contests, result = answer_both(sitting, prompts, outputs, "gpt4_1106_preview")
    judged = zip(prompts, datasets, judge_contests(sitting, protocol, contests), strict=True)
    rows = [{"id": prompt.id, "category": dataset} | row for prompt, dataset, row in judged]
    sitting.require_scores(rows)
    annotations = [
        alpaca_eval.Annotation(
            each.question, None if score is None else 1 + score, len(each.baseline), len(each.answer)
        )
        for each, score in zip(contests, (row["score"] for row in rows), strict=True)
    ]
    result |= alpaca_eval.score(annotations, controls) | {"annotator": spec.annotator}
    result = sitting.conclude(result, protocol.form, protocol.template, GPT4_TURBO)
    protocol.export(sitting, rows, result)
    return result, rows
