// Questions that travel over the links. One may take seconds, so it never holds up the rest of a page.

import { html } from "./dom.js";
import * as format from "./format.js";
import { exact } from "./names.js";

const LATE_MS = 4000;
const STATES = {
  up: ["up", "good"],
  partial: ["partly known", "warn"],
  unreachable: ["unreachable", "bad"],
  refused: ["refuses to say", "warn"],
  unlinked: ["only borrows", "idle"],
  foreign: ["RabbitMQ", "idle"],
  unknown: ["not heard from", "idle"],
  asking: ["asking…", "idle"],
};

/** A region's state in words, and its tone. */
export const stateOf = ({ state, draining }) =>
  state === "up" && draining ? ["draining", "warn"] : (STATES[state] ?? [state, "bad"]);

/** `draw` is called whenever `answer` or `note()` may have changed. */
export class Survey {
  answer = null;
  #ask;
  #draw;
  #subject;
  #problem = "";
  #asking = null;
  #restsUntil = 0;

  constructor(ask, draw) {
    this.#ask = ask;
    this.#draw = draw;
  }

  /** A new `subject` is asked about at once. Otherwise, a mesh that is slow to answer is asked less often. */
  async poll(subject = "") {
    const began = performance.now();
    if (subject === this.#subject && (this.#asking || began < this.#restsUntil)) return;
    const mine = (this.#asking = { began });
    this.#subject = subject;
    const [answer, problem] = await this.#ask().then(
      (found) => [found, ""],
      (error) => [null, error.message],
    );
    if (mine !== this.#asking) return;
    [this.answer, this.#problem, this.#asking] = [answer, problem, null];
    this.#restsUntil = performance.now() + Math.min(LATE_MS, 3 * (performance.now() - began));
    this.#draw();
  }

  /** Why there are no figures, or why they are old. */
  note() {
    if (this.#problem) return html("p", { class: "remark problem" }, this.#problem);
    if (!this.answer) return html("p", { class: "remark" }, "Asking the regions…");
    const waitedMs = this.#asking ? performance.now() - this.#asking.began : 0;
    const late = `A region is slow to answer, so these figures are over ${format.duration(waitedMs / 1000)} old.`;
    return waitedMs > LATE_MS && html("p", { class: "remark warn" }, late);
  }
}

/** Names the regions that an answer leaves out, so that nobody takes them for empty. */
export function gapsIn(answer) {
  return (answer?.regions ?? [])
    .filter(({ state }) => state !== "up")
    .map((region) =>
      html(
        "p",
        { class: "remark warn" },
        `${region.state === "partial" ? "Only part of" : "Nothing of"} ${exact(region.name)} is shown: `,
        region.reason || stateOf(region)[0],
      ),
    );
}

/** A choice between the whole mesh and this node, which the address holds. */
export function scopeSwitch({ parameters, remember, refresh }, ...forgotten) {
  const isWide = (mesh) => (parameters.get("scope") ?? (mesh.links.length ? "mesh" : "node")) === "mesh";
  function choose(scope) {
    parameters.set("scope", scope);
    for (const key of forgotten) parameters.delete(key);
    remember();
    refresh();
  }
  const buttons = [
    html("button", { class: "small", onclick: () => choose("mesh") }, "Whole mesh"),
    html("button", { class: "small", onclick: () => choose("node") }, "This node"),
  ];
  function show(mesh) {
    buttons.forEach((button, index) => (button.ariaPressed = isWide(mesh) === (index === 0)));
  }
  return { element: html("div", { class: "switch" }, buttons), isWide, show };
}
