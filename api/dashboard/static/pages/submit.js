// Upload a dataset, see what a spec would learn from it, and submit the job.

import { get, items, path, send, session } from "../api.js";
import { button, empty, field, fill, folded, h, section, select } from "../dom.js";
import { count, shortId } from "../format.js";
import { loading } from "../live.js";
import { decayControls, previewView, requestPreview } from "../parts/preview.js";
import { isChecking, problems } from "./datasets.js";

const FIRST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const numberInput = (placeholder) => h("input.narrow", { type: "number", step: "any", min: 0, placeholder });
const numberIn = (input) => (input.value === "" ? undefined : input.valueAsNumber);

export function submitPage(datasetId) {
  if (!session.mayWrite) return empty("This key may only read.");
  const load = () => Promise.all([items("/datasets"), get("/openapi.json")]);
  return [
    h("h1", "New job"),
    loading(load, ([datasets, api]) => form(datasetChooser(datasets, datasetId), specFields(api))),
  ];
}

function form(chooser, fields) {
  const outlook = h(
    "div",
    empty("A preview shows each token's weight, the warnings and the memory needed. It trains nothing."),
  );
  const visit = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let attempts = 0;
  let lastSent;

  function spec() {
    if (!chooser.read()) throw new Error("Upload or choose a dataset first.");
    return { ...fields.read(), dataset: chooser.read() };
  }

  async function preview() {
    const wanted = spec();
    fill(outlook, h("p.loading", "A worker is tokenising the rows…"));
    try {
      fill(outlook, previewView(await requestPreview(wanted), fields.decay));
    } catch (error) {
      fill(outlook);
      throw error;
    }
  }

  // Pressing it again after a lost answer must not make a second job.
  async function submit() {
    const wanted = spec();
    attempts += lastSent !== (lastSent = JSON.stringify(wanted));
    const job = await send("POST", "/jobs", wanted, { headers: { "Idempotency-Key": `${visit}-${attempts}` } });
    location.hash = `/jobs/${job.id}`;
  }

  const buttons = h(".row", button("Preview", preview), button("Submit", submit, { className: "primary" }));
  return [section("Data", chooser.element), section("Training", fields.element, buttons), section("Preview", outlook)];
}

function datasetChooser(datasets, given) {
  const usable = datasets
    .filter((each) => each.status !== "invalid")
    .map((each) => [each.id, `${each.name} (${shortId(each.id)})`]);
  const choice = select(
    { "": "choose…", ...(given && { [given]: given }), ...Object.fromEntries(usable) },
    { value: given ?? "" },
  );
  const file = h("input", { type: "file" });
  const skip = h("input", { type: "checkbox" });
  const state = h("div");
  const describe = (dataset) => [
    problems(dataset),
    !dataset.error &&
      h(
        "p.muted",
        isChecking(dataset) ? "Checking every row…" : `${count(dataset.rows)} rows, layout ${dataset.layout}.`,
      ),
  ];
  choice.onchange = () =>
    fill(state, choice.value && loading(get.bind(null, path`/datasets/${choice.value}`), describe, isChecking));

  async function upload() {
    if (!file.files.length) throw new Error("Choose a file: JSON Lines, JSON, Parquet or CSV.");
    const body = new FormData();
    body.set("file", file.files[0]);
    body.set("skip_malformed", skip.checked);
    const dataset = await send("POST", "/datasets", body);
    choice.append(h("option", { value: dataset.id, selected: true }, dataset.name));
    choice.onchange();
  }

  choice.onchange();
  const row = h(
    ".row",
    field("Dataset", choice),
    field("or a new file", file),
    field("Skip malformed rows", skip),
    button("Upload", upload),
  );
  return { element: [row, state], read: () => choice.value };
}

// The objectives and their defaults come from the API's own description.
function specFields(api) {
  const { schemas } = api.components;
  const described = schemas.TrainSpec.properties.objective.oneOf.map(
    ({ $ref }) => schemas[$ref.split("/").at(-1)].properties,
  );
  const objectives = Object.fromEntries(described.map((properties) => [properties.name.default, properties]));
  const model = h("input.wide", { value: FIRST_MODEL });
  const name = select(Object.fromEntries(Object.keys(objectives).map((each) => [each, each])));
  const [beta, rate, batch, epochs] = ["", "automatic", "automatic", "1"].map(numberInput);
  const lora = h("input", { type: "checkbox" });
  const more = h("textarea", {
    rows: 4,
    ariaLabel: "More settings",
    placeholder: '{"training": {"max_length": 1024}, "evaluations": [{"judge": {"server": "house"}}]}',
  });
  const decay = decayControls();
  name.onchange = () => {
    const known = objectives[name.value];
    decay.hidden = !known.gamma;
    beta.disabled = !known.beta;
    beta.placeholder = known.beta?.default ?? "";
  };
  name.onchange();

  function read() {
    const extra = JSON.parse(more.value.trim() || "{}");
    const objective = {
      name: name.value,
      ...(!beta.disabled && { beta: numberIn(beta) }),
      ...(!decay.hidden && decay.read()),
    };
    const training = {
      learning_rate: numberIn(rate),
      batch_size: numberIn(batch),
      epochs: numberIn(epochs),
      lora: lora.checked ? {} : null,
    };
    return {
      model: model.value.trim(),
      ...extra,
      objective: { ...objective, ...extra.objective },
      training: { ...training, ...extra.training },
    };
  }

  const element = [
    h(".row", field("Model", model), field("Objective", name), field("β", beta)),
    h(
      ".row",
      field("Learning rate", rate),
      field("Pairs an update", batch),
      field("Epochs", epochs),
      field("LoRA", lora),
    ),
    folded("More settings, as JSON", more),
    decay,
  ];
  return { element, read, decay };
}
