// Pieces that several views use. Each tone has a mark of its own, so colour is never the only sign.

import { h, patch } from "./dom.js";
import { address, percent } from "./format.js";
import { act, state } from "./state.js";

export const MARKS = { good: "✓", warn: "!", bad: "✕", info: "●", quiet: "–" };

export const badge = (tone, text, mark = MARKS[tone]) =>
  h(`span.badge.${tone}`, h("span.mark", { "aria-hidden": "true" }, mark), text);

/** A busy button keeps the keyboard's focus, which a disabled one would drop. */
export function button(text, name, work, { kind, label } = {}) {
  const busy = state.busy.has(name);
  const props = { class: kind, "aria-label": label, "aria-disabled": busy && "true", onclick: () => act(name, work) };
  return h("button", props, text);
}

export const heading = (title, detail, ...actions) =>
  h("header.heading", h("div", h("h1", title), detail && h("p.muted", detail)), h("div.actions", actions));

export const panel = (title, extra, ...body) =>
  h("section.panel", { "aria-label": title }, h("header", h("h2", title), extra), body);

export const empty = (title, advice, command) =>
  h("div.empty", h("strong", title), advice && h("p", advice), command && h("code", command));

/** A column whose name starts with # is for numbers. */
export function table(columns, rows) {
  const kind = (index) => (columns[index].startsWith("#") ? "number" : null);
  const head = columns.map((name, index) => h("th", { scope: "col", class: kind(index) }, name.replace("#", "")));
  const body = rows.map(([key, ...cells]) =>
    h("tr", { key }, cells.map((cell, index) => h("td", { class: kind(index) }, cell))));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

export const meter = (part, whole, tone = "info") =>
  h("span.meter", { "aria-hidden": "true" }, h(`span.${tone}`, { style: { width: percent(part, whole) } }));

/** Names are isolated, so that right-to-left text in one cannot reorder what is around it. */
export const pathLink = (path, text = path) => h("a.path", { href: address("files", { path }) }, h("bdi", text));

export const chunkLink = (handle, text = handle) => h("a.mono", { href: address("chunk", { handle }) }, text);

/** For a group of many links or buttons: one stop for Tab, and arrow keys within. */
export function rove(event) {
  const items = [...event.currentTarget.querySelectorAll("[tabindex]")];
  const here = items.indexOf(event.target);
  const steps = { ArrowLeft: here - 1, ArrowUp: here - 1, ArrowRight: here + 1, ArrowDown: here + 1 };
  const there = { ...steps, Home: 0, End: items.length - 1 }[event.key];
  if (there === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  items[there]?.focus();
}

/** Resolves to null if it is dismissed, and otherwise to the text typed, or true. */
export function ask({ title, body, confirm, field, initial = "", cancel = "Cancel" }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  const onsubmit = (event) => {
    event.preventDefault();
    dialog.close("yes");
  };
  patch(dialog, h("form", { onsubmit },
    h("h2", title),
    body && h("div.muted", body),
    field && h("label", field, h("input", { required: true, value: initial, spellcheck: "false" })),
    h("div.actions",
      h("button", { type: "button", onclick: () => dialog.close() }, cancel),
      confirm && h("button.primary", confirm))));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      resolve(dialog.returnValue ? (dialog.querySelector("input")?.value ?? true) : null);
      dialog.remove();
    };
  });
}
