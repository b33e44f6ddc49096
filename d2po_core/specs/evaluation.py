"""How a model is evaluated."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, Tag, model_validator

from d2po_core.specs.base import DatasetName, Identifier, ModelName, Seed, Spec, chosen_by, conflict

PAPER_TASKS = dict.fromkeys(("mmlu", "gsm8k", "minerva_math", "ifeval", "truthfulqa_mc2"), 0)
PAPER_TASKS |= {"arc_challenge": 25, "hellaswag": 10, "winogrande": 5}
MaxNewTokens = Annotated[int, Field(ge=1, le=32_768, description="The longest answer.")]
MaxPrompts = Annotated[int | None, Field(ge=1, le=100_000, description="More prompts than this are sampled evenly.")]
Rubric = Annotated[str | None, Field(min_length=1, max_length=20_000, description="What makes an answer better.")]
Annotator = Annotated[
    Literal["logprob", "function"],
    Field(description="How AlpacaEval's judge answers. The leaderboard uses the first, the D2PO paper the second."),
]


def check_one_of(spec: Spec, *fields: str) -> None:
    if sum(getattr(spec, field) is not None for field in fields) != 1:
        raise ValueError(f"give exactly one of {', '.join(fields)}")


class JudgeChoice(Spec):
    """Who judges. Give one."""

    server: Identifier | None = Field(None, description="An OpenAI-compatible server in `D2PO_JUDGES`.")
    model: ModelName | None = Field(None, description="A chat model for the worker to run.")
    reward_model: ModelName | None = Field(None, description="A sequence classifier with one output.")
    scorer: Identifier | None = Field(None, description="A scoring endpoint in `D2PO_SCORERS`.")

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        check_one_of(self, *type(self).model_fields)
        return self

    @property
    def reads_prompts(self) -> bool:
        return bool(self.server or self.model)


class Baseline(Spec):
    """Whose answers to compare with. Give one."""

    model: ModelName | None = Field(None, description="A model for the worker to run.")
    server: Identifier | None = Field(None, description="A server in `D2PO_JUDGES`, such as the model in production.")
    answers: Identifier | None = Field(None, description="The id of uploaded answers.")

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        check_one_of(self, *type(self).model_fields)
        return self


class Gate(Spec):
    """A bar that a pipeline can read. Missing it does not fail the job."""

    metric: Identifier | None = Field(None, description="Unset: the benchmark's main one.")
    bound: Literal["lower", "estimate"] = Field("lower", description="The 95% interval's lower end, or the value.")
    above: float = Field(description="It must be greater than this, in the metric's own units.")


class Gated(Spec):
    metrics: ClassVar[tuple[str, ...]]
    """The main one first."""
    gate: Gate | None = Field(None, description="Unset: none.")

    @model_validator(mode="after")
    def _gate_has_a_metric(self) -> Self:
        if self.gate and self.gate.metric not in (None, *self.metrics):
            raise conflict("gate.metric", f"Should be one of {', '.join(self.metrics)}")
        return self


class Judging(Spec):
    """Answers are written, and a judge is asked about them."""

    judge: JudgeChoice = Field(description="Who judges the answers.")
    max_prompts: MaxPrompts = None
    max_new_tokens: MaxNewTokens = 1024
    max_cost: float | None = Field(None, gt=0, description="Stop calling servers once they have cost this much.")
    max_failure_share: float = Field(0.05, ge=0, le=0.5, description="More failed verdicts fail the job.")
    seed: Seed = Field(0, description="Decides sampled answers.")

    @model_validator(mode="after")
    def _rubric_is_read(self) -> Self:
        if getattr(self, "rubric", None) and not self.judge.reads_prompts:
            raise conflict("rubric", "A reward model would not read it")
        return self


class Judged(Judging, Gated):
    pass


class Compared(Judged):
    baseline: Baseline | None = Field(None, description="Unset: the benchmark's own, or the model before training.")
    temperature: float = Field(0.0, ge=0, le=2, description="Of both sides' answers. 0 is greedy.")


class Custom(Compared):
    """Your own prompts, by either pairwise protocol."""

    metrics = ("win_rate", "length_adjusted_win_rate")
    benchmark: Literal["custom"] = "custom"
    prompts: DatasetName | None = Field(None, description="A dataset's id. Unset: the training job's held-out rows.")
    protocol: Literal["arena_hard", "alpaca_eval"] = Field(
        "arena_hard", description="Both orders with five verdicts, or one order with two."
    )
    annotator: Annotator = "logprob"
    rubric: Rubric = None
    max_prompts: MaxPrompts = 200
    calibration_pairs: int = Field(
        64, ge=0, le=10_000, description="The most labelled pairs on which to test the judge against your labels."
    )


class AlpacaEval(Compared):
    """AlpacaEval 2. Its data is for non-commercial use only."""

    metrics = ("length_controlled_winrate", "win_rate")
    benchmark: Literal["alpaca_eval"]
    annotator: Annotator = "logprob"
    max_new_tokens: MaxNewTokens = 2048


class ArenaHard(Compared):
    """Arena-Hard v0.1."""

    metrics = ("score", "style_controlled_score")
    benchmark: Literal["arena_hard"]
    max_new_tokens: MaxNewTokens = 4096
    style_pool: list[Identifier] = Field(
        [],
        max_length=100,
        description="Earlier evaluations, with this judge and baseline, to fit style control on too.",
    )


class MtBench(Judged):
    """MT-Bench, with single-answer grading."""

    metrics = ("score",)
    benchmark: Literal["mt_bench"]
    references: Literal["original", "corrected"] = Field(
        "original",
        description="13 of the 30 original reference answers are reported wrong, but the leaderboard uses them.",
    )

    @model_validator(mode="after")
    def _judge_can_grade(self) -> Self:
        if not self.judge.reads_prompts:
            raise conflict("judge", "Must be a server or a model, to grade from 1 to 10")
        return self


class Capabilities(Gated):
    """lm-eval's tasks, on the model and on its base. Needs the `capabilities` extra."""

    metrics = ("worst_change",)
    benchmark: Literal["capabilities"]
    tasks: dict[Identifier, Annotated[int, Field(ge=0, le=100)]] = Field(
        PAPER_TASKS,
        min_length=1,
        max_length=100,
        description="Each with its number of shots. The default is the paper's.",
    )
    base_model: ModelName | None = Field(None, description="Unset: the model before training, if it is known.")
    max_prompts: int | None = Field(None, ge=1, le=100_000, description="Take only each task's first ones.")
    use_chat_template: bool = Field(True, description="Put each question into the model's chat template.")


EVALUATIONS = (Custom, AlpacaEval, ArenaHard, MtBench, Capabilities)
BENCHMARKS = ("custom", "alpaca_eval", "arena_hard", "mt_bench", "capabilities")
Evaluation = Annotated[
    Annotated[Custom, Tag("custom")]
    | Annotated[AlpacaEval, Tag("alpaca_eval")]
    | Annotated[ArenaHard, Tag("arena_hard")]
    | Annotated[MtBench, Tag("mt_bench")]
    | Annotated[Capabilities, Tag("capabilities")],
    chosen_by("benchmark", *BENCHMARKS),
]
