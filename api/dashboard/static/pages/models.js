// Stored models, with their aliases.

import { get } from "../api.js";
import { badge, h, table } from "../dom.js";
import { bytes, time } from "../format.js";
import { paged } from "../live.js";
import { jobLink, labels } from "../parts/jobs.js";

export function modelsPage() {
  const show = (models) =>
    table(models, {
      Model: (model) => [jobLink(model.id), labels(model)],
      Aliases: (model) => model.aliases.join(", ") || null,
      Origin: (model) => model.origin,
      Status: (model) => badge(model.status),
      Size: (model) => bytes(model.size_bytes),
      Created: (model) => time(model.created_at),
    });
  return [
    h("h1", "Models"),
    paged((cursor) => get("/models", { cursor, limit: 50 }), show, "No model has been trained or imported yet."),
  ];
}
