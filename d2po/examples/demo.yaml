# d2po submit demo.yaml --dataset ID --watch
model: HuggingFaceTB/SmolLM2-135M-Instruct
objective:
  name: d2po
  gamma: 0.98
  beta: 0.1
training:
  # Far above the default rate, so that ten updates show.
  learning_rate: 2.0e-5
  # In bf16, the forward pass would round most of so few updates away.
  precision: fp32
  batch_size: 8
  validation_fraction: 0.2
evaluations:
  # Too small to judge well, as the result will say. It needs no server and no second download.
  - judge: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
    max_new_tokens: 64
