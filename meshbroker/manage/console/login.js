import * as api from "./api.js";
import { patch } from "./dom.js";

const form = document.querySelector("#login");
const problem = form.querySelector(".problem");

/** Show the form until the node accepts a login, and return that user. */
export function signIn(notice) {
  api.forgetLogin();
  patch(problem, notice);
  form.hidden = false;
  form.elements.user.focus();
  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      patch(problem);
      api.useLogin(form.elements.user.value, form.elements.password.value);
      try {
        resolve(await api.get(["whoami"]));
        form.reset();
        form.hidden = true;
      } catch (error) {
        patch(problem, error.message);
        form.elements.password.select();
      }
    };
  });
}
