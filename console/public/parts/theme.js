// Light, dark, or whichever the system prefers.

import { h } from "../dom.js";

const KEY = "spillway.theme";
const THEMES = ["system", "light", "dark"];
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(KEY) ?? THEMES[0];

export function themeSwitch() {
  const theme = root.dataset.theme ?? "";
  const onclick = () => {
    root.dataset.theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    localStorage.setItem(KEY, root.dataset.theme);
  };
  return h("button.quiet", { type: "button", key: "theme", onclick }, `Theme: ${theme}`);
}
