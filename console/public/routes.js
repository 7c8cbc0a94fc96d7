// The address of each page. It is the fragment, so no name reaches a server's log, and opening one changes nothing.

/** @typedef {{path: string[], query: URLSearchParams}} Route */
/** A page asks its questions until `closed`. @typedef {() => import("./dom.js").Child} View */

/** @type {(path: string[], query?: Record<string, string>) => string} */
export const link = (path, query = {}) => {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
};

/** @type {(subscription: string, page?: string[], query?: Record<string, string>) => string} */
export const within = (subscription, page = [], query = {}) => link(["subscriptions", subscription, ...page], query);

/** @returns {Route} */
export function current() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s) ?? [];
  // This way of decoding takes a stray percent sign as it is.
  const decoded = (/** @type {string} */ part) => new URLSearchParams(`part=${part}`).get("part") ?? "";
  return { path: path.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(search) };
}
