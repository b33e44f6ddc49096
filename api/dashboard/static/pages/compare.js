// Several jobs' curves on top of each other, and where their specs differ.

import { get, path } from "../api.js";
import { badge, h, section, table } from "../dom.js";
import { flatten, percent, shortId } from "../format.js";
import { loading } from "../live.js";
import { curves, swatch } from "../parts/curves.js";
import { hasEnded, jobLink } from "../parts/jobs.js";

export function comparePage(list) {
  const ids = [...new Set(list.split(","))];
  let isLive = true;
  const load = () => Promise.all(ids.map((id) => get(path`/jobs/${id}`)));
  const overview = loading(load, differences, (jobs) => (isLive = !jobs.every(hasEnded)));
  const names = Object.fromEntries(ids.map((id) => [id, shortId(id)]));
  return [
    h("h1", `${ids.length} jobs compared`),
    section("What differs", overview),
    section(
      "Curves",
      curves(names, () => isLive),
    ),
  ];
}

function differences(jobs) {
  const specs = new Map(jobs.map((job) => [job, new Map(flatten(job.resolved_spec ?? job.spec))]));
  const valuesOf = (name) => new Set([...specs.values()].map((spec) => spec.get(name) ?? null));
  const differing = [...new Set([...specs.values()].flatMap((spec) => [...spec.keys()]))].filter(
    (name) => valuesOf(name).size > 1,
  );
  const accuracy = (job) => job.result?.held_out?.after.accuracy;
  return [
    table(jobs, {
      Job: (job) => h("span.nowrap", swatch(jobs.indexOf(job)), jobLink(job.id)),
      Status: (job) => badge(job.status),
      "Held-out accuracy": (job) => (accuracy(job) == null ? null : percent(accuracy(job))),
      ...Object.fromEntries(differing.map((name) => [name, (job) => specs.get(job).get(name)?.toString()])),
    }),
    h(
      "p.muted",
      differing.length
        ? "γ and β change the scale of losses and rewards, but not of held-out accuracy."
        : "Their specs are the same.",
    ),
  ];
}
