// Signs in, and shows the page that the address names.

import { get, session } from "./api.js";
import { button, empty, failure, field, fill, h, link } from "./dom.js";
import { loading } from "./live.js";
import { comparePage } from "./pages/compare.js";
import { datasetPage, datasetsPage } from "./pages/datasets.js";
import { jobPage } from "./pages/job.js";
import { jobsPage, queuePage } from "./pages/jobs.js";
import { leaderboardPage, leaderboardsPage } from "./pages/leaderboards.js";
import { modelsPage } from "./pages/models.js";
import { reviewPage } from "./pages/review.js";
import { submitPage } from "./pages/submit.js";

const LISTS = {
  jobs: jobsPage,
  queue: queuePage,
  datasets: datasetsPage,
  models: modelsPage,
  leaderboards: leaderboardsPage,
  new: submitPage,
};
const ITEMS = {
  jobs: jobPage,
  compare: comparePage,
  datasets: datasetPage,
  leaderboards: leaderboardPage,
  review: reviewPage,
  new: submitPage,
};
const MENU = { jobs: "Jobs", queue: "Queue", datasets: "Datasets", models: "Models", leaderboards: "Leaderboards" };
const header = document.querySelector("header");
const main = document.querySelector("main");

function show() {
  if (!session.key) return signIn();
  if (!session.identity) {
    const identify = async () => (session.identity = await get("/me"));
    return fill(
      main,
      loading(identify, () => queueMicrotask(show)),
    );
  }
  const [name, id] = (location.hash.slice(2) || "jobs").split("/");
  const pages = id ? ITEMS : LISTS;
  const menu = Object.entries(MENU).map(([to, label]) =>
    link(`/${to}`, { ariaCurrent: to === name ? "page" : null }, label),
  );
  const { project, role } = session.identity;
  fill(
    header,
    h("strong", "d2po"),
    h("nav", menu, session.mayWrite && link("/new", { ariaCurrent: name === "new" ? "page" : null }, "New job")),
    h("span.muted", `${project.name} · ${role}`),
    button("Sign out", () => signIn()),
  );
  fill(main, Object.hasOwn(pages, name) ? pages[name](id) : empty("There is no such page."));
  scrollTo(0, 0);
}

function signIn(problem) {
  session.key = session.identity = null;
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "current-password",
  });
  const hint = [
    "With ",
    h("code", "d2po serve"),
    ", it is in ",
    h("code", "~/.config/d2po/api-key"),
    ". Only this tab keeps it.",
  ];
  const form = h(
    "form.sign-in",
    h("h1", "d2po"),
    problem && failure(problem),
    field("API key", input),
    h("p.muted", hint),
    h("button.primary", "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    session.key = input.value.trim();
    show();
  };
  fill(header);
  fill(main, form);
  input.focus();
}

addEventListener("hashchange", show);
addEventListener("signed-out", () => session.key && signIn("That key is not valid, or has been revoked."));
show();
