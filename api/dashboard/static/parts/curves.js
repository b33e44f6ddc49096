// Training curves, of one job or of several on top of each other.

import { items, path } from "../api.js";
import { empty, h } from "../dom.js";
import { count, figure } from "../format.js";
import { loading } from "../live.js";

const POINTS = 1000;
const HEIGHT = 190;
const COLOURS = 8;
const own = (name) => (step) => step[name];
const heldOut = (name) => (step) => step.validation?.[name];
const CHARTS = {
  Loss: { training: own("loss"), "held out": heldOut("loss") },
  Rewards: { chosen: own("reward_chosen"), rejected: own("reward_rejected") },
  "Reward margin": { training: own("reward_margin"), "held out": heldOut("reward_margin") },
  Accuracy: { "by reward": own("reward_accuracy"), "held out": heldOut("accuracy") },
  "Log-likelihood a token": { chosen: own("logp_chosen"), rejected: own("logp_rejected") },
  "Pairs a second": { training: own("pairs_per_second") },
};
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
export const swatch = (number) => h(`span.swatch.line-${number % COLOURS}`);

// The value under the pointer, or else the latest.
const legendValue = (plot, value, line, at) =>
  figure(at == null ? plot.data[line]?.findLast((each) => each != null) : value);

// `jobs` maps each id to its name in the legend.
export function curves(jobs, isLive) {
  const load = () =>
    Promise.all(Object.keys(jobs).map((id) => items(path`/jobs/${id}/metrics`, { points: POINTS, limit: POINTS })));
  const charts = Object.entries(CHARTS).map(([title, series]) => new Chart(title, series, Object.values(jobs)));

  function show(runs) {
    if (!runs.some((steps) => steps.length)) return empty("No update has been made yet.");
    const longest = Math.max(...runs.map((steps) => steps.at(-1)?.step ?? 0));
    const note = longest > POINTS && h("p.muted", `An even sample of the ${count(longest)} updates.`);
    return [
      h(
        ".charts",
        charts.map((chart) => chart.update(runs)),
      ),
      note,
    ];
  }

  return loading(load, show, isLive);
}

class Chart {
  constructor(title, series, names) {
    const isOverlay = names.length > 1;
    this.lines = names.flatMap((name, run) =>
      Object.entries(series).map(([label, read], place) => ({
        run,
        read,
        label: isOverlay ? `${name} ${label}` : label,
        stroke: colour(`line-${(isOverlay ? run : place) % COLOURS}`),
        dash: isOverlay && place ? [5, 4] : undefined,
        isSparse: label === "held out",
      })),
    );
    this.isOverlay = isOverlay;
    this.canvas = h("div");
    const [solid, dashed] = Object.keys(series);
    this.element = h(
      "figure",
      h("figcaption", title, isOverlay && dashed && h("span.muted", ` ${solid}; dashed: ${dashed}`)),
      this.canvas,
    );
    new ResizeObserver(() => this.plot?.setSize({ width: this.canvas.clientWidth, height: HEIGHT })).observe(
      this.canvas,
    );
  }

  // Null where no job has these figures, as supervised tuning has no rewards.
  update(runs) {
    const columns = this.lines.map(({ run, read }) => {
      const steps = runs[run].filter((step) => read(step) != null);
      return [steps.map((step) => step.step), steps.map(read)];
    });
    if (!columns.some(([steps]) => steps.length)) return null;
    this.plot ??= new uPlot(this.options(), [], this.canvas);
    this.plot.setData(uPlot.join(columns));
    return this.element;
  }

  options() {
    const axis = { stroke: colour("muted"), grid: { stroke: colour("rule"), width: 1 }, ticks: { show: false } };
    const series = this.lines.map(({ label, stroke, dash, isSparse }) => ({
      ...{ label, stroke, dash, width: 1.5, spanGaps: true, value: legendValue },
      points: isSparse ? { show: true, size: 5, fill: stroke } : {},
    }));
    return {
      width: 300,
      height: HEIGHT,
      scales: { x: { time: false } },
      series: [{ label: "update", value: (plot, step) => count(step ?? plot.data[0]?.at(-1)) }, ...series],
      legend: { show: !this.isOverlay },
      axes: [
        {
          ...axis,
          size: 28,
          incrs: [1, 2, 5]
            .flatMap((digit) => [0, 1, 2, 3, 4, 5, 6, 7, 8].map((power) => digit * 10 ** power))
            .sort((a, b) => a - b),
        },
        { ...axis, size: 58, values: (_, ticks) => ticks.map(figure) },
      ],
    };
  }
}
