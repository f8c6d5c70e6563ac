import { html } from "./dom.js";
import { pagedList } from "./list.js";
import { exact, exchangeLink, queueLink } from "./names.js";
import { settingsOf } from "./parts.js";

const SOURCE = {
  title: "From",
  sort: "source",
  class: "wide",
  cell: ({ vhost, source }) => exchangeLink(vhost, source),
};
const DESTINATION = {
  title: "To",
  sort: "destination",
  class: "wide",
  cell: ({ vhost, destination, destination_type: kind }) => [
    (kind === "queue" ? queueLink : exchangeLink)(vhost, destination),
    html("small", {}, ` ${kind}`),
  ],
};
const RULE = [
  { title: "Routing key", sort: "routing_key", class: "wrap", cell: (row) => exact(row.routing_key) },
  { title: "Arguments", class: "wrap", cell: (row) => settingsOf(row.arguments).join(", ") },
];

function bindings(place, title, path, prefix, end) {
  const list = pagedList(place, { title, noun: "binding", path, prefix });
  return { ...list, show: (found) => list.show([end, ...RULE], found) };
}

export const bindingsFrom = (place, path) => bindings(place, "Routes to", path, "to-", DESTINATION);
export const bindingsTo = (place, path) => bindings(place, "Receives from", path, "from-", SOURCE);
