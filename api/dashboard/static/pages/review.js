// Blind review: two answers without names, and a vote from the keyboard.

import { get, path, send, session } from "../api.js";
import { button, empty, failure, field, fill, h, link } from "../dom.js";
import { loading } from "../live.js";
import { answer, conversation } from "../parts/text.js";

const KEYS = { ArrowLeft: "left", 1: "left", ArrowRight: "right", 2: "right", t: "tie", 0: "tie" };
const NAME = "d2po-reviewer";

export function reviewPage(id) {
  if (!session.mayWrite) return empty("Voting needs a key that may write.");
  const name = h("input", { value: localStorage.getItem(NAME) ?? "", placeholder: "if you share this key" });
  const booth = h("div");
  const start = () =>
    fill(
      booth,
      loading(
        () => get(path`/jobs/${id}/review/next`, { reviewer: name.value }),
        (turn) => voting(id, name.value, turn),
      ),
    );
  name.onchange = () => {
    localStorage.setItem(NAME, name.value);
    name.blur();
    start();
  };
  start();
  return [
    h(
      ".title",
      h("h1", "Blind review"),
      field("Your name", name),
      link(`/jobs/${id}`, { className: "button" }, "Stop and see the result"),
    ),
    booth,
  ];
}

function voting(id, reviewer, first) {
  const [pairs, problem] = [h("div"), h("div")];
  const earlier = [];
  let turn = first;
  let isSending = false;

  async function vote(choice) {
    if (isSending || !turn.pair) return;
    isSending = true;
    try {
      const next = await send(
        "PUT",
        path`/jobs/${id}/review/votes/${turn.pair.item}`,
        { choice },
        { query: { reviewer } },
      );
      earlier.push(turn);
      show(next);
    } catch (error) {
      fill(problem, failure(`The vote was not saved. ${error.message}`));
    } finally {
      isSending = false;
    }
  }

  const back = () => !isSending && earlier.length && show(earlier.pop());

  function show(next) {
    const { pair, done, total } = (turn = next);
    const choices = pair && [
      button("← Left is better", () => vote("left")),
      button("Tie (t)", () => vote("tie")),
      button("Right is better →", () => vote("right")),
    ];
    fill(problem);
    fill(
      pairs,
      h(".progress", h("progress", { max: total, value: done }), `${done} of ${total} reviewed`),
      pair
        ? h("article", conversation(pair.prompt), h(".sides", answer("Left", pair.left), answer("Right", pair.right)))
        : empty("You have reviewed every pair."),
      h(".row.ballot", choices, earlier.length > 0 && button("Back (b)", back)),
      pair &&
        h("p.muted", "Judge accuracy, completeness and relevance. If both are equally right or wrong, it is a tie."),
    );
    scrollTo(0, 0);
  }

  function onKey(event) {
    if (!pairs.isConnected) return removeEventListener("keydown", onKey);
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
    if (Object.hasOwn(KEYS, event.key)) vote(KEYS[event.key]);
    else if (event.key === "b") back();
  }

  addEventListener("keydown", onKey);
  show(first);
  return [problem, pairs];
}
