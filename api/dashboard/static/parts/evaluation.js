// An evaluation's scores, its answers with the judge's reasons, and people's votes on them.

import { get, path, send, session } from "../api.js";
import { button, empty, facts, h, link, section, table } from "../dom.js";
import { count, figure, percent, withInterval, words } from "../format.js";
import { loading, paged } from "../live.js";
import { modelName } from "./jobs.js";
import { answer, conversation } from "./text.js";

const share = (value) => value && withInterval(value.rate, value.interval, percent);

export function scores(result) {
  const metrics = Object.keys(result).filter((name) => `${name}_interval` in result);
  const { gate, judge, tasks } = result;
  return [
    facts(
      Object.fromEntries(
        metrics.map((name) => [
          `${words(name)}, with 95% interval`,
          withInterval(result[name], result[`${name}_interval`]),
        ]),
      ),
    ),
    facts({
      Model: modelName(result.model.name),
      Baseline: result.baseline && modelName(result.baseline.name),
      Judge: judge && modelName(judge.name),
      Prompts: count(result.prompts),
      "Judge agrees with your labels": share(result.label_agreement),
      "Judge agrees with itself": share(result.order_agreement),
      Gate: gate && `${gate.passed ? "passed" : "missed"}: ${figure(gate.value)} against ${gate.above}`,
      Leaderboard: result.leaderboard && link(`/leaderboards/${result.leaderboard}`, "All under this judge"),
    }),
    tasks &&
      table(Object.entries(tasks), {
        Task: ([name]) => name,
        Base: ([, task]) => figure(task.base),
        Model: ([, task]) => figure(task.model),
        Change: ([, task]) => withInterval(task.change, task.change_interval),
      }),
    !result.comparable_with_leaderboard &&
      h("p.muted", `Not comparable with a public leaderboard: ${result.not_comparable_because.join("; ")}.`),
  ];
}

export function evaluationSections(job) {
  const { result } = job;
  const answers = paged(
    (cursor) => get(path`/jobs/${job.id}/verdicts`, { cursor, limit: 10 }),
    (rows) => rows.map(judgedAnswer),
    "There are no answers.",
  );
  return [
    section("Scores", scores(result)),
    result.judge &&
      result.baseline &&
      section(
        "Blind review",
        loading(
          () => get(path`/jobs/${job.id}/review`),
          (review) => votes(job, review),
        ),
      ),
    result.judge && section("Answers", answers),
  ];
}

function judgedAnswer(row) {
  const isPair = row.baseline != null;
  const outcome =
    row.score == null
      ? "no verdict"
      : !isPair
        ? `rated ${row.score}`
        : row.score === 0.5
          ? "tie"
          : row.score > 0.5
            ? "the model wins"
            : "the baseline wins";
  const order = (verdict) =>
    isPair ? `Judge, shown the ${verdict.model_shown_first ? "model" : "baseline"} first` : "Judge";
  return h(
    "article",
    h("h3", row.id, h("span.muted", ` · ${outcome}`)),
    conversation(row.prompt),
    h(".sides", answer("Model", row.answer), isPair && answer("Baseline", row.baseline)),
    h(
      ".sides.reasons",
      row.verdicts.map((verdict) => answer(order(verdict), verdict.reply)),
    ),
  );
}

function votes(job, review) {
  const exportVotes = async () =>
    (location.hash = `/datasets/${(await send("POST", path`/jobs/${job.id}/review/dataset`)).id}`);
  const figures = facts({
    "People's win rate": share(review.win_rate),
    "Wins, ties, losses": `${review.wins}, ${review.ties}, ${review.losses}`,
    Reviewers: review.reviewers,
    "The judge's, on those prompts": review.judges_win_rate != null && percent(review.judges_win_rate),
    "Agreement with the judge": share(review.agreement),
    "Without ties": share(review.agreement_without_ties),
  });
  return [
    review.win_rate
      ? figures
      : empty("Nobody has voted yet. Review before you read the answers below, which show the names."),
    session.mayWrite &&
      h(
        ".row",
        link(`/review/${job.id}`, { className: "button primary" }, "Review blind"),
        review.win_rate && button("Export votes as a dataset", exportVotes),
      ),
  ];
}
