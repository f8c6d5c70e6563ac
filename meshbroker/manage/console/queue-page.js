import * as api from "./api.js";
import { charts } from "./chart.js";
import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { recordQueue } from "./history.js";
import { badge, card, tile } from "./parts.js";
import { peekCard } from "./peek.js";
import { publishCard } from "./publish.js";

export function queuePage({ parameters }) {
  const [vhost, name] = [parameters.get("vhost") ?? "/", parameters.get("name") ?? ""];
  const traits = html("div", { class: "traits" });
  const tiles = html("div", { class: "tiles" });
  const explanation = html("div", { class: "explanation" });
  const plots = charts();

  const load = () => Promise.all([api.get(["queues", vhost, name]), api.get(["explain", vhost, name])]);

  function show(_, [queue, { verdict, lines }]) {
    patch(
      traits,
      traitsOf(queue).map((text) => badge(text, "plain")),
    );
    patch(
      tiles,
      tile("Ready", format.count(queue.messages_ready), waitsOf(queue) || "waiting here"),
      tile("Unacked", format.count(queue.messages_unacknowledged), "not settled yet"),
      tile("Lent", format.count(queue.messages_lent), "at other nodes"),
      tile("Upstream", format.count(queue.messages_upstream), "could be borrowed"),
      tile("Consumers", format.count(queue.consumers), "on this node"),
    );
    patch(
      explanation,
      html("p", { class: "verdict" }, verdict),
      html(
        "ul",
        {},
        lines.map(({ text, level }) => html("li", { "data-level": level }, text)),
      ),
    );
    plots.show(recordQueue(queue));
  }

  const elements = [
    html("div", { class: "title" }, html("h1", {}, name), traits),
    tiles,
    card("Where the next message goes", null, explanation),
    plots.element,
    html("div", { class: "pair" }, publishCard(vhost, name), peekCard(vhost, name)),
  ];
  return { elements, load, show };
}

function waitsOf(queue) {
  return [
    [queue.messages_backing_off, "backing off"],
    [queue.messages_held_for_group, "held for a group"],
    [queue.messages_unmatched, "unmatched"],
  ]
    .filter(([count]) => count)
    .map(([count, words]) => `${format.count(count)} ${words}`)
    .join(", ");
}

function traitsOf(queue) {
  return [
    queue.vhost !== "/" && `vhost ${queue.vhost}`,
    ...["federated", "durable", "exclusive", "auto_delete"].map((key) => queue[key] && key.replace("_", "-")),
    queue.policy && `policy ${queue.policy}`,
    ...Object.entries(queue.arguments).map(([key, value]) =>
      format.shortened(`${key} = ${JSON.stringify(value)}`, 80),
    ),
  ].filter(Boolean);
}
