// Figures as people read them.

export const count = (value) => value?.toLocaleString("en");
export const figure = (value) => (value == null ? "–" : Number(value.toPrecision(4)).toString());
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const time = (iso) => iso && new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ").replace(".", ": ");
export const shortId = (id) => `${id.split("_")[0]}…${id.slice(-6)}`;

export function withInterval(value, interval, format = (each) => each.toFixed(1)) {
  if (value == null) return null;
  return interval ? `${format(value)} (${interval.map((end) => format(end)).join(" to ")})` : format(value);
}

export function bytes(size) {
  if (size == null) return null;
  const power = Math.min(4, Math.floor(Math.log10(size || 1) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// Nested settings as dotted names and plain values.
export function flatten(value, prefix = "") {
  if (value === null || typeof value !== "object") return [[prefix.slice(1), value]];
  return Object.entries(value).flatMap(([name, inner]) => flatten(inner, `${prefix}.${name}`));
}

export const settings = (values) =>
  flatten(values)
    .map(([name, value]) => `${name.split(".").at(-1)} = ${value}`)
    .join(", ");
