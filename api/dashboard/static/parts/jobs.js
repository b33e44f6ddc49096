// A job in a few words, and tables of them.

import { badge, h, link, table } from "../dom.js";
import { count, duration, settings, shortId, time } from "../format.js";

export const hasEnded = (job) => ["succeeded", "failed", "cancelled"].includes(job.status);
export const jobLink = (id) => link(`/jobs/${id}`, { title: id, className: "id" }, shortId(id));
export const modelName = (name) =>
  /^job:\w+(@\d+)?$/.test(name) ? [jobLink(name.slice(4).split("@")[0]), name.match(/@\d+$/)?.[0]] : name;
export const labels = (job) => Object.entries(job.labels).map(([name, value]) => h("span.label", `${name}=${value}`));

export function progress(job) {
  if (job.halting_for) return "stopping at a checkpoint";
  if (job.waiting_for) return h("span.muted", `waiting for ${job.waiting_for}`);
  if (!job.progress) return job.phase;
  const { done, total, seconds_left: left } = job.progress;
  const note = `${job.phase} ${count(done)} of ${count(total)}${left ? `, ${duration(left)} left` : ""}`;
  return h(".progress", h("progress", { max: total, value: done }), note);
}

function subject({ spec }) {
  const { name, gamma, beta } = spec.objective ?? {};
  const detail = spec.grid
    ? Object.keys(spec.grid).join(" × ")
    : name
      ? [name, settings({ ...(gamma && { γ: gamma }), ...(beta && { β: beta }) })].join(" ")
      : spec.evaluation?.benchmark;
  const model =
    spec.model ??
    spec.server ??
    (spec.kind === "tournament"
      ? `${[spec.models, spec.servers, spec.answers].flat().filter(Boolean).length} entrants`
      : spec.answers);
  return [h("div", modelName(model)), h(".muted", detail)];
}

export const jobTable = (jobs, before = {}) =>
  table(jobs, {
    ...before,
    Job: (job) => jobLink(job.id),
    Kind: (job) => job.kind,
    Model: (job) => [subject(job), labels(job)],
    Status: (job) => badge(job.status),
    Progress: (job) => progress(job) ?? (job.error && h("span.muted", job.error.code.replaceAll("_", " "))),
    Created: (job) => h("span.nowrap", time(job.created_at)),
  });
