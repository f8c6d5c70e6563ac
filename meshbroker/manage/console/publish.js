import * as api from "./api.js";
import { html } from "./dom.js";
import { actionForm, card, field } from "./parts.js";

export function publishCard(vhost, queue) {
  const outcome = html("div", { class: "outcome", role: "status" });

  async function publish({ exchange, key, payload, headers, persistent }) {
    const { routed } = await api.post(["exchanges", vhost, exchange || "amq.default", "publish"], {
      routing_key: key,
      payload,
      payload_encoding: "string",
      properties: { delivery_mode: persistent ? 2 : 1, ...(headers.trim() && { headers: parsed(headers) }) },
    });
    return routed
      ? html("p", { class: "success" }, "Published.")
      : html("p", { class: "problem" }, "No queue took the message. Check the exchange and the routing key.");
  }

  const form = actionForm(
    "Publish",
    outcome,
    publish,
    field("Exchange", html("input", { name: "exchange", placeholder: "the default" })),
    field("Routing key", html("input", { name: "key", value: queue })),
    html(
      "label",
      { class: "full" },
      "Payload",
      html("textarea", { name: "payload", rows: 4, spellcheck: "false" }),
    ),
    html(
      "label",
      { class: "full" },
      "Headers",
      html("input", { name: "headers", placeholder: '{"name": "value"}' }),
    ),
    html(
      "label",
      { class: "check" },
      html("input", { name: "persistent", type: "checkbox", checked: true }),
      "Persistent",
    ),
  );
  return card("Publish", null, form, outcome);
}

function parsed(text) {
  try {
    const headers = JSON.parse(text);
    if (Object.getPrototypeOf(headers) === Object.prototype) return headers;
  } catch {
    // The same advice fits.
  }
  throw new Error('Headers must be a JSON object, such as {"name": "value"}.');
}
