import { actionForm, outcomeArea } from "./actions.js";
import * as api from "./api.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { SHOWN_BYTES, showMessage } from "./message.js";
import { card, empty, field } from "./parts.js";

export function peekCard(vhost, queue) {
  const outcome = outcomeArea();

  async function peek({ count }) {
    const messages = await api.ask(["queues", vhost, queue, "get"], {
      count: Number(count),
      ackmode: "ack_requeue_true",
      encoding: "auto",
      truncate: SHOWN_BYTES,
    });
    if (!messages.length) return empty("No message is ready here.");
    const ready = messages.length + messages.at(-1).message_count;
    const isShort = messages.length < Math.min(count, ready);
    const shown = `The first ${messages.length} of ${format.count(ready)} ready`;
    return [
      html("p", { class: "hint" }, shown, isShort ? ": the node reads no more at once." : "."),
      messages.map((message) => showMessage(vhost, message)),
    ];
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
