// Parts of a page that load, say so meanwhile, say why if they fail, and keep themselves up to date.

import { button, empty, failure, fill, h } from "./dom.js";

const POLL_MS = 2000;

// Polls for as long as the element is on the page and `isLive(data)` holds. `element.reload()` does so at once.
export function loading(load, render, isLive = () => false) {
  const content = h("div", h("p.loading", "Loading…"));
  const problem = h("div");
  const element = h("div", problem, content);
  let shown, timer;
  let turns = 0;

  function poll() {
    if (!element.isConnected) return;
    if (document.hidden) timer = setTimeout(poll, POLL_MS);
    else element.reload();
  }

  element.reload = async () => {
    const turn = ++turns;
    clearTimeout(timer);
    let goesOn;
    try {
      const data = await load();
      if (turn !== turns) return; // a later request has overtaken this one
      const version = JSON.stringify(data);
      if (version !== shown) keepingFocus(() => fill(content, render(data)));
      shown = version;
      fill(problem);
      goesOn = isLive(data);
    } catch (error) {
      if (turn !== turns) return;
      goesOn = !(error.status < 429);
      fill(problem, failure(error.message + (goesOn ? " Trying again…" : "")));
      if (!shown) fill(content);
    }
    if (goesOn) timer = setTimeout(poll, POLL_MS);
  };
  element.reload();
  return element;
}

function keepingFocus(change) {
  const id = document.activeElement?.id;
  change();
  if (id) document.getElementById(id)?.focus({ preventScroll: true });
}

// One page of a list at a time, however long the list. `load` takes a cursor.
export function paged(load, render, nothing, isLive) {
  let cursors = [null];

  function turnTo(next) {
    cursors = next;
    return element.reload();
  }

  function show(page) {
    const previous = cursors.length > 1 && button("Previous", () => turnTo(cursors.slice(0, -1)));
    const next = page.next_cursor && button("Next", () => turnTo([...cursors, page.next_cursor]));
    return [page.items.length ? render(page.items) : empty(nothing), (previous || next) && h(".row", previous, next)];
  }

  const element = loading(() => load(cursors.at(-1)), show, isLive);
  element.restart = () => turnTo([null]);
  return element;
}
