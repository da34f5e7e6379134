// Light or dark: the system's choice until the user makes one. It runs before the first paint.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = localStorage.getItem("theme") || system;

  addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    const other = () => (root.dataset.theme === "dark" ? "light" : "dark");
    const label = () => (button.textContent = other() === "dark" ? "Dark" : "Light");
    button.addEventListener("click", () => {
      root.dataset.theme = other();
      localStorage.setItem("theme", root.dataset.theme);
      label();
    });
    label();
    button.hidden = false;
  });
}
