// This node's connections and consumers. Without the tag monitoring, the node lists only the user's own.

import { confirmedButton, outcomeArea } from "./actions.js";
import * as api from "./api.js";
import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { asText } from "./json.js";
import { listPage, numberColumn, pagedList } from "./list.js";
import { connectionLink, exact, inVhost, queueLink } from "./names.js";
import { badge, card, facts, pageTitle, settingsOf } from "./parts.js";

const state = (row) => badge(row.state, row.state === "running" ? "good" : "warn");
const prefetch = { title: "Prefetch", class: "number minor", cell: (row) => row.prefetch_count || "–" };

const connectionColumns = (now) => [
  {
    title: "From",
    sort: "name",
    class: "wide",
    cell: ({ name, user_provided_name: given }) => [
      connectionLink(name),
      given && html("small", { class: "reason" }, format.shortened(asText(given), 80)),
    ],
  },
  { title: "User", sort: "user", cell: ({ user, vhost }) => [exact(user), inVhost(vhost)] },
  { title: "State", sort: "state", cell: state },
  { title: "Protocol", sort: "protocol", class: "minor", cell: (row) => [row.protocol, row.ssl && " · TLS"] },
  numberColumn("Channels", "channels", "minor"),
  {
    title: "Opened",
    sort: "",
    class: "minor",
    cell: (row) => `${format.duration(now - row.connected_at / 1000)} ago`,
  },
];

const CHANNELS = [
  { title: "Channel", cell: (channel) => channel.number },
  { title: "State", cell: state },
  {
    title: "Publishes with",
    class: "minor",
    cell: (channel) => (channel.transactional ? "transactions" : channel.confirm ? "confirms" : "–"),
  },
  prefetch,
  numberColumn("Consumers", "consumer_count"),
  numberColumn("Unacked", "messages_unacknowledged"),
];

const CONSUMERS = [
  {
    title: "Tag",
    sort: "consumer_tag",
    class: "wide",
    cell: (consumer) => [
      exact(consumer.consumer_tag),
      settingsOf(consumer.arguments).map((text) => html("small", { class: "reason" }, text)),
    ],
  },
  {
    title: "Queue",
    sort: "queue.name",
    class: "wrap",
    cell: ({ queue }) => [queueLink(queue.vhost, queue.name), inVhost(queue.vhost)],
  },
  {
    title: "Connection",
    sort: "channel_details.connection_name",
    class: "minor",
    cell: ({ channel_details: channel }) => [
      connectionLink(channel.connection_name),
      html("small", {}, ` ${exact(channel.user)}`),
    ],
  },
  { title: "State", cell: ({ active }) => (active ? badge("active", "good") : badge("waiting", "idle")) },
  { title: "Acks", class: "minor", cell: (consumer) => (consumer.ack_required ? "manual" : "automatic") },
  prefetch,
];

export function connectionsPage(place) {
  const options = { title: "Connections", noun: "connection", filter: "Filter by address" };
  const list = pagedList(place, { ...options, path: ["connections"] });
  const show = ({ mesh }, found) => list.show(connectionColumns(mesh.now), found);
  return { elements: [list.element], load: () => list.load(), show };
}

export function consumersPage(place) {
  const options = { title: "Consumers", noun: "consumer", filter: "Filter by tag" };
  return listPage(place, { ...options, path: ["consumers"] }, CONSUMERS);
}

export function connectionPage(place) {
  const name = place.parameters.get("name") ?? "";
  const path = ["connections", name];
  const part = (title, noun) =>
    pagedList(place, { title, noun, path: [...path, `${noun}s`], prefix: `${noun}s-` });
  const [channels, consumers] = [part("Channels", "channel"), part("Consumers", "consumer")];
  const details = html("div", { class: "message" });
  const outcome = outcomeArea();
  const close = confirmedButton(
    "Close",
    outcome,
    () => [`Close ${name}?`, "Its unacked messages go back to their queues, flagged redelivered."],
    async () => {
      await api.remove(path);
      heading.leaveFor("#connections");
    },
  );
  const heading = pageTitle(name, close);

  function show({ mesh }, [connection, ownChannels, ownConsumers]) {
    heading.show([connection.protocol, connection.ssl && "TLS", connection.state]);
    patch(
      details,
      facts([
        ["user", exact(connection.user)],
        ["virtual host", exact(connection.vhost)],
        ["open for", format.duration(mesh.now - connection.connected_at / 1000)],
        ["heartbeat", connection.timeout ? `${connection.timeout} s` : "none"],
        ["waiting to be sent", format.bytes(connection.send_pend)],
        ...Object.entries(connection.client_properties).filter(([key]) => key !== "capabilities"),
      ]),
    );
    channels.show(CHANNELS, ownChannels);
    consumers.show(CONSUMERS, ownConsumers);
  }

  return {
    elements: [heading.element, outcome, card("Client", null, details), channels.element, consumers.element],
    load: () => Promise.all([api.get(path), channels.load(), consumers.load()]),
    show,
  };
}
