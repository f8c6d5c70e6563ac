// Moves a queue's messages back to where they died, or to another queue. The node does it; the page follows.

import { actionForm, confirmed, outcomeArea, problem, success } from "./actions.js";
import * as api from "./api.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { exact } from "./names.js";
import { card, field, selectorField } from "./parts.js";

const POLL_MS = 300;

/** `queue()` gives its latest figures. */
export function replayCard(path, queue, refresh) {
  const outcome = outcomeArea();

  async function replay({ to, where, limit }, progress) {
    progress();
    const { name, node, messages_ready: ready } = queue();
    const which = [
      limit && `at most ${format.count(Number(limit))}`,
      where.trim() && `only those where ${where.trim()}`,
    ].filter(Boolean);
    const agreed = await confirmed(
      "Replay",
      `Replay from ${exact(name)} on ${node}?`,
      `This moves what is ready here, now ${format.plural(ready, "message")}, `.concat(
        to ? `to ${exact(to)}.` : "each to the queue in which it last died.",
      ),
      which.length > 0 && `It takes ${which.join(", and ")}.`,
    );
    if (!agreed) return null;
    const begun = await api.post([...path, "moves"], {
      ...(to ? { to } : { to_origin: true }),
      where: where.trim() || undefined,
      limit: limit ? Number(limit) : undefined,
    });
    const move = await follow(begun, progress);
    refresh();
    const moved = `Moved ${format.plural(move.moved, "message")}.`;
    return [
      success(move.state === "stopped" ? `Stopped. ${moved}` : moved),
      move.reasons.map(({ reason, messages }) => problem(`${format.count(messages)} stayed here: ${reason}`)),
    ];
  }

  async function follow(move, progress) {
    const own = [...path, "moves", move.id];
    let stopping = false;
    while (move.state === "running" && outcome.isConnected) {
      const text = `Looked at ${format.count(move.examined)} of ${format.count(move.total)}, and moved ${format.count(move.moved)}…`;
      const stop = html("button", { class: "small", onclick: () => (stopping = true) }, "Stop");
      progress(html("div", { class: "pager" }, html("span", {}, text), stop));
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      try {
        move = await (stopping ? api.remove(own) : api.get(own));
      } catch (error) {
        // The move goes on without us, so only a refusal ends the watch.
        if (error.status)
          throw new Error(`Lost sight of it after ${format.count(move.moved)}: ${error.message}`);
      }
    }
    return move;
  }

  const form = actionForm(
    "Replay",
    outcome,
    replay,
    html("p", { class: "hint full" }, "Moves the messages that are ready here now, such as dead letters."),
    field("To the queue", html("input", { name: "to", placeholder: "where each one died" })),
    field("At most", html("input", { name: "limit", type: "number", min: 1, placeholder: "all" })),
    selectorField("Only where"),
  );
  return card("Replay", null, form, outcome);
}
