// The frame around every page, and which page is open.

import { h, mount, redraw } from "./dom.js";
import { fleet, follow, isDisconnected } from "./fleet.js";
import { moment } from "./format.js";
import { eventsPage } from "./pages/events.js";
import { fleetPage } from "./pages/fleet.js";
import { policyPage } from "./pages/policy.js";
import { signInPage } from "./pages/sign-in.js";
import { subscriptionPage } from "./pages/subscription.js";
import { dialog, forgetActions, notice } from "./parts/action.js";
import { themeSwitch } from "./parts/theme.js";
import { empty, loading, tabs } from "./parts/widgets.js";
import { current, link } from "./routes.js";
import { session, signOut, start } from "./session.js";
import { isTroubled, ofSource, ofSubscription } from "./trouble.js";

let [signedIn, opened] = [new AbortController(), new AbortController()];
/** @type {import("./routes.js").View} */
let page = signInPage();

/** @type {(route: import("./routes.js").Route, closed: AbortSignal) => import("./routes.js").View} */
const pageAt = ({ path: [first, name, ...rest], query }, closed) => {
  /** @type {(title: string, view: import("./routes.js").View) => import("./routes.js").View} */
  const titled = (title, view) => () => [h("h1", {}, title), view()];
  if (!first) return fleetPage(closed);
  if (first === "subscriptions" && name) return subscriptionPage(name, { path: rest, query }, closed);
  if (first === "policy") return titled("Policy", policyPage("", closed));
  if (first === "events") return titled("Events", eventsPage("", closed));
  return () => empty("There is no such page.", h("a", { href: link([]) }, "Go to the fleet"));
};

function open() {
  opened.abort();
  opened = new AbortController();
  page = session.caller ? pageAt(current(), opened.signal) : signInPage();
  redraw();
}

/** Takes a sign-in link's code out of the address, and so out of the history. */
function takeCode() {
  const code = location.hash.match(/^#sign-in=(\w+)/)?.[1];
  if (code) history.replaceState(null, "", link([]));
  return code;
}

const focusPage = () => document.querySelector("main")?.focus({ preventScroll: true });

function header() {
  const { caller } = session;
  const [here = ""] = current().path;
  const sections = Object.entries({ "": "Fleet", policy: "Policy", events: "Events" });
  return h(
    "header.top",
    {},
    h("button.skip", { type: "button", onclick: focusPage }, "Skip to the page"),
    h("a.brand", { href: link([]) }, h("img", { src: "console/icon.svg", alt: "" }), "Spillway"),
    caller &&
      tabs(
        "Sections",
        sections.map(([path, label]) => ({ href: link([path]), label, isCurrent: path === here })),
      ),
    h(
      "div.account",
      {},
      caller &&
        h(
          "span.muted",
          {},
          [...new Set([caller.name, caller.role]), ...(caller.rows ? [] : ["no row data"])].join(" · "),
        ),
      themeSwitch(),
      caller && h("button.quiet", { type: "button", onclick: signOut }, "Sign out"),
    ),
  );
}

function view() {
  const { subscriptions = [], sources = [] } = (session.caller && fleet.status.value) || {};
  const troubled = [...subscriptions.map(ofSubscription), ...sources.map(ofSource)].filter(isTroubled).length;
  document.title = `${troubled ? `(${troubled}) ` : ""}Spillway`;
  const isAway = Boolean(session.caller) && isDisconnected();
  const since = fleet.heardAt ? ` What you see is from ${moment(fleet.heardAt)}.` : "";
  return [
    header(),
    isAway && h("p.banner", { key: "away", role: "alert" }, `Disconnected from the controller. Trying again.${since}`),
    h(
      "main",
      { key: location.hash, tabindex: -1, class: isAway && "outdated" },
      session.isStarting ? loading(session.problem && `${session.problem} Trying again…`) : page(),
    ),
    notice(),
    dialog(),
  ];
}

session.onChange = () => {
  signedIn.abort();
  signedIn = new AbortController();
  if (session.caller) follow(signedIn.signal);
  forgetActions();
  open();
};

addEventListener("hashchange", () => {
  const code = takeCode();
  if (code) start(code);
  fleet.status.again();
  open();
  queueMicrotask(focusPage);
  scrollTo(0, 0);
});

start(takeCode());
mount(/** @type {Element} */ (document.getElementById("app")), view);
