import { actionForm, outcomeArea, problem, success } from "./actions.js";
import * as api from "./api.js";
import { html } from "./dom.js";
import { Verbatim } from "./json.js";
import { card, checkbox, field } from "./parts.js";

export function publishCard(vhost, firstExchange, firstKey) {
  const outcome = outcomeArea();

  async function publish({ exchange, key, payload, type, headers, persistent }) {
    const { routed } = await api.post(["exchanges", vhost, exchange || "amq.default", "publish"], {
      routing_key: key,
      payload,
      payload_encoding: "string",
      properties: {
        delivery_mode: persistent ? 2 : 1,
        content_type: type.trim() || undefined,
        headers: headers.trim() ? checked(headers) : undefined,
      },
    });
    return routed
      ? success("Published.")
      : problem("No queue took the message. Check the exchange and the routing key.");
  }

  const form = actionForm(
    "Publish",
    outcome,
    publish,
    field("Exchange", html("input", { name: "exchange", value: firstExchange, placeholder: "the default" })),
    field("Routing key", html("input", { name: "key", value: firstKey })),
    html(
      "label",
      { class: "full" },
      "Payload",
      html("textarea", { name: "payload", rows: 4, spellcheck: "false" }),
    ),
    field("Content type", html("input", { name: "type", placeholder: "such as application/json" })),
    field("Headers", html("input", { name: "headers", placeholder: '{"name": "value"}' })),
    checkbox("persistent", "Persistent", true),
  );
  return card("Publish", null, form, outcome);
}

/** The node gets the text as it was typed, so no number is rounded, and 1.0 stays a float. */
function checked(text) {
  try {
    if (Object.getPrototypeOf(JSON.parse(text)) === Object.prototype) return new Verbatim(text);
  } catch {
    // The same advice fits.
  }
  throw new Error('Headers must be a JSON object, such as {"name": "value"}.');
}
