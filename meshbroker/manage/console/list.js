// A list that the node filters, sorts and pages, so the browser never holds more than one page.
// The address holds the filter, the order and the page.

import * as api from "./api.js";
import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { card, empty, table } from "./parts.js";

const PAGE_SIZE = 25;
const TYPING_MS = 200;

export const figure = (value, asText = format.count) =>
  html("span", { class: value ? null : "zero" }, asText(value));

export const numberColumn = (title, sort, kind = "") => ({
  title,
  sort,
  class: `number ${kind}`,
  cell: (row) => figure(row[sort]),
});

/**
 * A column is as for `table`, with `sort`, the field to sort by; "" is the node's own order.
 * `filter` labels a filter, if there is to be one. `prefix` tells the lists of one page apart.
 */
export function pagedList(
  { parameters, remember, refresh },
  { title, noun, path, filter, aside, prefix = "" },
) {
  const body = html("div");
  const setting = (key) => parameters.get(prefix + key) ?? "";
  const pageNumber = () => Math.max(1, Number.parseInt(setting("page")) || 1);
  let typing;

  function set(changes) {
    for (const [key, value] of Object.entries({ page: "", ...changes })) {
      if (value) parameters.set(prefix + key, value);
      else parameters.delete(prefix + key);
    }
    remember();
  }

  function change(changes) {
    set(changes);
    refresh();
  }

  const input = html("input", {
    type: "search",
    placeholder: filter,
    "aria-label": filter,
    value: setting("filter"),
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => change({ filter: input.value }), TYPING_MS);
    },
  });

  function sortable(column) {
    if (column.sort === undefined) return column;
    const current = setting("sort") === column.sort;
    const reverse = current ? !setting("reverse") : column.class?.includes("number");
    const onclick = () => change({ sort: column.sort, reverse });
    const order = current && (setting("reverse") ? "descending" : "ascending");
    return { ...column, order, head: html("button", { onclick }, column.title) };
  }

  function pager({ page, page_count: pages, filtered_count: total, items }) {
    const first = (page - 1) * PAGE_SIZE + 1;
    const turn = (label, to) =>
      html(
        "button",
        { class: "small", disabled: to < 1 || to > pages, onclick: () => change({ page: to > 1 && to }) },
        label,
      );
    const range = `${format.count(first)}–${format.count(first + items.length - 1)} of ${format.count(total)}`;
    return html(
      "div",
      { class: "pager" },
      html("span", {}, range),
      turn("Previous", page - 1),
      turn("Next", page + 1),
    );
  }

  /** `ask(query)` stands in for a GET of `path`. */
  async function load(ask = (query) => api.get(path, query)) {
    const page = pageNumber();
    const order = { sort: setting("sort"), sort_reverse: Boolean(setting("reverse")) };
    try {
      return await ask({ name: setting("filter"), ...order, page, page_size: PAGE_SIZE });
    } catch (error) {
      if (error.status !== 400 || page === 1) throw error;
    }
    set({}); // Rows were deleted, and this page with them.
    return load(ask);
  }

  function rows(columns, found) {
    if (!found.items.length) return empty(setting("filter") ? `No ${noun} matches.` : `No ${noun}s.`);
    return [table(columns.map(sortable), found.items), (filter || found.page_count > 1) && pager(found)];
  }

  const show = (columns, found, ...remarks) => patch(body, found && rows(columns, found), remarks);

  return { element: card(title, [aside, filter && input], body), load, show };
}

/** A page that is one list. */
export function listPage(place, options, columns) {
  const list = pagedList(place, options);
  return { elements: [list.element], load: () => list.load(), show: (_, found) => list.show(columns, found) };
}
