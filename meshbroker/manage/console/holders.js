// Who has a queue's unacked messages, in any region.

import * as api from "./api.js";
import { html, patch } from "./dom.js";
import * as format from "./format.js";
import { asText } from "./json.js";
import { figure, numberColumn } from "./list.js";
import { exact } from "./names.js";
import { card, empty, table } from "./parts.js";
import { gapsIn, Survey } from "./survey.js";

const MOST_ROWS = 25;
const KINDS = { consumer: "a consumer", get: "a get", other: "the node itself" };

const COLUMNS = [
  {
    title: "Holder",
    class: "wide",
    cell: ({ kind, consumer_tag: tag, connection_name: given }) => [
      tag ? exact(tag) : (KINDS[kind] ?? kind),
      given && html("small", { class: "reason" }, format.shortened(asText(given), 80)),
    ],
  },
  { title: "Region", class: "wrap", cell: (holder) => exact(holder.region) },
  { title: "Client", class: "minor", cell: ({ user, peer }) => (user ? `${exact(user)} from ${peer}` : "–") },
  { title: "Prefetch", class: "number minor", cell: (holder) => holder.prefetch || "–" },
  numberColumn("Unacked", "messages"),
  numberColumn("Borrowed", "borrowed", "minor"),
  {
    title: "Longest",
    class: "number",
    cell: ({ oldest_s: age }) => (age === null ? "–" : figure(age, format.duration)),
  },
];

function describeLoan({ home, region, messages, oldest_s: age, connected }) {
  return html(
    "p",
    { class: `remark ${connected ? "" : "warn"}` },
    `${exact(home)} has lent ${format.count(messages)} to ${exact(region)}, the oldest ${format.duration(age)} ago`,
    connected ? "." : ", and that link is away.",
  );
}

export function holdersCard(path) {
  const body = html("div");
  const survey = new Survey(() => api.survey([...path, "holders"]), draw);

  function draw() {
    const { holders = [], loans = [], complete } = survey.answer ?? {};
    const more = holders.length - MOST_ROWS;
    patch(
      body,
      holders.length > 0 && table(COLUMNS, holders.slice(0, MOST_ROWS)),
      more > 0 &&
        html("p", { class: "remark" }, `And ${format.count(more)} more, who have held theirs less long.`),
      survey.answer &&
        holders.length + loans.length === 0 &&
        empty(complete ? "Nobody holds a message." : "Nobody holds a message in the regions that answered."),
      loans.map(describeLoan),
      gapsIn(survey.answer),
      survey.note(),
    );
  }

  function show() {
    survey.poll();
    draw();
  }

  return { element: card("Holders", null, body), show };
}
