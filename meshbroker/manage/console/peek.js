// Pages through a queue's messages, or those that a selector matches, and changes none.

import { actionForm, attempt, outcomeArea } from "./actions.js";
import * as api from "./api.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { SHOWN_BYTES, showMessage } from "./message.js";
import { exact } from "./names.js";
import { badge, card, checkbox, empty, field, selectorField } from "./parts.js";
import { gapsIn } from "./survey.js";

export function peekCard(vhost, queue, isElsewhere = false) {
  const outcome = outcomeArea();

  /** One request searches only a stretch, so a page may take many. */
  async function read({ where, count, mesh }, cursor, progress) {
    const messages = [];
    let stopped = false;
    const stop = html("button", { class: "small", onclick: () => (stopped = true) }, "Stop");
    for (;;) {
      const answer = await api.ask(["queues", vhost, queue, "find"], {
        where,
        mesh: Boolean(mesh),
        limit: count - messages.length,
        cursor,
        truncate: SHOWN_BYTES,
      });
      messages.push(...answer.messages);
      ({ cursor } = answer);
      if (!cursor || messages.length >= count || stopped || !outcome.isConnected)
        return { ...answer, messages };
      const searched = `Searched ${format.plural(answer.scanned, "message")}, and found ${messages.length}…`;
      progress(html("div", { class: "pager" }, html("span", {}, searched), stop));
    }
  }

  /** `starts` has the cursor of each page up to this one, and how many messages came before it. */
  async function page(search, starts, progress) {
    const { cursor, before } = starts.at(-1);
    const found = await read(search, cursor, progress);
    const { messages } = found;
    const next = { cursor: found.cursor, before: before + messages.length };
    const turn = (label, to) => {
      const onclick = () => attempt(outcome, (report) => page(search, to, report));
      return html("button", { class: "small", disabled: !to, onclick }, label);
    };
    const numbers = `${format.count(before + 1)}–${format.count(next.before)}`;
    const range = messages.length ? `Showing ${numbers}` : "No more found";
    const rest = found.cursor ? "there may be more" : "that is the end";
    const searched = search.where.trim() && `, of ${format.count(found.scanned ?? 0)} searched`;
    return [
      gapsIn(found),
      found.regions.filter(({ withheld }) => withheld).map(describeWithheld),
      messages.length || before || found.cursor
        ? html(
            "div",
            { class: "pager" },
            html("span", {}, `${range}${searched}; ${rest}`),
            turn("Previous", starts.length > 1 && starts.slice(0, -1)),
            turn("Next", found.cursor && [...starts, next]),
          )
        : empty(searched ? `No message matches${searched}.` : "No messages."),
      messages.map((message) => showMessage(vhost, message, badge(whereIs(message), "plain"))),
    ];
  }

  const form = actionForm(
    "Peek",
    outcome,
    (search, progress) => page(search, [{ cursor: null, before: 0 }], progress),
    selectorField("Search"),
    field(
      "Messages a page",
      html("input", { name: "count", type: "number", value: 10, min: 1, max: 100, required: true }),
    ),
    checkbox("mesh", "In every region", isElsewhere),
  );
  form.className = "row";
  return card("Peek", html("small", {}, "Looking changes nothing."), form, outcome);
}

function describeWithheld({ name, withheld }) {
  const text = `${format.plural(withheld, "message")} at ${exact(name)} may not leave it, so went unsearched.`;
  return html("p", { class: "remark warn" }, text);
}

function whereIs({ state, region, held_by: holder, held_s: held, due_in_s: due }) {
  return [
    `${state.replaceAll("_", " ")} at ${exact(region)}`,
    holder && holder !== region && `held in ${exact(holder)}`,
    typeof held === "number" && `for ${format.duration(held)}`,
    typeof due === "number" && `due in ${format.duration(due)}`,
  ]
    .filter(Boolean)
    .join(", ");
}
