// Builds elements. Strings only ever become text nodes, so no dataset or model can write markup.

export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const hasProperties = contents[0]?.constructor === Object;
  if (hasProperties) Object.assign(element, contents.shift());
  return fill(element, contents);
}

// Leaves out what is null, false or empty, so that `condition && element` works.
export function fill(element, ...contents) {
  const fragment = document.createDocumentFragment();
  for (const each of contents.flat(Infinity)) if (each || each === 0) fragment.append(each);
  element.replaceChildren(fragment);
  return element;
}

export const link = (path, ...contents) => Object.assign(h("a", ...contents), { href: `#${path}` });
export const section = (title, ...contents) => h("section", h("h2", title), contents);
export const empty = (...contents) => h("p.empty", contents);
export const failure = (message) => h("p.notice.bad", { role: "alert" }, message);
export const warning = (message) => h("p.notice.warn", message);
export const badge = (status) => h(`span.badge.${status}`, status);
export const field = (label, input) => h("label", h("span", label), input);
export const json = (value) => h("pre", JSON.stringify(value, null, 2));
export const folded = (title, ...contents) => h("details", h("summary", title), contents);

export function select(options, properties = {}) {
  const choices = Object.entries(options).map(([value, label]) => h("option", { value }, label));
  return Object.assign(h("select", choices), properties);
}

// `columns` maps each heading to the function that makes its cell.
export function table(rows, columns) {
  const head = h(
    "tr",
    Object.keys(columns).map((name) => h("th", name)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      Object.values(columns).map((cell) => h("td", [cell(row) ?? "–"])),
    ),
  );
  return h(".scrolls", h("table", h("thead", head), h("tbody", body)));
}

// Leaves out the facts that have no value.
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", [value]))),
  );
}

// Is off while its action runs, and shows beside itself why that failed.
export function button(label, action, properties = {}) {
  const problem = h("span");
  const element = h("button", { type: "button", ...properties }, label);
  element.onclick = async () => {
    element.disabled = true;
    fill(problem);
    try {
      await action();
    } catch (error) {
      fill(problem, failure(error.message));
    } finally {
      element.disabled = false;
    }
  };
  return h("span.action", element, problem);
}
