// The system's scheme, until the user picks the other one.

const root = document.documentElement;
const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function setUpTheme(button) {
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  button.onclick = () => {
    const next = (root.dataset.theme || system()) === "dark" ? "light" : "dark";
    root.dataset.theme = next === system() ? "" : next;
    localStorage.setItem("theme", root.dataset.theme);
  };
}
