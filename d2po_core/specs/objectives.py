"""Each objective's settings, with its authors' defaults. The mathematics is in `d2po_core.objectives`."""

from typing import Annotated, Literal

from pydantic import Field, Tag

from d2po_core.specs.base import Spec, chosen_by

_BETA = "Scale of the reward margin. Lower lets the model move further."
_NLL = "Weight of the chosen response's negative log-likelihood, a mean over the update's chosen tokens."
Beta = Annotated[float, Field(gt=0, description=_BETA)]
NllWeight = Annotated[float, Field(ge=0, description=_NLL)]
ReferenceFree = Annotated[bool, Field(description="Use the policy's log-probabilities alone, with no reference.")]


class Decay(Spec):
    """How a token's weight falls with its position t."""

    gamma: float = Field(0.98, gt=0, le=2, description="The decay's parameter. With `exponential`, 1 is DPO.")
    decay: Literal["exponential", "head", "linear", "power_law"] = Field(
        "exponential", description="γ^t; 1 up to t = γT; 1 − t / γT; 1 / (t + 1)^γ. T is the length."
    )
    origin: Literal["response", "prompt"] = Field(
        "response", description="Whether t and T count from the response's first token or the prompt's."
    )
    tail_tolerance: float = Field(
        0.01, ge=0, le=0.5, description="Share of a response's weight that may go uncomputed at its end. 0 is exact."
    )


class Pairwise(Spec):
    beta: Beta = 0.1
    lists: Literal["best_worst", "all_pairs"] = Field(
        "best_worst", description="Of a row with more than two responses: its ends, or the mean over all its pairs."
    )


class Logistic(Pairwise):
    """The loss is −log σ of a margin."""

    label_smoothing: float = Field(0.0, ge=0, lt=0.5, description="The assumed share of flipped labels.")
    nll_weight: NllWeight = 0.0


class D2PO(Decay, Logistic):
    """DPO whose token rewards decay with their position."""

    name: Literal["d2po"] = "d2po"
    reference_free: ReferenceFree = False


class DPO(Logistic):
    """Every token weighs the same."""

    name: Literal["dpo"] = "dpo"
    reference_free: ReferenceFree = False


class IPO(Pairwise):
    """Regresses the margin of mean log-ratios to 1 / 2β."""

    name: Literal["ipo"] = "ipo"
    nll_weight: NllWeight = 0.0


class KTO(Spec):
    """Each response is desirable or not, by itself. Takes unpaired rows too."""

    name: Literal["kto"] = "kto"
    beta: Beta = 0.1
    desirable_weight: float = Field(1.0, gt=0, description="Weight of a desirable response's loss.")
    undesirable_weight: float = Field(1.0, gt=0, description="Weight of an undesirable response's loss.")
    nll_weight: NllWeight = 0.0


class ORPO(Pairwise):
    """Supervised tuning plus an odds-ratio term. Needs no reference."""

    name: Literal["orpo"] = "orpo"
    beta: float = Field(0.1, gt=0, description="Weight of the odds-ratio term, the paper's λ.")


class SimPO(Logistic):
    """Compares mean log-probabilities, with a target margin. Needs no reference."""

    name: Literal["simpo"] = "simpo"
    beta: Beta = 2.0
    margin_ratio: float = Field(0.25, ge=0, description="The target margin, as a share of `beta`.")


class SamPO(Logistic):
    """DPO on equally many tokens of both responses, drawn anew at each update."""

    name: Literal["sampo"] = "sampo"


class CPO(Logistic):
    """DPO with no reference, plus a likelihood term."""

    name: Literal["cpo"] = "cpo"
    nll_weight: NllWeight = 1.0


class RDPO(Logistic):
    """DPO in which a longer chosen response gets less gradient."""

    name: Literal["rdpo"] = "rdpo"
    alpha: float = Field(0.01, ge=0, description="Margin granted for each token by which the chosen one is longer.")


class PlackettLuce(Decay):
    """The likelihood of a whole ranking, on D2PO's rewards."""

    name: Literal["plackett_luce"] = "plackett_luce"
    beta: Beta = 0.1
    top_m: int | None = Field(None, ge=1, description="Only the order of the best m responses counts. Unset: all.")
    reference_free: ReferenceFree = False
    nll_weight: NllWeight = 0.0


class SFT(Spec):
    """Supervised tuning on the chosen response, as a warm start."""

    name: Literal["sft"] = "sft"


OBJECTIVES = (D2PO, DPO, IPO, KTO, ORPO, SimPO, SamPO, CPO, RDPO, PlackettLuce, SFT)
OBJECTIVE_NAMES = tuple(each.model_fields["name"].default for each in OBJECTIVES)
Objective = Annotated[
    Annotated[D2PO, Tag("d2po")]
    | Annotated[DPO, Tag("dpo")]
    | Annotated[IPO, Tag("ipo")]
    | Annotated[KTO, Tag("kto")]
    | Annotated[ORPO, Tag("orpo")]
    | Annotated[SimPO, Tag("simpo")]
    | Annotated[SamPO, Tag("sampo")]
    | Annotated[CPO, Tag("cpo")]
    | Annotated[RDPO, Tag("rdpo")]
    | Annotated[PlackettLuce, Tag("plackett_luce")]
    | Annotated[SFT, Tag("sft")],
    chosen_by("name", *OBJECTIVE_NAMES),
]


def uses_reference(objective: Objective) -> bool:
    return not (isinstance(objective, ORPO | SimPO | CPO | SFT) or getattr(objective, "reference_free", False))


def uses_whole_lists(objective: Objective) -> bool:
    return isinstance(objective, PlackettLuce) or (isinstance(objective, Pairwise) and objective.lists == "all_pairs")


def nll_weight(objective: Objective) -> float:
    """ORPO's own likelihood term is a mean for each response, and is part of its pair loss."""
    return 1.0 if isinstance(objective, SFT) else 0.0 if isinstance(objective, ORPO) else objective.nll_weight
