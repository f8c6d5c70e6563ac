import * as api from "./api.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { actionForm, badge, card, empty, field } from "./parts.js";

const SHOWN_BYTES = 20_000;

export function peekCard(vhost, queue) {
  const outcome = html("div", { class: "outcome", role: "status" });

  async function peek({ count }) {
    const messages = await api.post(["queues", vhost, queue, "get"], {
      count: Number(count),
      ackmode: "ack_requeue_true",
      encoding: "auto",
      truncate: SHOWN_BYTES,
    });
    return messages.length ? messages.map(show) : empty("No message is ready here.");
  }

  const form = actionForm(
    "Peek",
    outcome,
    peek,
    html(
      "p",
      { class: "hint full" },
      "Shows the first messages that are ready here, and leaves them as they are.",
    ),
    field(
      "Messages",
      html("input", { name: "count", type: "number", value: 1, min: 1, max: 20, required: true }),
    ),
  );
  return card("Peek", null, form, outcome);
}

function show(message) {
  const { headers = {}, ...properties } = message.properties;
  const facts = [
    ["exchange", message.exchange || "(default)"],
    ["routing key", message.routing_key],
    ...Object.entries(properties),
    ...Object.entries(headers).map(([name, value]) => [`header ${name}`, value]),
  ];
  const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return html(
    "article",
    { class: "message" },
    html(
      "div",
      { class: "traits" },
      badge(format.bytes(message.payload_bytes), "plain"),
      message.payload_encoding === "base64" && badge("shown as base64", "plain"),
      message.payload_bytes > SHOWN_BYTES && badge("cut short", "warn"),
      message.redelivered && badge("redelivered", "idle"),
    ),
    html("pre", { tabindex: 0 }, message.payload),
    html(
      "dl",
      {},
      facts.map(([name, value]) => [html("dt", {}, name), html("dd", {}, asText(value))]),
    ),
  );
}
