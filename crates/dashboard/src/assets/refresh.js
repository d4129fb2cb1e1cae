// Keeps the page up to date, and says when it cannot.

const EVERY_MS = 2000;
// A page that still lacks a part is fetched again sooner, and a large one later.
const SOON_MS = 300;
const BYTES_PER_MS = 100;
const FETCH_TIMEOUT_MS = 10_000;

function warn(...content) {
  byId("stale").replaceChildren("These figures are out of date. ", ...content);
  byId("stale").hidden = false;
}

const get = (url) => fetch(url, { headers: { "offerd-refresh": "1" }, signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });

// Returns how many bytes it took.
async function refresh() {
  const response = await get(location.href);
  const [markup, receivedAt] = [await response.text(), Date.now()];
  const fresh = new DOMParser().parseFromString(markup, "text/html");
  if (!fresh.getElementById("main")) {
    warn(response.status === 403 ? markup : `The dashboard's address answers with status ${response.status}.`);
    return 0;
  }
  localise(fresh);
  // While the master is away, old figures are of more use than none. Someone who may no longer see them loses them.
  const refusal = document.querySelector("[data-kept]");
  if (refusal && response.ok) fresh.getElementById("main").prepend(refusal.cloneNode(true));
  if (response.ok || (byId("failure") && !refusal) || [401, 403].includes(response.status)) {
    readAt = receivedAt - Number(fresh.getElementById("age")?.dataset.age ?? 0);
    document.title = fresh.title;
    morphChildren(document.body, fresh.body);
  } else {
    warn(...fresh.getElementById("failure").childNodes);
  }
  showAge();
  return markup.length + (response.ok ? await refreshMaps() : 0);
}

async function keepLive() {
  let bytes = await refreshMaps().catch(() => 0);
  while (byId("main").matches("[data-live]")) {
    await sleep(document.querySelector(".pending") ? SOON_MS : Math.max(EVERY_MS, bytes / BYTES_PER_MS));
    while (document.hidden) await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
    bytes = await refresh().catch(() => (warn("The dashboard does not answer."), 0));
  }
}

localise(document);
scrollToEnds(document.body);
setInterval(showAge, 500);
keepLive();
