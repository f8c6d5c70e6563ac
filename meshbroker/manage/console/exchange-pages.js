import { problem } from "./actions.js";
import * as api from "./api.js";
import { bindingsFrom, bindingsTo } from "./bindings.js";
import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { listPage } from "./list.js";
import { exchangeLink, exchangeName, inVhost } from "./names.js";
import { badge, pageTitle, traitsOf } from "./parts.js";
import { publishCard } from "./publish.js";

const troubleOf = (exchange) => exchange.problem ?? exchange.delay_obstacle;
const delayedIn = ({ messages_delayed: count }) => count !== undefined && `${format.count(count)} delayed`;

const COLUMNS = [
  {
    title: "Name",
    sort: "",
    class: "wide",
    cell: (exchange) => [
      exchangeLink(exchange.vhost, exchange.name),
      inVhost(exchange.vhost),
      troubleOf(exchange) && html("small", { class: "reason problem" }, troubleOf(exchange)),
    ],
  },
  { title: "Type", sort: "type", cell: (exchange) => exchange.type },
  {
    title: "Traits",
    class: "minor wrap",
    cell: (exchange) =>
      [delayedIn(exchange), ...traitsOf(exchange)].filter(Boolean).map((text) => badge(text, "plain")),
  },
];

export function exchangesPage(place) {
  const options = { title: "Exchanges", noun: "exchange", filter: "Filter by name" };
  return listPage(place, { ...options, path: ["exchanges"] }, COLUMNS);
}

export function exchangePage(place) {
  const [vhost, name] = [place.parameters.get("vhost") ?? "/", place.parameters.get("name") ?? ""];
  const path = ["exchanges", vhost, name || "amq.default"];
  const heading = pageTitle(exchangeName(name));
  const trouble = html("div", { class: "slot" });
  const outgoing = bindingsFrom(place, [...path, "bindings", "source"]);
  const incoming = bindingsTo(place, [...path, "bindings", "destination"]);

  function show(_, [exchange, from, to]) {
    heading.show([
      exchange.type,
      vhost !== "/" && `vhost ${vhost}`,
      delayedIn(exchange),
      ...traitsOf(exchange),
    ]);
    patch(trouble, troubleOf(exchange) && problem(troubleOf(exchange)));
    outgoing.show(from);
    incoming.show(to);
  }

  const pair = html("div", { class: "pair" }, publishCard(vhost, name, ""), incoming.element);
  return {
    elements: [heading.element, trouble, outgoing.element, pair],
    load: () => Promise.all([api.get(path), outgoing.load(), incoming.load()]),
    show,
  };
}
