// Keeps the page up to date. Users' text arrives as markup that the server has escaped, or is set as text.
"use strict";

const EVERY_MS = 2000;
// A page that still lacks a part is fetched again sooner, and a large one later.
const SOON_MS = 300;
const BYTES_PER_MS = 100;
const FETCH_TIMEOUT_MS = 10_000;
// Figures that are older than this are marked.
const OLD_MS = 10_000;

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

// ---- Times

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME_WITH_ZONE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

function localise(root) {
  for (const element of root.querySelectorAll("time")) {
    const date = new Date(element.dateTime);
    if (isNaN(date)) continue;
    element.title = TIME_WITH_ZONE.format(date);
    // An error may be about a time that was typed in UTC.
    if (!element.matches(".relative")) element.textContent = element.closest(".alert") ? element.title : TIME.format(date);
  }
}

// When the figures on the page were read from the master, by this machine's clock.
let readAt = Date.now() - Number(byId("age")?.dataset.age ?? 0);
let mapsReadAt = Infinity;

function showAge() {
  const [age, seconds] = [byId("age"), Math.max(0, Math.floor((Date.now() - Math.min(readAt, mapsReadAt)) / 1000))];
  if (!age) return;
  const [unit, length] = [["d", 86_400], ["h", 3600], ["m", 60]].find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  age.textContent = `Updated ${Math.floor(seconds / length)}${unit} ago`;
  age.classList.toggle("old", seconds * 1000 > OLD_MS);
}

// ---- Applying a newer page. Nodes stay wherever they can, and with them the focus, the selection and the scrolling.

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
const isAtEnd = (box) => box.scrollTop + box.clientHeight >= box.scrollHeight - 8;

function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function follow(box, next) {
  if (box.innerHTML === next.innerHTML) return;
  if (hasSelection(box) || !isAtEnd(box)) return;
  box.replaceChildren(...next.childNodes);
  box.scrollTop = box.scrollHeight;
}

// The output stands still while someone reads it, and so do the notes on what it leaves out.
function isHeld(section, next) {
  const [box, newer] = [section, next].map((each) => each.querySelector(".terminal"));
  const held = Boolean(box && (hasSelection(box) || !isAtEnd(box)));
  section.classList.toggle("is-held", held && box.innerHTML !== newer?.innerHTML);
  return held;
}

function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data && !hasSelection(old)) old.data = next.data;
    return;
  }
  if (old.matches("[data-painted], input:not([type=hidden]), select, textarea")) return;
  if (old.matches(".output") && isHeld(old, next)) return;
  if (old.matches(".terminal")) return follow(old, next);
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, next);
}

function morphChildren(old, next) {
  const unused = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...next.childNodes].map((wanted) => [unused.get(keyOf(wanted))?.shift(), wanted]);
  for (const node of [...unused.values()].flat()) node.remove();
  let place = old.firstChild;
  for (const [kept, wanted] of pairs) {
    if (kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? wanted, place);
    if (kept) morph(kept, wanted);
    else if (wanted.querySelectorAll) scrollToEnds(wanted);
  }
}

function scrollToEnds(root) {
  for (const box of [root, ...root.querySelectorAll(".terminal")].filter((each) => each.matches(".terminal"))) {
    box.scrollTop = box.scrollHeight;
  }
}

// ---- Refreshing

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

// ---- Heat maps

const MAPS = ["allocated", "used", "stranded", "pressure"];
const MAP_HEIGHT = 260;
const LARGEST_SQUARE = 30;

// Each agent is [name, state, ...a percent for each of MAPS].
let agents = [];
// The index of the one that the mouse or the arrow keys have chosen.
let chosen = -1;

// Finds the largest size of square at which all the agents fit.
function layOut(width) {
  let size = LARGEST_SQUARE;
  const columns = () => Math.max(1, Math.floor(width / size));
  while (size > 1 && Math.ceil(agents.length / columns()) * size > MAP_HEIGHT) size--;
  return { size, columns: columns() };
}

