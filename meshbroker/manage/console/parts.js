// Pieces that several pages share.

import { html, patch } from "./dom.js";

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

/** A form that runs `act` once at a time, and shows what it returns, or its error, in `outcome`. */
export function actionForm(label, outcome, act, ...fields) {
  const button = html("button", { class: "primary" }, label);
  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    patch(outcome);
    try {
      patch(outcome, await act(Object.fromEntries(new FormData(event.target))));
    } catch (error) {
      patch(outcome, html("p", { class: "problem" }, error.message));
    } finally {
      button.disabled = false;
    }
  }
  return html("form", { onsubmit }, fields, button);
}
