import { confirmedButton, outcomeArea, success } from "./actions.js";
import * as api from "./api.js";
import { bindingsTo } from "./bindings.js";
import { charts } from "./chart.js";
import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { recordQueue } from "./history.js";
import { holdersCard } from "./holders.js";
import { exact } from "./names.js";
import { card, pageTitle, tile, traitsOf } from "./parts.js";
import { peekCard } from "./peek.js";
import { publishCard } from "./publish.js";
import { replayCard } from "./replay.js";

export function queuePage(place) {
  const { parameters, refresh } = place;
  const [vhost, name] = [parameters.get("vhost") ?? "/", parameters.get("name") ?? ""];
  const path = ["queues", vhost, name];
  const holders = holdersCard(path);
  if (parameters.has("elsewhere")) return remotePage(vhost, name, holders);
  const outcome = outcomeArea();
  const bindings = bindingsTo(place, [...path, "bindings"]);
  const tiles = html("div", { class: "tiles" });
  const explanation = html("div", { class: "explanation" });
  const plots = charts();

  let latest;

  const purge = confirmedButton(
    "Purge",
    outcome,
    () => [
      `Purge ${exact(name)} on ${latest.node}?`,
      `This removes what is ready here for good: now ${format.plural(latest.messages_ready, "message")}.`,
      "Unacked messages stay, and so do those at other nodes.",
    ],
    async () => {
      const { removed } = await api.remove([...path, "contents"]);
      refresh();
      return success(`Purged ${format.plural(removed, "message")}.`);
    },
  );
  const remove = confirmedButton(
    "Delete",
    outcome,
    () => [
      `Delete ${exact(name)} on ${latest.node}?`,
      `This removes the queue, its bindings and what it holds for good: now ${format.plural(latest.messages, "message")}.`,
      latest.consumers > 0 && `It cancels ${format.plural(latest.consumers, "consumer")}.`,
      latest.federated && "Other nodes keep their queues of this name.",
    ],
    async () => {
      await api.remove(path);
      heading.leaveFor("#queues");
    },
  );
  const heading = pageTitle(exact(name), purge, remove);

  const load = () => Promise.all([api.get(path), api.get(["explain", vhost, name]), bindings.load()]);

  function show(_, [queue, { verdict, lines }, bound]) {
    latest = queue;
    heading.show([vhost !== "/" && `vhost ${vhost}`, ...traitsOf(queue)]);
    bindings.show(bound);
    holders.show();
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
    heading.element,
    outcome,
    tiles,
    card("Where the next message goes", null, explanation),
    holders.element,
    plots.element,
    peekCard(vhost, name),
    html(
      "div",
      { class: "pair" },
      publishCard(vhost, "", name),
      replayCard(path, () => latest, refresh),
    ),
    bindings.element,
  ];
  return { elements, load, show };
}

/** Of a queue that only other regions have. It can be looked at from here, but not changed. */
function remotePage(vhost, name, holders) {
  const heading = pageTitle(exact(name));
  heading.show([vhost !== "/" && `vhost ${vhost}`, "only in other regions"]);
  return { elements: [heading.element, holders.element, peekCard(vhost, name, true)], show: holders.show };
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
