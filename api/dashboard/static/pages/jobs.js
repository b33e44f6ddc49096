// The list of jobs, and the queue with its workers.

import { get, items } from "../api.js";
import { empty, field, h, section, select, table } from "../dom.js";
import { loading, paged } from "../live.js";
import { jobLink, jobTable } from "../parts/jobs.js";

const STATUSES = ["waiting", "queued", "running", "paused", "succeeded", "failed", "cancelled"];
const KINDS = ["train", "sweep", "evaluate", "generate", "tournament", "analyze"];
const MOST_OVERLAID = 8;
const always = () => true;
const anyOf = (names) => select({ "": "any", ...Object.fromEntries(names.map((name) => [name, name])) });

export function jobsPage() {
  const [status, kind, label] = [anyOf(STATUSES), anyOf(KINDS), h("input", { placeholder: "team=search" })];
  const chosen = new Set();
  const compare = h(
    "button",
    { disabled: true, onclick: () => (location.hash = `/compare/${[...chosen]}`) },
    "Compare",
  );

  function checkbox({ id, kind }) {
    const onchange = () => {
      chosen.delete(id) || chosen.add(id);
      compare.disabled = chosen.size < 2 || chosen.size > MOST_OVERLAID;
    };
    return (
      kind === "train" &&
      h("input", { type: "checkbox", id: `pick-${id}`, ariaLabel: `Compare ${id}`, checked: chosen.has(id), onchange })
    );
  }

  // With a kind, sweeps' runs and trainings' evaluations are listed too.
  const load = (cursor) =>
    get("/jobs", {
      cursor,
      limit: 50,
      status: status.value,
      kind: kind.value,
      nested: Boolean(kind.value),
      label: label.value.trim(),
    });
  const list = paged(
    load,
    (jobs) => jobTable(jobs, { "": checkbox }),
    "No jobs here. Submit one under “New job”, or change the filters.",
    always,
  );
  const filters = h(
    ".row",
    { onchange: list.restart },
    field("Status", status),
    field("Kind", kind),
    field("Label", label),
  );
  return [h(".title", h("h1", "Jobs"), filters, compare), list];
}

export function queuePage() {
  const jobsThatAre = (nothing, ...status) =>
    paged((cursor) => get("/jobs", { cursor, status, nested: true, limit: 25 }), jobTable, nothing, always);
  return [
    h("h1", "Queue"),
    section(
      "Workers",
      loading(() => items("/workers", { limit: 1000 }), workerTable, always),
    ),
    section("Running", jobsThatAre("Nothing is running.", "running")),
    section("Queued", jobsThatAre("Nothing is queued.", "queued")),
    section("Waiting or paused", jobsThatAre("Nothing is waiting.", "waiting", "paused")),
  ];
}

function workerTable(workers) {
  if (!workers.length) return empty("No worker is connected, so no job can start. Run ", h("code", "d2po worker"), ".");
  const devices = ({ gpus, running }) => {
    const busy = running.flatMap((each) => each.gpus).length;
    return gpus.length ? `${gpus.length} × ${gpus[0].name} (${gpus[0].memory_gb} GiB), ${busy} in use` : "CPU only";
  };
  return table(workers, {
    Worker: (worker) => worker.id,
    Pool: (worker) => worker.pool,
    Devices: devices,
    Running: ({ running }) =>
      running.length ? running.map(({ job_id: id }) => h("div", id ? jobLink(id) : "another project's job")) : "idle",
  });
}
