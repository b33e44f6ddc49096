// Calls the API with the key that was entered in this tab.

const KEY = "d2po-key";

export const session = {
  identity: null,
  get key() {
    return sessionStorage.getItem(KEY);
  },
  set key(value) {
    value ? sessionStorage.setItem(KEY, value) : sessionStorage.removeItem(KEY);
  },
  get mayWrite() {
    return this.identity.role !== "read";
  },
};

// A tag that keeps each value within its own segment, whatever the address bar held.
export const path = (parts, ...values) =>
  String.raw(parts, ...values.map((value) => encodeURIComponent(value).replace(/^\.+$/, "-")));

export async function request(method, address, { query = {}, body, headers = {} } = {}) {
  const given = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const search = new URLSearchParams(given.filter(([, value]) => value != null && value !== ""));
  const isJson = body && !(body instanceof FormData);
  const response = await fetch(`.${address}?${search}`, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: {
      Authorization: `Bearer ${session.key}`,
      ...(isJson && { "Content-Type": "application/json" }),
      ...headers,
    },
  }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signed-out"));
  const { field, detail = `The service answered ${response.status}.` } = await response.json().catch(() => ({}));
  const message = field && !detail.startsWith(field) ? `${field}: ${detail}` : detail;
  throw Object.assign(new Error(message), { status: response.status });
}

export const send = async (method, address, body, options) =>
  (await request(method, address, { body, ...options })).json();
export const get = (address, query) => send("GET", address, undefined, { query });
export const items = async (address, query) => (await get(address, query)).items;
