// Keeps the page up to date. Users' text arrives as markup that the server has escaped, or is set as text.
"use strict";

const EVERY_MS = 2000;
// A page that is slow to make, as with a million tasks, is fetched less often: for at most a tenth
// of the time.
const REST = 9;
const OUTPUT_CHARACTERS = 500_000;
const MAPS = ["allocated", "used", "stranded", "pressure"];
const MAP_HEIGHT = 260;
const LARGEST_CELL = 30;

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

async function get(url) {
  const response = await fetch(url).catch(() => Promise.reject(new Error("`offerd dashboard` has stopped")));
  if (response.ok) return response;
  throw new Error(parse(await response.text()).querySelector("#failure, body:not(:has(#failure))").textContent);
}

function parse(markup) {
  return new DOMParser().parseFromString(markup, "text/html");
}

async function refreshSections() {
  const fresh = parse(await (await get(location.href)).text());
  for (const old of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(old.id);
    const isSelected = !getSelection().isCollapsed && old.contains(getSelection().anchorNode);
    if (!next || isSelected || old.isEqualNode(next)) continue;
    const focused = [...old.querySelectorAll("a")].indexOf(document.activeElement);
    old.replaceWith(next);
    next.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  }
}

// Each agent is [name, state, ...a percent for each of MAPS].
let agents = [];

// Finds the largest size of square at which all the agents fit.
function layOut(width) {
  let size = LARGEST_CELL;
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
  agents.forEach(([, state, ...figures], index) => {
    const [x, y] = [(index % columns) * size, Math.floor(index / columns) * size];
    [pen.fillStyle, pen.globalAlpha] = [colour, 0.08 + 0.92 * Math.min(1, figures[figure] / 100)];
    pen.fillRect(x, y, side, side);
    if (state === "active") return;
    const dot = size > 3 ? side / 3 : side;
    [pen.fillStyle, pen.globalAlpha] = [ink, 1];
    pen.fillRect(x + (side - dot) / 2, y + (side - dot) / 2, dot, dot);
  });
  canvas.dataset.agents = agents.length;
}

async function refreshMaps() {
  agents = await (await get("agents.json")).json();
  MAPS.forEach(paint);
}

function agentAt({ target, offsetX, offsetY }) {
  const { size, columns } = layOut(target.clientWidth);
  const [column, row] = [offsetX, offsetY].map((offset) => Math.floor(offset / size));
  return column < columns ? agents[row * columns + column] : undefined;
}

function watchMaps() {
  const hint = byId("pointed").textContent;
  const describe = ([name, state, ...figures]) =>
    `${name} (${state}): ${MAPS.map((map, index) => `${figures[index]}% ${map}`).join(", ")}`;
  for (const canvas of MAPS.map(byId)) {
    canvas.onmousemove = canvas.onmouseleave = (event) => {
      const agent = event.type === "mousemove" && agentAt(event);
      byId("pointed").textContent = agent ? describe(agent) : hint;
    };
    canvas.onclick = (event) => {
      const agent = agentAt(event);
      if (agent) location.href = `tasks?agent=${encodeURIComponent(agent[0])}`;
    };
  }
  onresize = () => MAPS.forEach(paint);
}

async function followOutput(box) {
  const reader = (await get(byId("all-output").href)).body.pipeThrough(new TextDecoderStream()).getReader();
  let [text, isDue] = ["", false];
  const show = () => {
    const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    [box.textContent, isDue] = [text, false];
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  };
  for (let piece; !(piece = await reader.read()).done; ) {
    text = (text + piece.value).slice(-OUTPUT_CHARACTERS);
    if (!isDue) setTimeout(show, 100);
    isDue = true;
  }
}

function tell(error) {
  byId("stale").hidden = !error;
  byId("stale").textContent = error ? `This page is out of date: ${error.message}` : "";
}

async function keepLive(steps) {
  for (let pause = EVERY_MS; ; ) {
    await sleep(pause);
    if (document.hidden) continue;
    const started = performance.now();
    const error = await Promise.all(steps.map((step) => step())).then(() => null, (error) => error);
    tell(error);
    pause = error ? EVERY_MS : Math.max(EVERY_MS, REST * (performance.now() - started));
  }
}

if (byId("output")) followOutput(byId("output")).catch(tell);
if (byId("agents")) {
  watchMaps();
  refreshMaps().catch(tell);
}
if (document.querySelector("[data-live]")) keepLive(byId("agents") ? [refreshSections, refreshMaps] : [refreshSections]);
