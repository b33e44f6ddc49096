"""Whether tuning cost the model its general abilities, by lm-eval's tasks on it and on its base."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from d2po_core.errors import InvalidSpecError, lacking_extra
from d2po_core.generation.model_writer import ModelWriter
from d2po_core.judging.replies import Replies, Reply
from d2po_core.scoring.statistics import Z
from d2po_core.specs.evaluation import Capabilities

_MAIN_METRICS = ("acc_norm", "acc", "prompt_level_strict_acc", "math_verify", "exact_match,flexible", "exact_match")
"""The first that a task reports stands for it. All are shares."""
_BATCH_SIZE = 8


@dataclass(frozen=True)
class CapabilityChecks:
    spec: Capabilities
    task_folders: Sequence[Path]
    replies: Replies
    job: str
    """A task's files can change, so its results serve only this job's later attempts."""

    def run(self, model: ModelWriter, base: ModelWriter | None) -> dict[str, Any]:
        if not find_spec("lm_eval"):
            raise InvalidSpecError(lacking_extra("capabilities"), field="benchmark")
        from lm_eval.tasks import TaskManager

        folders = [str(folder) for folder in self.task_folders] or None
        manager = TaskManager(include_path=folders, include_defaults=False)
        if not set(self.spec.tasks) <= set(manager.all_tasks):  # lm-eval takes long to list its own
            manager = TaskManager(include_path=folders)
        if unknown := sorted(set(self.spec.tasks) - set(manager.all_tasks)):
            raise InvalidSpecError(f"Neither lm-eval nor D2PO_TASK_FOLDERS has the task {unknown[0]}.", field="tasks")
        own = self._measure(model, manager)
        theirs = self._measure(base, manager) if base else [None] * len(own)
        tasks = {
            name: _compare(a, b) | {"shots": shots}
            for (name, shots), a, b in zip(self.spec.tasks.items(), own, theirs, strict=True)
        }
        changed = [task for task in tasks.values() if "change" in task]
        intervals = [task["change_interval"] for task in changed]
        return {
            "tasks": tasks,
            "worst_change": min((task["change"] for task in changed), default=None),
            "worst_change_interval": list(map(min, zip(*intervals, strict=True)))
            if changed and all(intervals)
            else None,
            "model": model.identity,
            "baseline": base and base.identity,
            "lm_eval": version("lm_eval"),
            "use_chat_template": self.spec.use_chat_template,
            "comparable_with_leaderboard": False,
            "not_comparable_because": [
                "leaderboards pin their own version of lm-eval, with their own prompts and shots"
            ],
            "warnings": [],
        }

    def _measure(self, writer: ModelWriter, manager: Any) -> list[Any]:
        tasks = list(self.spec.tasks.items())

        def produce(indices: list[int], should_stop: Callable[[], bool]) -> Iterator[tuple[int, Reply]]:
            from lm_eval import simple_evaluate
            from lm_eval.models.huggingface import HFLM

            model = HFLM(writer.model.load_plain(), tokenizer=writer.encoder.tokenizer, batch_size=_BATCH_SIZE)
            options = {"limit": self.spec.max_prompts, "task_manager": manager, "log_samples": False}
            options["apply_chat_template"] = self.spec.use_chat_template and bool(
                writer.encoder.tokenizer.chat_template
            )
            for index in indices:
                if should_stop():
                    return
                name, shots = tasks[index]
                try:
                    found = simple_evaluate(model, tasks=[name], num_fewshot=shots, bootstrap_iters=1000, **options)
                except (
                    OSError,
                    ImportError,
                    LookupError,
                    ValueError,
                ) as error:  # its data or its own packages are missing
                    yield index, Reply({}, f"Task {name} cannot run: {error!s:.300}")
                    continue
                figures = found["results"].get(name, {}).items()
                yield index, Reply({key: float(value) for key, value in figures if "," in key and _is_number(value)})

        return [reply.value for reply in self.replies.get("measuring", [writer.identity, self.job], tasks, produce)]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _compare(own: dict[str, float], base: dict[str, float] | None) -> dict[str, Any]:
    """In percent. The interval takes the two as independent, and so errs wide."""
    names = [key for key in own if "_stderr" not in key]
    main = next(
        (key for wanted in _MAIN_METRICS for key in names if key.startswith(wanted if "," in wanted else f"{wanted},")),
        None,
    )
    result: dict[str, Any] = {"metric": main, "all_metrics": {"model": own, "base": base}}
    if main is None:
        return result
    result["model"] = 100 * own[main]
    if base is None:
        return result
    change = 100 * (own[main] - base[main])
    errors = [side.get(main.replace(",", "_stderr,", 1)) for side in (own, base)]
    reach = None if None in errors else 100 * Z * math.hypot(*filter(None, errors))
    interval = None if reach is None else [change - reach, change + reach]
    return result | {"base": 100 * base[main], "change": change, "change_interval": interval}
