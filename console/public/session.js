// Who is signed in. A link's session is shared by this origin's tabs; a pasted token stays in its own tab.

import { call, credentials, explain, Refusal, UNAUTHENTICATED } from "./api.js";
import { redraw } from "./dom.js";
import { pause } from "./live.js";

const KEY = "spillway.token";
const ROLES = ["viewer", "operator", "admin"];

/** @typedef {{role: "viewer" | "operator" | "admin", rows?: boolean}} Need */

export const session = {
  /** @type {Api.GetCallerResponse | undefined} */
  caller: undefined,
  /** @type {Api.GetCatalogueResponse} */
  catalogue: { classes: [], runbooks: [] },
  isStarting: true,
  /** Why nobody is signed in. */
  problem: "",
  /** How far the controller's clock is ahead of this one, in microseconds. */
  skew: 0,
  onChange: () => {},
};

/** The controller's time, in microseconds since 1970. */
export const now = () => Date.now() * 1000 + session.skew;

/** Why the caller may not do it, or nothing. The controller checks it all again. @type {(need: Need) => string} */
export const lacks = ({ role, rows }) => {
  const { caller } = session;
  if (ROLES.indexOf(caller?.role ?? "") < ROLES.indexOf(role)) return `This needs the role ${role}.`;
  return rows && !caller?.rows ? "This shows row data, which your token may not see." : "";
};

/** @param {string | undefined} code That of a sign-in link. */
export async function start(code) {
  if (code) {
    try {
      const { secret } = await call("ConsoleService/SignIn", {}, { token: code });
      const earlier = localStorage.getItem(KEY);
      localStorage.setItem(KEY, secret);
      if (earlier) call("ConsoleService/SignOut", {}, { token: earlier }).catch(() => {});
      sessionStorage.removeItem(KEY);
    } catch (error) {
      const isSpent = error instanceof Refusal && error.code === UNAUTHENTICATED;
      session.problem = isSpent ? "This link has been used, or has expired." : explain(error);
    }
  }
  for (let token = stored(); token; token = stored()) {
    try {
      await enter(token);
      break;
    } catch (error) {
      session.problem = explain(error);
      if (error instanceof Refusal && error.code === UNAUTHENTICATED) forget(token);
      else await pause(2000, new AbortController().signal);
      redraw();
    }
  }
  session.isStarting = false;
  redraw();
}

const stored = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** @param {string} token */
function forget(token) {
  for (const storage of [sessionStorage, localStorage]) if (storage.getItem(KEY) === token) storage.removeItem(KEY);
}

/** @param {string} token */
async function enter(token) {
  const caller = await call("ConsoleService/GetCaller", {}, { token });
  const skew = caller.time - Date.now() * 1000;
  const catalogue = await call("ConsoleService/GetCatalogue", {}, { token });
  credentials.token = token;
  Object.assign(session, { caller, catalogue, skew, problem: "" }).onChange();
}

/** @param {string} typed */
export async function signInWith(typed) {
  const token = typed.trim().replace(/^Bearer\s+/i, "");
  try {
    if (!/^[ -~]+$/.test(token)) throw new Refusal({ code: 3, message: "a token is letters, digits and punctuation" });
    await enter(token);
    sessionStorage.setItem(KEY, token);
  } catch (error) {
    session.problem = explain(error);
  }
  redraw();
}

export async function signOut() {
  const isEnded = await call("ConsoleService/SignOut", {}).catch(() => false);
  leave(isEnded ? "" : "This browser is signed out, but the controller could not be told.");
}

/** @param {string} problem */
function leave(problem) {
  forget(credentials.token);
  credentials.token = "";
  Object.assign(session, { caller: undefined, problem }).onChange();
  redraw();
}

// Another tab has signed in or out.
addEventListener("storage", ({ key, newValue }) => {
  if (key !== KEY || sessionStorage.getItem(KEY)) return;
  if (newValue) start(undefined);
  else leave("");
});

credentials.onRefused = (why) => leave(`You are signed out: ${why}.`);
