// Sweeps, tournaments and ratings.

import { badge, facts, h, link, section, table } from "../dom.js";
import { count, percent, settings, withInterval, words } from "../format.js";
import { jobLink, modelName } from "./jobs.js";

const whole = (value) => value.toFixed(0);

export function ratings({ standings, notes }) {
  const columns = {
    Model: (row) => modelName(row.name),
    ...(standings.some((row) => row.group > 1) && { Group: (row) => row.group }),
    Tier: (row) => row.tier,
    "Elo (95% interval)": (row) => withInterval(row.elo, row.elo_interval, whole),
    ...(standings.some((row) => row.plackett_luce) && {
      "Plackett-Luce": (row) => withInterval(row.plackett_luce, row.plackett_luce_interval, whole),
    }),
    Borda: (row) => withInterval(row.borda, row.borda_interval, percent),
    Opponents: (row) => row.opponents,
    Prompts: (row) => count(row.prompts),
  };
  return [table(standings, columns), notes.map((note) => h("p.muted", note))];
}

export function tournamentSection(result, hasConclusion = true) {
  const summary = facts({
    First: modelName(result.best),
    "ε reached": result.epsilon_reached?.toFixed(3) ?? "none",
    "Stopped by": result.stopped_by,
    Verdicts: count(result.verdicts),
    Leaderboard: link(`/leaderboards/${result.leaderboard}`, "All under this judge"),
  });
  const contests = table(result.contests, {
    Model: (row) => modelName(row.models[0]),
    Against: (row) => modelName(row.models[1]),
    "Win rate (bounds at 1 − δ)": (row) => withInterval(row.win_rate, row.win_rate_interval, percent),
    Prompts: (row) => count(row.samples),
  });
  const ranking =
    result.ranking &&
    h(
      "ol",
      result.ranking.map((name) => h("li", modelName(name))),
    );
  return section(
    "Tournament",
    hasConclusion && h("p.conclusion", result.conclusion),
    summary,
    ranking,
    ratings(result),
    contests,
  );
}

export function sweepSections(result) {
  const measures = new Set(result.runs.flatMap((run) => Object.keys(run.scores)));
  const scoreColumns = [...measures].map((name) => [
    `${words(name)} (95% interval)`,
    ({ scores }) => withInterval(scores[name]?.value, scores[name]?.interval),
  ]);
  const runs = table(result.runs, {
    Run: (run) => [jobLink(run.id), run.id === result.winner && h("span.badge.succeeded", "winner")],
    Settings: (run) => settings(run.settings),
    Status: (run) => badge(run.status),
    ...Object.fromEntries(scoreColumns),
  });
  const overlay = link(
    `/compare/${result.runs.slice(0, 8).map((run) => run.id)}`,
    { className: "button" },
    "Overlay the curves",
  );
  return [
    section("Result", h("p.conclusion", result.conclusion), runs, overlay),
    result.tournament && tournamentSection(result.tournament, false),
  ];
}
