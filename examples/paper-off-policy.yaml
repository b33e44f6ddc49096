# The D2PO paper's off-policy setting: UltraFeedback's own pairs. Not run by us.
#   d2po import HuggingFaceH4/ultrafeedback_binarized --split train_prefs
#   d2po submit paper-off-policy.yaml --dataset ID
model: meta-llama/Meta-Llama-3-8B-Instruct
objective:
  name: d2po
  beta: 0.1
  gamma: 0.97 # the paper's choice for Llama 3 and Mistral NeMo; 0.98 for Gemma 2
  origin: prompt # as in its headline results; `d2po preview` shows how many pairs that leaves without weight
training:
  batch_size: 128
  learning_rate: 5.0e-7
  schedule: cosine
  warmup_fraction: 0.1
  max_response_length: 2048
  max_length: 4096 # the paper caps only the response; this leaves the prompt as much room
resources: {gpus: 8, nodes: 4}
