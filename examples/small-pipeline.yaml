# Samples on-policy data, sweeps γ over it and ranks the runs, in one request and a few minutes on two cores.
# The reward model is a search reranker, which only stands in for one: this shows the workflow, not a gain.
#   d2po upload d2po/examples/house-style.jsonl
#   d2po submit examples/small-pipeline.yaml --dataset ID --watch
steps:
  sample:
    kind: generate
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    judge: {reward_model: cross-encoder/ms-marco-MiniLM-L6-v2}
    max_prompts: 12
    max_new_tokens: 24
  compare:
    kind: sweep
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    dataset: step:sample
    grid:
      objective.gamma: [0.95, 0.97, 0.98, 0.99]
    training: {batch_size: 4, learning_rate: 2.0e-5, validation_fraction: 0.33}
    tournament:
      judge: {reward_model: cross-encoder/ms-marco-MiniLM-L6-v2}
      goal: ranking
      max_new_tokens: 24
