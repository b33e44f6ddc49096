// Datasets, their problems, and their rows.

import { get, items, path, session } from "../api.js";
import { badge, empty, facts, failure, h, link, section, table, warning } from "../dom.js";
import { bytes, count, figure, shortId, time, words } from "../format.js";
import { loading, paged } from "../live.js";
import { decayControls, previewView } from "../parts/preview.js";
import { answer, conversation, messageText, sideOf } from "../parts/text.js";

export const isChecking = (dataset) => dataset.status === "validating";

export function datasetsPage() {
  const show = (datasets) =>
    table(datasets, {
      Dataset: ({ id }) => link(`/datasets/${id}`, { className: "id" }, shortId(id)),
      Name: (each) => each.name,
      Status: (each) => badge(each.status),
      Rows: (each) => count(each.rows),
      Layout: (each) => each.layout,
      Created: (each) => time(each.created_at),
    });
  const load = (cursor) => get("/datasets", { cursor, limit: 50 });
  return [
    h("h1", "Datasets"),
    paged(load, show, "No datasets yet. Upload one under “New job”.", (page) => page.items.some(isChecking)),
  ];
}

export function datasetPage(id) {
  function show(dataset) {
    const isReady = dataset.status === "ready";
    const rows = () =>
      paged(
        (cursor) => get(path`/datasets/${id}/rows`, { cursor, limit: 10 }),
        (found) => found.map(row),
        "There are no rows.",
      );
    return [
      h(
        ".title",
        h("h1", dataset.name || dataset.id),
        badge(dataset.status),
        isReady && session.mayWrite && link(`/new/${id}`, { className: "button primary" }, "Preview and train"),
      ),
      facts({
        Id: h("span.id", dataset.id),
        Rows: count(dataset.rows),
        Layout: dataset.layout,
        Size: bytes(dataset.size_bytes),
        Created: time(dataset.created_at),
      }),
      problems(dataset),
      isReady && [
        section(
          "Token weights",
          loading(() => latestPreview(id), weights),
        ),
        section("Rows", rows()),
      ],
    ];
  }

  return loading(() => get(path`/datasets/${id}`), show, isChecking);
}

export function problems(dataset) {
  const lines = (rows) => `First on lines ${rows.lines.join(", ")}.`;
  const { duplicates, malformed } = dataset;
  return [
    dataset.error && failure(dataset.error),
    Object.entries(dataset.skipped).map(([reason, rows]) =>
      warning(`${count(rows.count)} skipped. ${words(reason)}. ${lines(rows)}`),
    ),
    duplicates?.count > 0 &&
      warning(`${count(duplicates.count)} repeat an earlier row, and are kept. ${lines(duplicates)}`),
    malformed > 0 &&
      table(dataset.problems, {
        Line: (each) => each.line,
        [`Problem (${count(malformed)} in all)`]: (each) => each.message,
      }),
  ];
}

async function latestPreview(dataset) {
  const recent = await items("/jobs", { kind: "preview", status: "succeeded", dataset, limit: 20 });
  const job = recent.find((each) => each.spec.options.samples > 0);
  return job ? get(path`/jobs/${job.id}/preview`) : null;
}

function weights(preview) {
  if (!preview)
    return empty("Tokens depend on a model. They appear here once this dataset has been previewed with one.");
  const { objective } = preview.resolved_spec;
  const controls = decayControls(objective);
  return ["gamma" in objective && controls, previewView(preview, controls)];
}

function row({ line, prompt, responses, ranks, scores, label }) {
  const title = (place) =>
    (label == null ? sideOf(ranks?.[place] ?? place) : label ? "Desirable" : "Undesirable") +
    (scores ? ` · score ${figure(scores[place])}` : "");
  return h(
    "article",
    h("h3", `Line ${line}`),
    conversation(prompt),
    h(
      ".sides",
      responses.map((each, place) => answer(title(place), messageText(each))),
    ),
  );
}
