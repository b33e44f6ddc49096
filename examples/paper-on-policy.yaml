# The D2PO paper's on-policy setting: five answers a prompt from the model itself at temperature 0.8, scored by ArmoRM,
# best against worst. Not run by us. The SimPO authors published data made that way:
#   d2po import princeton-nlp/gemma2-ultrafeedback-armorm
#   d2po submit paper-on-policy.yaml --dataset ID
model: google/gemma-2-9b-it
objective:
  name: d2po
  beta: 0.1
  gamma: 0.98
  origin: prompt
  lists: best_worst
  reference_free: false # true is the paper's variant with no reference, which it offers for on-policy data only
training:
  batch_size: 128
  learning_rate: 5.0e-7
  schedule: cosine
  warmup_fraction: 0.1
  max_response_length: 2048
  max_length: 4096
resources: {gpus: 8, nodes: 4}
