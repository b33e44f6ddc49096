// One leaderboard for each judge and set of prompts.

import { get, path } from "../api.js";
import { facts, h, link, table } from "../dom.js";
import { time } from "../format.js";
import { loading, paged } from "../live.js";
import { ratings } from "../parts/rankings.js";

export function leaderboardsPage() {
  const show = (boards) =>
    table(boards, {
      Judge: (board) => link(`/leaderboards/${board.id}`, board.judge.name),
      Prompts: (board) => board.prompt_set,
      Jobs: (board) => board.jobs,
      Changed: (board) => time(board.updated_at),
    });
  return [
    h("h1", "Leaderboards"),
    paged((cursor) => get("/leaderboards", { cursor }), show, "None yet. Evaluations and tournaments make them."),
  ];
}

export function leaderboardPage(id) {
  const show = (board) => [
    facts({ Judge: board.judge.name, Rubric: board.judge.rubric, Prompts: board.prompt_set, Jobs: board.jobs }),
    ratings(board),
  ];
  return [h("h1", "Leaderboard"), loading(() => get(path`/leaderboards/${id}`), show)];
}
