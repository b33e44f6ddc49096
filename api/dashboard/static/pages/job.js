// One job of any kind.

import { get, items, path, send, session } from "../api.js";
import { badge, button, empty, facts, failure, fill, folded, h, json, link, section, table, warning } from "../dom.js";
import { bytes, count, duration, figure, percent, shortId, time } from "../format.js";
import { loading, paged } from "../live.js";
import { curves } from "../parts/curves.js";
import { evaluationSections, scores } from "../parts/evaluation.js";
import { fileSection, save } from "../parts/files.js";
import { hasEnded, jobLink, jobTable, labels, modelName, progress } from "../parts/jobs.js";
import { sweepSections, tournamentSection } from "../parts/rankings.js";

const TAIL = 200;

export function jobPage(id) {
  const body = h("div");
  let stage;

  // The body is built anew only when the job moves on, so that what the user has unfolded or paged to stays.
  function show(job) {
    const now = JSON.stringify([job.status, job.resolved_spec, job.result]);
    if (now !== stage) fill(body, sections(job));
    stage = now;
    return summary(job, head.reload);
  }

  const head = loading(
    () => get(path`/jobs/${id}`),
    show,
    (job) => !hasEnded(job),
  );
  return [head, body];
}

function summary(job, reload) {
  const { spec, result } = job;
  const heldOut = result?.held_out?.after.accuracy != null && result.held_out;
  return [
    h(".title", h("h1", `${job.kind} `, h("span.id", job.id)), badge(job.status), h(".row", actions(job, reload))),
    h("div", [progress(job)]),
    job.error && failure(job.error.message),
    facts({
      Model: spec.model && modelName(spec.model),
      Dataset: spec.dataset && link(`/datasets/${spec.dataset}`, { className: "id" }, shortId(spec.dataset)),
      "Part of": job.parent_id && jobLink(job.parent_id),
      "Held-out accuracy": heldOut && `${percent(heldOut.before.accuracy)} → ${percent(heldOut.after.accuracy)}`,
      Created: time(job.created_at),
      Took:
        job.finished_at && job.started_at && duration((new Date(job.finished_at) - new Date(job.started_at)) / 1000),
      "GPU-hours": job.gpu_hours > 0 && figure(job.gpu_hours),
      "Server calls":
        job.usage && count(job.usage.calls) + (job.usage.cost == null ? "" : `, costing ${figure(job.usage.cost)}`),
      Labels: labels(job).length > 0 && labels(job),
    }),
  ];
}

function actions(job, reload) {
  const control = (label, action, question) =>
    session.mayWrite &&
    button(
      label,
      async () => {
        if (question && !confirm(question)) return;
        await send("POST", path`/jobs/${job.id}/${action}`);
        await reload();
      },
      { id: action },
    );
  const isStopped = ["paused", "failed"].includes(job.status) || job.halting_for === "pause";
  const download = async () => save(`.${(await get(path`/jobs/${job.id}/model/links`, { seconds: 600 })).archive}`);
  return [
    isStopped ? control("Resume", "resume") : !hasEnded(job) && control("Pause", "pause"),
    !hasEnded(job) && control("Cancel", "cancel", "Cancel this job? It cannot be resumed afterwards."),
    job.has_model && button("Download model", download, { className: "primary" }),
  ];
}

function sections(job) {
  const isLive = () => !hasEnded(job);
  const list = (name, query, render) =>
    loading(() => items(path`/jobs/${job.id}/${name}`, { limit: TAIL, ...query }), render, isLive);
  const latest = (name, render, nothing) =>
    list(name, { newest_first: true }, (found) => (found.length ? render(found) : empty(nothing)));
  const checkpoints = (found) =>
    table(found, {
      Name: ({ step }) => h("code", `job:${job.id}@${step}`),
      Size: (each) => bytes(each.size_bytes),
      Stored: (each) => time(each.created_at),
    });
  const events = (found) =>
    table(found, { Time: (each) => h("span.nowrap", time(each.created_at)), Event: (each) => each.message });
  const logs = (found) =>
    h(
      ".tail",
      h(
        "pre",
        found
          .map((each) => each.line)
          .reverse()
          .join("\n"),
      ),
    );
  return [
    list("events", { kind: "warning" }, (found) => [...new Set(found.map((each) => each.message))].map(warning)),
    resultSections(job, isLive),
    job.status === "succeeded" && fileSection(job),
    job.kind === "train" && folded("Checkpoints", latest("checkpoints", checkpoints, "None has been stored.")),
    folded(job.resolved_spec ? "Resolved spec" : "Spec", json(job.resolved_spec ?? job.spec)),
    folded("Events", latest("events", events, "There are none.")),
    folded(
      "Logs",
      latest("logs", logs, "Its processes have written nothing."),
      h("p.muted", `The last ${TAIL} lines. `, h("code", "d2po logs"), " prints all."),
    ),
  ];
}

function resultSections(job, isLive) {
  const { kind, result } = job;
  const children = (nothing) => paged((cursor) => get("/jobs", { cursor, parent: job.id }), jobTable, nothing, isLive);
  if (kind === "train") {
    const done = (result?.evaluations ?? []).filter((each) => each.benchmark);
    const finished = done.map((each) =>
      h("article", h("h3", `${each.benchmark} · `, link(`/jobs/${each.id}`, "answers and review")), scores(each)),
    );
    const evaluations =
      job.spec.evaluations?.length > 0 &&
      section(
        "Evaluations",
        finished,
        done.length < job.spec.evaluations.length && children("They start once the model is trained."),
      );
    return [section("Curves", curves({ [job.id]: "" }, isLive)), evaluations];
  }
  if (kind === "sweep")
    return [
      result && sweepSections(result),
      job.status !== "succeeded" && section("Runs", children("They have not been started yet.")),
    ];
  if (!result) return null;
  if (kind === "generate")
    return section(
      "Result",
      link(`/datasets/${job.id}`, `A dataset of ${count(result.rows)} rows, from ${count(result.answers)} answers`),
    );
  return kind === "evaluate" ? evaluationSections(job) : kind === "tournament" && tournamentSection(result);
}
