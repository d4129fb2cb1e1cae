// Paints the heat maps, and lets the mouse and the keyboard choose an agent in them.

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

on("mousemove", "canvas", (event) => choose(indexAt(event)));
on("click", "canvas", (event) => openAgent(indexAt(event)));
on("focusin", "canvas", () => choose(Math.max(0, chosen)));
on("keydown", "canvas", steer);
addEventListener("resize", paintAll);
