// Keeps a page current, says so when it cannot, and works its controls by keyboard.
{
  const EVERY_MS = 4000;
  const stale = document.getElementById("stale");
  const changed = document.getElementById("changed");
  const lastSent = new Map(); // each live part as the server gave it, without the user's folding

  const ask = async (url) => {
    const options = { headers: { "X-Background": "1" }, signal: AbortSignal.timeout(15000) };
    const response = await fetch(url, options);
    if (response.status === 401) location.reload(); // the sign-in has ended
    if (!response.ok) throw new Error(response.statusText);
    return response;
  };

  const replace = (part, fresh) => {
    const folds = [...part.querySelectorAll("details")].map((details) => details.open);
    const focused = part.contains(document.activeElement) && document.activeElement;
    part.replaceChildren(...fresh.childNodes);
    part.querySelectorAll("details").forEach((details, n) => (details.open = folds[n]));
    if (!focused) return;
    const twins = [...part.querySelectorAll(focused.tagName)];
    twins.find((twin) => twin.href === focused.href)?.focus({ preventScroll: true });
  };

  const refreshList = async () => {
    const text = await (await ask(location.href)).text();
    const page = new DOMParser().parseFromString(text, "text/html");
    document.title = page.title;
    for (const fresh of page.querySelectorAll("[data-live]")) {
      // A form's token is signed anew each second.
      const content = fresh.innerHTML.replaceAll(/name="csrf_token" value="[^"]*"/g, "");
      if (lastSent.get(fresh.id) !== content) replace(document.getElementById(fresh.id), fresh);
      lastSent.set(fresh.id, content);
    }
  };

  // What is about to be signed never changes under the reviewer's eyes.
  const watchFraction = async () => {
    const { stamp } = await (await ask(changed.dataset.url)).json();
    changed.hidden = stamp === changed.dataset.stamp;
    if (!changed.hidden && "reloads" in changed.dataset) changed.querySelector("a").click();
  };

  const poll = async (step) => {
    try {
      if (!document.hidden) await step();
      stale.hidden = true;
    } catch {
      stale.hidden = false;
    }
    setTimeout(poll, EVERY_MS, step);
  };

  // Without today's date in it, an open list moves on at midnight.
  const address = document.querySelector("[data-address]")?.dataset.address;
  if (address) history.replaceState(null, "", address + location.hash);

  if (changed) setTimeout(poll, EVERY_MS, watchFraction);
  else if (document.querySelector("[data-live]")) setTimeout(poll, EVERY_MS, refreshList);

  // No key signs: those of a decision lead to its form, which Enter sends.
  const work = (control) => {
    if (control.matches("a, button, [type=checkbox]")) return control.click();
    if (control.matches("fieldset")) {
      const options = [...control.querySelectorAll("input:enabled")];
      return options[(options.findIndex((o) => o.checked) + 1) % options.length]?.click();
    }
    if (control.matches("select")) {
      control.selectedIndex = (control.selectedIndex + 1) % control.length;
    } else if (control.matches("[type=range]")) {
      control.value = control.value === control.max ? control.min : control.max;
    } else {
      control.closest("details")?.setAttribute("open", "");
      return control.focus();
    }
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };

  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches(
      "textarea, select, input:not([type=range], [type=radio], [type=checkbox])",
    );
    if (isTyping && event.key === "Escape") event.target.blur();
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const control = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
    if (!control) return;
    event.preventDefault();
    work(control);
  });
}
