// For somebody who has no session.

import { h } from "../dom.js";
import { failure, field, snippet } from "../parts/widgets.js";
import { session, signInWith } from "../session.js";

/** @returns {import("../routes.js").View} */
export function signInPage() {
  let token = "";
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    signInWith(token);
  };
  const oninput = (/** @type {{target: HTMLInputElement}} */ event) => {
    token = event.target.value;
  };
  return () =>
    h(
      "div.card.sign-in",
      {},
      h("h1", {}, "Sign in"),
      failure(session.problem),
      h("p", {}, "This command prints a link that signs you in once, with your token's role:"),
      snippet("spillway console"),
      h(
        "form.buttons",
        { onsubmit },
        field("Or give a token", h("input", { type: "password", autocomplete: "off", required: true, oninput })),
        h("button.primary", { type: "submit" }, "Sign in"),
      ),
    );
}
