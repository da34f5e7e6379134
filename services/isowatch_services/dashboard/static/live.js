// Keeps the day's list current, and says so when it cannot.
const live = document.getElementById("live");
const stale = document.getElementById("stale");
const EVERY_MS = 3000;

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
    if (response.redirected) return location.reload(); // the sign-in has ended
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live");
    if (fresh.innerHTML !== live.innerHTML) live.replaceChildren(...fresh.childNodes);
    document.querySelector("h1").replaceWith(page.querySelector("h1")); // midnight
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, EVERY_MS);
}

if (live) setTimeout(refresh, EVERY_MS);
