"""One row in each layout. All of them ask "2+2?" and prefer "4" to "5"."""

import json


def said(role, content):
    return {"role": role, "content": content}


USER, GOOD, BAD, SYSTEM = (
    said("user", "2+2?"),
    said("assistant", "4"),
    said("assistant", "5"),
    said("system", "Be brief."),
)
STRINGS = {"chosen": "4", "rejected": "5"}
WHOLE = {"chosen": [USER, GOOD], "rejected": [USER, BAD]}
SHAREGPT = {
    "conversations": [{"from": "human", "value": "2+2?"}],
    "chosen": {"from": "gpt", "value": "4"},
    "rejected": {"from": "gpt", "value": "5"},
}
HH = "\n\nHuman: 2+2?\n\nAssistant:"
ARENA = {"model_a": "m1", "model_b": "m2", "conversation_a": [USER, BAD], "conversation_b": [USER, GOOD]}
ARENA_55K = {"prompt": json.dumps(["2+2?"]), "response_a": json.dumps(["5"]), "response_b": json.dumps(["4"])}


def completion(text, overall, *ratings):
    aspects = zip(("helpfulness", "honesty"), ratings, strict=True)
    return {"response": text, "overall_score": overall, "annotations": {name: {"Rating": r} for name, r in aspects}}


def helpsteer(response, quality, style):
    ratings = dict.fromkeys(("helpfulness", "correctness", "coherence"), quality)
    return {"prompt": "2+2?", "response": response, "complexity": style, "verbosity": style} | ratings


LAYOUTS = [
    ("trl_standard", [{"prompt": "2+2?"} | STRINGS]),
    ("trl_conversational", [{"prompt": [USER], "chosen": [GOOD], "rejected": [BAD]}]),
    ("trl_conversational", [WHOLE]),
    ("trl_conversational", [{"prompt": [USER]} | WHOLE]),
    ("trl_conversational", [{"prompt": [USER]} | STRINGS]),
    ("trl_conversational", [{"messages": [USER], "chosen": [GOOD], "rejected": [BAD]}]),
    (
        "trl_conversational",
        [{"prompt": "2+2?", "messages": [USER, GOOD], "score_chosen": 9.0, "score_rejected": 2} | WHOLE],
    ),
    ("trl_conversational", [{"chosen-rating": 5, "rejected-rating": 1.5} | WHOLE]),
    ("hh_rlhf", [{"chosen": f"{HH} 4", "rejected": f"{HH} 5"}]),
    ("sharegpt", [SHAREGPT | {"tools": ""}]),
    ("sharegpt", [SHAREGPT | STRINGS | {"conversations": [{"from": " Human", "value": "2+2?"}]}]),
    ("alpaca", [{"instruction": "2+2?", "input": ""} | STRINGS]),
    ("alpaca", [{"instruction": "2+2?", "output": ["4", "5"]}]),
    ("openai", [{"input": {"messages": [USER]}, "preferred_output": [GOOD], "non_preferred_output": [BAD]}]),
    ("orca", [{"system": "", "question": "2+2?"} | STRINGS]),
    ("argilla", [{"instruction": "2+2?", "chosen_response": "4", "rejected_response": "5", "chosen_avg_rating": 5.0}]),
    ("argilla", [{"system": "", "input": "2+2?", "status": "unchanged", "chosen_score": 9.0} | STRINGS]),
    (
        "ultrafeedback",
        [{"instruction": "2+2?", "completions": [completion("5", 10, "1", "2"), completion("4", 9, "2", "N/A")]}],
    ),
    ("on_policy", [{"prompt": "2+2?", "all_generated_responses": ["5", "4"], "all_rm_scores": [-0.2, 0.0]} | WHOLE]),
    ("distilabel", [{"instruction": "2+2?", "generations": ["5", "six", "4"], "ratings": [1.0, None, 5.0]}]),
    ("nectar", [{"prompt": f"{HH} ", "answers": [{"answer": "5", "rank": 2}, {"answer": "4", "rank": 1}]}]),
    (
        "nemo",
        [{"context": [USER], "completions": [{"rank": 1, "completion": [BAD]}, {"rank": 0, "completion": [GOOD]}]}],
    ),
    ("helpsteer", [helpsteer("5", 2, 4), helpsteer("4", 3, 0)]),
    ("helpsteer_preference", [{"prompt": "2+2?", "response_1": "4", "response_2": "5", "preference_strength": -3}]),
    ("helpsteer_preference", [{"context": [USER], "response1": "5", "response2": "4", "overall_preference": 1}]),
    ("arena", [ARENA | {"winner": "model_b"}]),
    ("arena_55k", [ARENA_55K | {"winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0}]),
    ("ranked_list", [{"prompt": "2+2?", "responses": ["4", "5"]}]),
    ("ranked_list", [{"prompt": [USER], "responses": [BAD, GOOD], "ranks": [1, 0]}]),
    ("rated_list", [{"prompt": "2+2?", "responses": ["5", "4"], "scores": ["9", "10"]}]),
    (
        "rated_rows",
        [{"prompt": "2+2?", "response": "5", "score": "4,25"}, {"prompt": "2+2?", "response": "4", "score": "4,5"}],
    ),
]
