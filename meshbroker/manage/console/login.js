import * as api from "./api.js";
import { html, patch } from "./dom.js";

const form = document.querySelector("#login");
const problem = form.querySelector(".problem");
const button = form.querySelector("button");

const code = (text) => html("code", {}, text);

export function showLogin({ node, only_guest: onlyGuest }, notice, signedIn) {
  patch(form.querySelector("h1 span"), node);
  patch(
    form.querySelector(".hint"),
    onlyGuest
      ? "This node has no users, so it takes guest and guest, from its own machine."
      : [
          ["If ", code("meshbroker init"), " made this mesh, the user is ", code("admin")],
          [", and its password is in ", code("secrets/admin.password"), " in the mesh's folder."],
        ],
  );
  patch(problem, notice);
  form.hidden = false;
  form.elements.user.focus();
  form.onsubmit = async (event) => {
    event.preventDefault();
    patch(problem);
    button.disabled = true;
    try {
      await api.signIn(form.elements.user.value, form.elements.password.value);
      await signedIn();
    } catch (error) {
      patch(problem, error.message);
      form.elements.password.select();
    } finally {
      button.disabled = false;
    }
  };
}

export function hideLogin() {
  form.reset();
  form.hidden = true;
}