function paint(id, figure) {
  const canvas = byId(id);
  const { size, columns } = layOut(canvas.clientWidth);
  const height = Math.max(1, Math.ceil(agents.length / columns) * size);
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [colour, ink] = [canvas, document.body].map((element) => getComputedStyle(element).color);
  const side = size > 3 ? size - Math.ceil(size / 12) : size;
  const corner = (index) => [(index % columns) * size, Math.floor(index / columns) * size];
  agents.forEach(([, state, ...figures], index) => {
    const [x, y] = corner(index);
    [pen.fillStyle, pen.globalAlpha] = [colour, 0.08 + 0.92 * Math.min(1, figures[figure] / 100)];
    pen.fillRect(x, y, side, side);
    if (state === "active") return;
    const dot = size > 3 ? side / 3 : side;
    [pen.fillStyle, pen.globalAlpha] = [ink, 1];
    pen.fillRect(x + (side - dot) / 2, y + (side - dot) / 2, dot, dot);
  });
  [pen.strokeStyle, pen.globalAlpha, pen.lineWidth] = [ink, 1, 2];
  if (agents[chosen]) pen.strokeRect(...corner(chosen), side, side);
  canvas.dataset.agents = agents.length;
}

const paintAll = () => byId("pointed") && MAPS.forEach(paint);

// Returns how many bytes it took.
async function refreshMaps() {
  const response = byId("pointed") && (await get("agents.json"));
  if (!response?.ok) return 0;
  const text = await response.text();
  [agents, mapsReadAt] = [JSON.parse(text), Date.now() - Number(response.headers.get("offerd-age"))];
  paintAll();
  return text.length;
}

function choose(index) {
  if (index === chosen || !agents[index]) return;
  chosen = index;
  const [name, state, ...figures] = agents[index];
  byId("pointed").textContent = `${name} (${state}): ${MAPS.map((map, each) => `${figures[each]}% ${map}`).join(", ")}`;
  paintAll();
}

function indexAt({ target, offsetX, offsetY }) {
  const { size, columns } = layOut(target.clientWidth);
  const [column, row] = [offsetX, offsetY].map((offset) => Math.floor(offset / size));
  return column < columns ? row * columns + column : -1;
}

function openAgent(index) {
  if (agents[index]) location.href = `agent?name=${encodeURIComponent(agents[index][0])}`;
}

function steer(event) {
  const { columns } = layOut(event.target.clientWidth);
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (event.key === "Enter") openAgent(chosen);
  if (!step) return;
  event.preventDefault();
  choose(chosen + step);
}

// ---- Events. The document listens, since a refresh may bring any element.

const on = (type, selector, handle) => document.addEventListener(type, (event) => event.target.matches?.(selector) && handle(event));

on("mousemove", "canvas", (event) => choose(indexAt(event)));
on("click", "canvas", (event) => openAgent(indexAt(event)));
on("focusin", "canvas", () => choose(Math.max(0, chosen)));
on("keydown", "canvas", steer);
addEventListener("resize", paintAll);

on("keydown", ".action *", ({ key, target }) => {
  if (key !== "Escape") return;
  target.closest(".action").open = false;
  target.closest(".action").firstChild.focus();
});

on("click", "#back", () => history.back());

on("change", "#access-file", async ({ target: { files, form } }) => {
  if (!files.length) return;
  form.elements.token.value = await files[0].slice(0, 20_000).text();
  form.requestSubmit();
});

// A double click must not send a form twice.
const sent = new Set();
on("submit", "form[method=post]", (event) => (sent.has(event.target) ? event.preventDefault() : sent.add(event.target)));
on("submit", "form[method=post]", (event) => setTimeout(() => sent.delete(event.target), FETCH_TIMEOUT_MS));
addEventListener("pageshow", () => sent.clear());

// Loading the page again must not send a refused form again.
if (document.querySelector("[data-live] [data-kept]")) history.replaceState(null, "", location.href);
localise(document);
scrollToEnds(document.body);
setInterval(showAge, 500);
keepLive();
