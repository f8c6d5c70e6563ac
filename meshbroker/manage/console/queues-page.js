// The node filters, sorts and pages, so the browser never holds more than one page.

import * as api from "./api.js";
import { sparkline } from "./chart.js";
import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { recordQueue } from "./history.js";
import { badge, card, empty, table } from "./parts.js";

const PAGE_SIZE = 25;
const TYPING_MS = 200;
// Outlives the page, so coming back from a queue finds the list as it was.
const view = { name: "", page: 1, sort: "name", sort_reverse: false };

const figure = (value, asText = format.count) =>
  html("span", { class: value ? null : "zero" }, asText(value));
const number = (title, sort, kind = "") => ({
  title,
  sort,
  class: `number ${kind}`,
  cell: ({ queue }) => figure(queue[sort]),
});
const rate = (title, key) => ({
  title,
  class: "number minor",
  cell: ({ samples }) => figure(samples.at(-1)[key], format.rate),
});

const COLUMNS = [
  { title: "Name", sort: "name", class: "wide", cell: ({ queue }) => nameOf(queue) },
  { title: "Depth", class: "minor", cell: ({ samples }) => sparkline(samples) },
  number("Ready", "messages_ready"),
  number("Unacked", "messages_unacknowledged", "minor"),
  number("Lent", "messages_lent", "minor"),
  number("Upstream", "messages_upstream", "minor"),
  number("Consumers", "consumers"),
  rate("Published", "published"),
  rate("Delivered", "delivered"),
];

function nameOf({ vhost, name, federated }) {
  return [
    html("a", { href: `#queue?${new URLSearchParams({ vhost, name })}` }, name),
    vhost !== "/" && html("small", {}, ` in ${vhost}`),
    federated && [" ", badge("federated", "plain")],
  ];
}

export function queuesPage({ refresh }) {
  const list = html("div");
  let typing;

  function change(changes) {
    Object.assign(view, { page: 1 }, changes);
    refresh();
  }

  const filter = html("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    value: view.name,
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => change({ name: filter.value }), TYPING_MS);
    },
  });

  function sortable(column) {
    if (!column.sort) return column;
    const current = view.sort === column.sort;
    const onclick = () =>
      change({ sort: column.sort, sort_reverse: current ? !view.sort_reverse : column.sort !== "name" });
    const order = current && (view.sort_reverse ? "descending" : "ascending");
    return { ...column, order, head: html("button", { onclick }, column.title) };
  }

  function pager({ page, page_count: pages, filtered_count: total, items }) {
    const first = (page - 1) * PAGE_SIZE + 1;
    const turn = (label, to) =>
      html(
        "button",
        { class: "small", disabled: to < 1 || to > pages, onclick: () => change({ page: to }) },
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

  function show(_, found) {
    const rows = found.items.map((queue) => ({ queue, samples: recordQueue(queue) }));
    patch(
      list,
      rows.length
        ? [table(COLUMNS.map(sortable), rows), pager(found)]
        : empty(view.name ? "No queue matches." : "No queues yet."),
    );
  }

  return { elements: [card("Queues", filter, list)], load, show };
}

async function load() {
  try {
    // By name is the default order, which spares the node a look at every queue.
    const sort = view.sort === "name" ? "" : view.sort;
    return await api.get(["queues"], { ...view, sort, page_size: PAGE_SIZE });
  } catch (error) {
    if (error.status !== 400 || view.page === 1) throw error;
  }
  // Queues were deleted, and this page with them.
  view.page = 1;
  return load();
}
