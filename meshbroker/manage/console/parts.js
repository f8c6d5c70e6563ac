// Pieces that several pages share.

import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { asText, stringify } from "./json.js";

export function card(title, aside, ...body) {
  return html(
    "section",
    { class: "card", "aria-label": title },
    html("div", { class: "card-head" }, html("h2", {}, title), aside),
    body,
  );
}

export function tile(label, value, note, tone = "") {
  return html(
    "div",
    { class: `card tile ${tone}` },
    html("span", {}, label),
    html("b", {}, value),
    html("small", {}, note),
  );
}

export const badge = (text, tone) => html("span", { class: `badge ${tone}` }, text);
export const empty = (...text) => html("p", { class: "empty" }, text);
export const field = (label, control) => html("label", {}, label, control);

export function checkbox(name, label, checked) {
  return html("label", { class: "check" }, html("input", { name, type: "checkbox", checked }), label);
}

export function selectorField(label) {
  const placeholder = "a selector, such as order = 4711";
  return html(
    "label",
    { class: "full" },
    label,
    html("input", { name: "where", placeholder, spellcheck: "false" }),
  );
}

/** Each column is {title, cell(row), class}, and may have a `head` to show in place of its title. */
export function table(columns, rows) {
  const head = (column) =>
    html("th", { class: column.class, scope: "col", "aria-sort": column.order }, column.head ?? column.title);
  const line = (row) =>
    html(
      "tr",
      {},
      columns.map((column) => html("td", { class: column.class }, column.cell(row))),
    );
  return html(
    "div",
    { class: "scroll" },
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, columns.map(head))),
      html("tbody", {}, rows.map(line)),
    ),
  );
}

export function facts(pairs) {
  return html(
    "dl",
    {},
    pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, asText(value))]),
  );
}

/** The head of a page about one thing, with badges that `show` sets. */
export function pageTitle(text, ...buttons) {
  const traits = html("div", { class: "traits" });
  const actions = html("div", { class: "buttons" }, buttons);
  const element = html("div", { class: "title" }, html("h1", {}, text), traits, actions);
  return {
    element,
    show: (texts) =>
      patch(
        traits,
        texts.filter(Boolean).map((each) => badge(each, "plain")),
      ),
    /** For when the thing is gone, unless the user has moved on meanwhile. */
    leaveFor: (hash) => element.isConnected && location.replace(hash),
  };
}

export function settingsOf(table) {
  return Object.entries(table).map(([key, value]) => format.shortened(`${key} = ${stringify(value)}`, 80));
}

/** Of a queue or an exchange. */
export function traitsOf(row) {
  const flags = ["federated", "durable", "exclusive", "internal", "auto_delete"].filter((key) => row[key]);
  return [
    ...flags.map((key) => key.replace("_", "-")),
    ...(row.policy ? [`policy ${row.policy}`] : []),
    ...settingsOf(row.arguments),
  ];
}
