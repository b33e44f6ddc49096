# The D2PO paper's comparison: four values of γ against DPO, on its three benchmarks. Not run by us.
# DPO stands twice. The paper's headline gain is over β = 0.1; over β = 0.01 it reports only 2.7 to 4.8 points on
# AlpacaEval, and -1.3 to +2.1 on Arena-Hard.
#   d2po import princeton-nlp/gemma2-ultrafeedback-armorm
#   d2po submit paper-sweep.yaml --dataset ID
kind: sweep
model: google/gemma-2-9b-it
grid:
  objective:
    - {name: d2po, beta: 0.1, gamma: 0.95, origin: prompt}
    - {name: d2po, beta: 0.1, gamma: 0.97, origin: prompt}
    - {name: d2po, beta: 0.1, gamma: 0.98, origin: prompt}
    - {name: d2po, beta: 0.1, gamma: 0.99, origin: prompt}
    - {name: dpo, beta: 0.1}
    - {name: dpo, beta: 0.01}
training:
  batch_size: 128
  learning_rate: 5.0e-7
  max_response_length: 2048
  max_length: 4096
evaluations: # the first decides; `gpt4` is a server in D2PO_JUDGES
  - {benchmark: alpaca_eval, annotator: function, judge: {server: gpt4}}
  - {benchmark: arena_hard, judge: {server: gpt4}}
  - {benchmark: mt_bench, judge: {server: gpt4}}
resources: {gpus: 8, nodes: 4}
