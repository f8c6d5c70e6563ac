// Buttons and forms that ask the node to do something: once for each intention, with the outcome in words.

import { html, patch } from "./dom.js";

// The node often answers between the two halves of a double click.
const DOUBLE_CLICK_MS = 500;
const SLOW_MS = 1000;

export const success = (...text) => html("p", { class: "success" }, text);
export const problem = (...text) => html("p", { class: "problem" }, text);
export const outcomeArea = () => html("div", { class: "outcome", role: "status" });

/** A click handler that ignores all but the first click of a series, however slow the series is. */
export const firstClick = (act) => (event) => (event.detail > 1 ? event.preventDefault() : act?.(event));

/** Runs `act`, and shows what it returns, or its error. Ends no sooner than a double click does. */
export async function attempt(outcome, act) {
  const clicked = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
  const slow = setTimeout(
    () => patch(outcome, html("p", { class: "hint" }, "Waiting for the node…")),
    SLOW_MS,
  );
  const progress = (...shown) => {
    clearTimeout(slow);
    patch(outcome, shown);
  };
  patch(outcome);
  try {
    progress(await act(progress));
  } catch (error) {
    progress(problem(error.message));
  }
  await clicked;
}

async function whileDisabled(button, work) {
  button.disabled = true;
  await work();
  button.disabled = false;
}

export function actionForm(label, outcome, act, ...fields) {
  const button = html("button", { class: "primary", onclick: firstClick() }, label);
  function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    whileDisabled(button, () => attempt(outcome, (progress) => act(values, progress)));
  }
  return html("form", { onsubmit }, fields, button);
}

/** `question()` gives the dialog's title and text at the time of the click. */
export function confirmedButton(label, outcome, question, act) {
  async function ask() {
    if (await confirmed(label, ...question())) whileDisabled(button, () => attempt(outcome, act));
  }
  const button = html("button", { type: "button", class: "danger", onclick: firstClick(ask) }, label);
  return button;
}

export function confirmed(label, title, ...body) {
  const answer = (text, attributes) =>
    html("button", { ...attributes, onclick: firstClick(() => dialog.close(text)) }, text);
  const dialog = html(
    "dialog",
    { class: "card", "aria-labelledby": "question" },
    html("h2", { id: "question" }, title),
    body.filter(Boolean).map((text) => html("p", {}, text)),
    html(
      "div",
      { class: "buttons" },
      answer("Cancel", { autofocus: true }),
      answer(label, { class: "danger" }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === label);
    };
  });
}

export function dismissDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
