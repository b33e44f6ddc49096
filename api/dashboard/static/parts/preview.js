// What a spec would learn, with its tokens reshaded as the decay changes.

import { get, items, path, send } from "../api.js";
import { facts, field, h, select, warning } from "../dom.js";
import { bytes, count, percent } from "../format.js";
import { loading } from "../live.js";
import { shadedSamples } from "./text.js";

export async function requestPreview(spec) {
  let preview = await send("POST", "/jobs/preview", spec);
  while (!preview.samples) preview = await get(path`/jobs/${preview.id}/preview`, { wait: 30 });
  return preview;
}

// `read()` gives the settings. Each change calls `onChange`, if that is set.
export function decayControls({ gamma = 0.98, origin = "response" } = {}) {
  const slider = h("input", { type: "range", min: 0.8, max: 1, step: 0.001, ariaLabel: "γ slider" });
  const number = h("input.narrow", { type: "number", min: 0, max: 2, step: "any", value: gamma, required: true });
  const from = select({ response: "the response", prompt: "the prompt" }, { value: origin });
  const controls = h(".row", field("γ", number), slider, field("Counted from", from));
  slider.value = gamma;
  controls.read = () => ({ gamma: number.valueAsNumber, origin: from.value });
  controls.oninput = ({ target }) => {
    if (target === slider) number.value = slider.value;
    else slider.value = number.value;
    if (number.valueAsNumber > 0) controls.onChange?.();
  };
  return controls;
}

export function previewView(preview, controls) {
  const { data, tokens, memory, resolved_spec: spec } = preview;
  const decays = "gamma" in spec.objective;
  const reweigh = () => (decays ? items(path`/jobs/${preview.id}/preview/samples`, controls.read()) : preview.samples);
  const samples = loading(reweigh, shadedSamples);
  controls.onChange = samples.reload;
  const summary = facts({
    "Training pairs": count(data.training_pairs),
    "Held out": count(data.held_out_pairs),
    Updates: `${count(preview.steps)}, with ${spec.training.batch_size} pairs each`,
    "Tokens computed": `${count(tokens.training)}, with ${count(tokens.spared)} spared`,
    "Chosen is longer": data.length_bias && percent(data.length_bias.chosen_longer_share),
    Memory: `${bytes(memory.usual_bytes)} on ${memory.devices} ${memory.device}`,
  });
  const sampled =
    preview.rows_examined < preview.rows
      ? `, on ${count(preview.rows_examined)} of the ${count(preview.rows)} rows`
      : "";
  const basis = `For ${spec.model} with ${spec.objective.name}${decays ? ` at γ = ${spec.objective.gamma}` : ""}${sampled}.`;
  return [h("p.muted", basis), summary, preview.warnings.map((each) => warning(each.message)), samples];
}
